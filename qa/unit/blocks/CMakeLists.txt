horus_unit_test(blocks horus_io)
if(HORUS_SANITIZE)
  target_compile_definitions(blocks_test PRIVATE HORUS_SANITIZED)
endif()

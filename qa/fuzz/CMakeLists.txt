horus_unit_test(fuzz horus_ops)

# Needs Clang; see ./run. It takes two files from ops/, and so need not build what they don't use.
if(HORUS_SANITIZE MATCHES "fuzzer-no-link")
  set(ops ${PROJECT_SOURCE_DIR}/src/librbd-horus/ops)
  add_executable(horus-fuzz driver/main.cc targets.cc ${ops}/csv.cc ${ops}/grant_file.cc)
  target_include_directories(horus-fuzz PRIVATE ${PROJECT_SOURCE_DIR}/qa)
  target_link_libraries(horus-fuzz PRIVATE horus_wire horus_io)
  target_link_options(horus-fuzz PRIVATE -fsanitize=fuzzer)
endif()

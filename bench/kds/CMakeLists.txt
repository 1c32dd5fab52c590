horus_folder_sources(sources)
add_executable(horus-bench-kds ${sources})
set_target_properties(horus-bench-kds PROPERTIES
  RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bench)
target_link_libraries(horus-bench-kds PRIVATE horus_wire)

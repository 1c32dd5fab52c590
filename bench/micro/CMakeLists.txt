find_package(benchmark REQUIRED)
horus_folder_sources(sources)
add_executable(horus-bench-micro ${sources})
set_target_properties(horus-bench-micro PROPERTIES
  RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bench)
target_link_libraries(horus-bench-micro PRIVATE horus_io benchmark::benchmark_main)

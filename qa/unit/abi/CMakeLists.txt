horus_unit_test(abi horus_handles horus_symbols)
add_dependencies(abi_test horus_plugin)
target_compile_definitions(abi_test PRIVATE PLUGIN_PATH="$<TARGET_FILE:horus_plugin>")
target_include_directories(abi_test PRIVATE ${PROJECT_SOURCE_DIR}/src/librbd-horus/include)

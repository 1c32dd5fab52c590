# One folder is one target, made of every source file in it.

function(horus_folder_sources out)
  file(GLOB sources CONFIGURE_DEPENDS ${CMAKE_CURRENT_SOURCE_DIR}/*.cc)
  set(${out} ${sources} PARENT_SCOPE)
endfunction()

# horus_library(NAME DEPENDENCY...)
function(horus_library name)
  horus_folder_sources(sources)
  if(sources)
    add_library(${name} STATIC ${sources})
    set(scope PUBLIC)
  else()
    add_library(${name} INTERFACE)
    set(scope INTERFACE)
  endif()
  target_include_directories(${name} ${scope} ${PROJECT_SOURCE_DIR}/src)
  target_link_libraries(${name} ${scope} ${ARGN})
endfunction()

# horus_unit_test(NAME DEPENDENCY...) builds test/NAME_test. Test code is not optimized, which
# halves its compile time.
function(horus_unit_test name)
  horus_folder_sources(sources)
  add_executable(${name}_test ${sources})
  set_target_properties(${name}_test PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/test)
  target_compile_options(${name}_test PRIVATE -O0)
  target_include_directories(${name}_test PRIVATE ${PROJECT_SOURCE_DIR}/qa)
  target_link_libraries(${name}_test PRIVATE ${ARGN} GTest::gtest_main)
  add_dependencies(unit_tests ${name}_test)
  gtest_discover_tests(${name}_test
    WORKING_DIRECTORY ${PROJECT_SOURCE_DIR}/qa
    DISCOVERY_MODE PRE_TEST
    PROPERTIES LABELS unit TIMEOUT 300)
endfunction()

# Adds each folder below this one that has a CMakeLists.txt.
function(horus_add_folders)
  file(GLOB lists CONFIGURE_DEPENDS ${CMAKE_CURRENT_SOURCE_DIR}/*/CMakeLists.txt)
  foreach(list IN LISTS lists)
    get_filename_component(folder ${list} DIRECTORY)
    add_subdirectory(${folder})
  endforeach()
endfunction()

# Preloaded by qa/cluster/test_secrets.py.
add_library(no_reuse MODULE no_reuse.cc)
set_target_properties(no_reuse PROPERTIES
  LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/test CXX_VISIBILITY_PRESET default)

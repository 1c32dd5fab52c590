find_package(GTest REQUIRED)
include(GoogleTest)
add_custom_target(unit_tests)

horus_add_folders()

find_package(GTest REQUIRED)
include(GoogleTest)

horus_add_folders()

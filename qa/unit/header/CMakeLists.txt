horus_unit_test(header horus_header)

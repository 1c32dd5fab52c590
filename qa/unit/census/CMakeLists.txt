horus_unit_test(census horus_ops)

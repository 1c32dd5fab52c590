horus_unit_test(base horus_base)

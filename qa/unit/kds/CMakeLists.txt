horus_unit_test(kds horus_kds)

horus_unit_test(chunks horus_ops)

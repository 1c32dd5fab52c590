horus_unit_test(blocks horus_io)

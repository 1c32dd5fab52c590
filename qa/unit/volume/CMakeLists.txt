horus_unit_test(volume horus_volume)

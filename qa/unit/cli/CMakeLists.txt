horus_unit_test(cli horus_cli)

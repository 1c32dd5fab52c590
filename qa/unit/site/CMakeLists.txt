horus_unit_test(site horus_client horus_pki)

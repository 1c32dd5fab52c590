horus_unit_test(io horus_io Threads::Threads)

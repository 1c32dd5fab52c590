horus_benchmark(kds horus_wire)

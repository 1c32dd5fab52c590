find_package(benchmark REQUIRED)
horus_benchmark(micro horus_io benchmark::benchmark_main)

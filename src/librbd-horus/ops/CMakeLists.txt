horus_library(horus_ops horus_volume)

horus_library(horus_writers horus_io)

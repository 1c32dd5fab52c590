horus_library(horus_wire horus_header OpenSSL::SSL)

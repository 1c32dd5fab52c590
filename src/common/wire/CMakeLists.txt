horus_library(horus_wire horus_site OpenSSL::SSL)

horus_library(horus_site horus_header OpenSSL::SSL tomlplusplus::tomlplusplus Boost::headers)

horus_library(horus_crypto horus_base OpenSSL::Crypto PkgConfig::Argon2)

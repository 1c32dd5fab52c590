horus_library(horus_pki horus_site)

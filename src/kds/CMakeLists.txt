horus_library(horus_kds horus_wire)
horus_add_folders()

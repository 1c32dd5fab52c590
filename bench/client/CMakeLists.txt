horus_benchmark(client horus_base ${RBD_LIBRARY} ${RADOS_LIBRARY})

horus_library(horus_rbd horus_io ${RADOS_LIBRARY} ${CMAKE_DL_LIBS})

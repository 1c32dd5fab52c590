# Preloaded into stock fio.
foreach(shim luks layout)
  add_library(fio-${shim} MODULE ${shim}.cc)
  target_link_libraries(fio-${shim} PRIVATE horus_io ${RBD_LIBRARY} ${CMAKE_DL_LIBS})
  add_dependencies(benchmarks fio-${shim})
endforeach()

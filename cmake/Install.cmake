# The package for find_package(spmd), and the programs. spmd_library installs each library.
include(CMakePackageConfigHelpers)

set(folder ${CMAKE_INSTALL_LIBDIR}/cmake/spmd)
install(EXPORT spmd NAMESPACE spmd:: FILE spmd-targets.cmake DESTINATION ${folder})
write_basic_package_version_file(spmd-config-version.cmake COMPATIBILITY SameMinorVersion)
install(FILES ${CMAKE_CURRENT_LIST_DIR}/spmd-config.cmake
  ${PROJECT_BINARY_DIR}/spmd-config-version.cmake DESTINATION ${folder})

# spmd looks for its workers beside itself.
foreach(program IN ITEMS spmd spmd-worker-mpi spmd_loopback spmd-worker-cuda)
  if(TARGET ${program})
    install(TARGETS ${program} DESTINATION ${CMAKE_INSTALL_BINDIR})
  endif()
endforeach()
foreach(worker IN ITEMS spmd-worker-mpi spmd-worker-cuda)
  if(TARGET ${worker})
    set_target_properties(${worker} PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)
  endif()
endforeach()

# What find_package(spmd) reads. docs/install.md lists the targets.
include(CMakeFindDependencyMacro)
find_dependency(absl)
find_dependency(Threads)
find_package(ZLIB QUIET) # only spmd::frontend links it
include(${CMAKE_CURRENT_LIST_DIR}/spmd-targets.cmake)

foreach(spmd_component IN LISTS spmd_FIND_COMPONENTS)
  if(TARGET spmd::${spmd_component})
    set(spmd_${spmd_component}_FOUND TRUE)
  elseif(spmd_FIND_REQUIRED_${spmd_component})
    set(spmd_FOUND FALSE)
    set(spmd_NOT_FOUND_MESSAGE "This installation has no library spmd::${spmd_component}.")
  endif()
endforeach()

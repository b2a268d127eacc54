# The Python package. The build folder holds one that can be imported, in python/; the install
# component `python` is the contents of the wheel.
find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
  OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE)
find_package(nanobind CONFIG REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS bindings/*.cc)
nanobind_add_module(spmd_python NB_SUPPRESS_WARNINGS ${sources})
target_compile_definitions(spmd_python PRIVATE SPMD_VERSION="${PROJECT_VERSION}")
spmd_warnings(spmd_python)
target_link_libraries(spmd_python PRIVATE spmd::frontend)

# Lets `target` find the bundled libraries in `folder`. They find each other because an RPATH,
# unlike a RUNPATH, is inherited.
function(use_bundled_libraries target folder)
  set_target_properties(${target} PROPERTIES INSTALL_RPATH $ORIGIN/${folder}
    BUILD_WITH_INSTALL_RPATH ON INSTALL_RPATH_USE_LINK_PATH ON)
  target_link_options(${target} PRIVATE $<$<PLATFORM_ID:Linux>:LINKER:--disable-new-dtags>)
endfunction()
use_bundled_libraries(spmd_python lib)
use_bundled_libraries(spmd ../lib)

set(package ${CMAKE_CURRENT_BINARY_DIR}/spmd)
set_target_properties(spmd_python PROPERTIES OUTPUT_NAME _core LIBRARY_OUTPUT_DIRECTORY ${package})
file(MAKE_DIRECTORY ${package})
file(CREATE_LINK ${CMAKE_RUNTIME_OUTPUT_DIRECTORY} ${package}/bin SYMBOLIC)
file(GLOB modules CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}/spmd spmd/*)
foreach(module IN LISTS modules)
  file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR}/spmd/${module} ${package}/${module} SYMBOLIC)
endforeach()
add_custom_target(spmd_package)
add_dependencies(spmd_package spmd_python spmd spmd_workers)

set(component COMPONENT python EXCLUDE_FROM_ALL)
install(TARGETS spmd_python spmd RUNTIME_DEPENDENCY_SET bundled
  LIBRARY DESTINATION spmd ${component} RUNTIME DESTINATION spmd/bin ${component})
foreach(worker IN ITEMS spmd-worker-mpi spmd_loopback spmd-worker-cuda)
  if(TARGET ${worker})
    install(TARGETS ${worker} DESTINATION spmd/bin ${component})
  endif()
endforeach()
# The wheel takes along the shared libraries that a bare Linux lacks.
install(RUNTIME_DEPENDENCY_SET bundled DESTINATION spmd/lib ${component}
  PRE_EXCLUDE_REGEXES "^ld-" "^lib(c|m|dl|rt|pthread|z|gcc_s|stdc\\+\\+)\\.so")

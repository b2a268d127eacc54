# Makes executables link the archives beside Abseil's shared libraries, where there are any. Loading
# some 25 shared libraries takes longer than all else that `spmd infer` does.
#
# The archives need not be position-independent, so a shared object still links the shared
# libraries. An imported location cannot depend on who links it; so it becomes an empty archive, and
# the choice one of its dependencies.
set(empty ${PROJECT_BINARY_DIR}/libempty.a)
file(CONFIGURE OUTPUT ${empty} CONTENT "!<arch>\n")
get_directory_property(imported IMPORTED_TARGETS)
list(FILTER imported INCLUDE REGEX "^absl::")
foreach(target IN LISTS imported)
  get_target_property(type ${target} TYPE)
  if(NOT type STREQUAL "SHARED_LIBRARY")
    continue()
  endif()
  get_target_property(shared ${target} LOCATION)
  string(REGEX REPLACE "\\.so[.0-9]*$" ".a" archive ${shared})
  if(EXISTS ${archive})
    get_property(uses TARGET ${target} PROPERTY INTERFACE_LINK_LIBRARIES)
    add_library(${target}_archive STATIC IMPORTED)
    set_target_properties(${target}_archive PROPERTIES IMPORTED_LOCATION ${archive}
      INTERFACE_LINK_LIBRARIES "${uses}")
    set_property(TARGET ${target} APPEND PROPERTY INTERFACE_LINK_LIBRARIES
      $<IF:$<STREQUAL:$<TARGET_PROPERTY:TYPE>,EXECUTABLE>,${target}_archive,${shared}>)
    get_target_property(configurations ${target} IMPORTED_CONFIGURATIONS)
    foreach(configuration IN LISTS configurations)
      set_target_properties(${target} PROPERTIES IMPORTED_LOCATION_${configuration} ${empty})
    endforeach()
  endif()
endforeach()

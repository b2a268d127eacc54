include(GNUInstallDirs)

# Parsing these takes most of the time of a typical source. Abseil 20220623's hash tables use
# <cstdint> without including it, so here and in any header it comes before them.
set(SPMD_COMMON_HEADERS <cstdint> <algorithm> <cmath> <functional> <map> <memory> <numeric>
  <variant> <absl/container/flat_hash_map.h> <absl/container/inlined_vector.h>
  <absl/status/statusor.h> <absl/strings/str_format.h> <absl/strings/str_join.h>)

# Turns on the project's warnings for `target`.
function(spmd_warnings target)
  # Abseil 20220623 includes <ciso646>, which has a #warning.
  set(flags -Wall -Wextra -Wno-sign-compare -Wno-missing-field-initializers -Wno-cpp)
  if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU")
    # GCC takes the unused inline storage of absl::InlinedVector for uninitialised reads.
    list(APPEND flags -Wno-maybe-uninitialized)
  endif()
  if(SPMD_WARNINGS_AS_ERRORS)
    list(APPEND flags -Werror)
  endif()
  target_compile_options(${target} PRIVATE "$<$<COMPILE_LANGUAGE:CXX>:${flags}>")
endfunction()

# Makes the sources of the current folder, and of its SUBFOLDERS, the library `spmd_<name>`.
#
# Its headers are included as "spmd/<folder>/...", through a link that only its dependants see,
# so an include that goes against the architecture does not compile.
function(spmd_library name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "SUBFOLDERS;PUBLIC;PRIVATE")
  list(TRANSFORM arg_SUBFOLDERS APPEND /*.cc)
  file(GLOB sources CONFIGURE_DEPENDS *.cc ${arg_SUBFOLDERS})
  add_library(spmd_${name} STATIC ${sources})
  add_library(spmd::${name} ALIAS spmd_${name})

  set(root ${PROJECT_BINARY_DIR}/include/${name})
  if(name STREQUAL "core")
    set(link ${root}/spmd)
  else()
    set(link ${root}/spmd/${name})
  endif()
  cmake_path(GET link PARENT_PATH parent)
  file(MAKE_DIRECTORY ${parent})
  file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR} ${link} SYMBOLIC)

  target_include_directories(spmd_${name} PUBLIC $<BUILD_INTERFACE:${root}>)
  target_compile_features(spmd_${name} PUBLIC cxx_std_23)
  # The libraries also go into shared objects. Hidden symbols cannot be interposed, so the compiler
  # inlines and calls them as it does in an executable.
  set_target_properties(spmd_${name} PROPERTIES POSITION_INDEPENDENT_CODE ON
    CXX_VISIBILITY_PRESET hidden VISIBILITY_INLINES_HIDDEN ON)
  # A host of the installed package need not have the libraries that are only headers.
  list(TRANSFORM arg_PRIVATE REPLACE "^(nlohmann_json|cereal|Eigen3)::.+" "$<BUILD_INTERFACE:\\0>")
  target_link_libraries(spmd_${name} PUBLIC ${arg_PUBLIC} PRIVATE ${arg_PRIVATE})
  if(name STREQUAL "core")
    target_precompile_headers(spmd_core PRIVATE ${SPMD_COMMON_HEADERS})
  else()
    target_precompile_headers(spmd_${name} REUSE_FROM spmd_core)
  endif()
  spmd_warnings(spmd_${name})

  set_target_properties(spmd_${name} PROPERTIES EXPORT_NAME ${name})
  install(TARGETS spmd_${name} EXPORT spmd INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
  cmake_path(RELATIVE_PATH link BASE_DIRECTORY ${root})
  install(DIRECTORY ./ DESTINATION ${CMAKE_INSTALL_INCLUDEDIR}/${link} FILES_MATCHING PATTERN *.h)
endfunction()

# Writes the files that match `pattern` to `output`, as initialisers of a name and a text each.
function(spmd_embed pattern output)
  file(GLOB files CONFIGURE_DEPENDS ${pattern})
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${files})
  set(entries "")
  foreach(file IN LISTS files)
    cmake_path(GET file FILENAME name)
    file(READ ${file} text)
    string(APPEND entries "{\"${name}\", R\"spec(${text})spec\"},\n")
  endforeach()
  file(CONFIGURE OUTPUT ${output} CONTENT "@entries@" @ONLY)
endfunction()

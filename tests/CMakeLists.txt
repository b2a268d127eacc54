find_package(GTest REQUIRED)
find_package(rapidcheck REQUIRED)

# What every test program has. Tests are compiled without optimisation, which halves their build time.
function(spmd_test_options target)
  target_include_directories(${target} PRIVATE ${PROJECT_BINARY_DIR}/include/tests)
  target_link_libraries(${target} PRIVATE GTest::gmock_main rapidcheck)
  target_compile_options(${target} PRIVATE $<$<COMPILE_LANGUAGE:CXX>:-O0>)
  spmd_warnings(${target})
endfunction()

# The tests share one precompiled header, which CMake makes only for a target with a source.
file(CONFIGURE OUTPUT empty.cc CONTENT "")
add_library(spmd_test_headers OBJECT ${CMAKE_CURRENT_BINARY_DIR}/empty.cc)
spmd_test_options(spmd_test_headers)
target_link_libraries(spmd_test_headers PRIVATE spmd::core)
target_precompile_headers(spmd_test_headers PRIVATE ${SPMD_COMMON_HEADERS} <gmock/gmock.h>)

# Makes the sources of the current folder the test program `<name>_test`, linked to the rest of
# the arguments.
function(spmd_test name)
  file(GLOB sources CONFIGURE_DEPENDS *.cc)
  add_executable(${name}_test ${sources})
  spmd_test_options(${name}_test)
  target_link_libraries(${name}_test PRIVATE ${ARGN})
  target_precompile_headers(${name}_test REUSE_FROM spmd_test_headers)
  set_target_properties(${name}_test PROPERTIES
    RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/bin)
  add_test(NAME ${name} COMMAND ${name}_test --gtest_brief=1)
endfunction()

file(MAKE_DIRECTORY ${PROJECT_BINARY_DIR}/include/tests)
file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR} ${PROJECT_BINARY_DIR}/include/tests/tests SYMBOLIC)

file(GLOB folders CONFIGURE_DEPENDS */CMakeLists.txt)
foreach(folder IN LISTS folders)
  cmake_path(GET folder PARENT_PATH folder)
  add_subdirectory(${folder})
endforeach()

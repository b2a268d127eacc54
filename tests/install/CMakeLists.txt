add_test(NAME install
  COMMAND bash ${CMAKE_CURRENT_SOURCE_DIR}/install_test.sh ${PROJECT_SOURCE_DIR} ${PROJECT_BINARY_DIR})
set_tests_properties(install PROPERTIES ENVIRONMENT
  "CXX=${CMAKE_CXX_COMPILER};CXXFLAGS=${CMAKE_CXX_FLAGS};CMAKE_GENERATOR=${CMAKE_GENERATOR}")

# Never built here: it gives the linter the consumer's compile command.
add_library(install_consumer OBJECT EXCLUDE_FROM_ALL consumer/main.cc)
target_link_libraries(install_consumer PRIVATE spmd::rules spmd::reshard)

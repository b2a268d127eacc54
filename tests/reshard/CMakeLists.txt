spmd_test(reshard spmd::validate)
add_dependencies(reshard_test spmd_workers)
target_compile_definitions(reshard_test PRIVATE
  SPMD_WORKER_FOLDER="${CMAKE_RUNTIME_OUTPUT_DIRECTORY}")
# The brute force compares millions of pairs of layouts.
set_source_files_properties(brute_force_test.cc PROPERTIES COMPILE_OPTIONS -O2
  SKIP_PRECOMPILE_HEADERS ON)

# MPI is a test of its own, so that it shows as skipped where it is missing.
set_tests_properties(reshard PROPERTIES ENVIRONMENT "GTEST_FILTER=-OnMpi.*")
add_test(NAME reshard_mpi COMMAND reshard_test --gtest_brief=1 --gtest_filter=OnMpi.*)
set_tests_properties(reshard_mpi PROPERTIES SKIP_REGULAR_EXPRESSION "  SKIPPED")

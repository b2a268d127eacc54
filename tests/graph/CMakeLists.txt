spmd_test(graph spmd::validate)

spmd_test(frontend spmd::frontend)
target_compile_definitions(frontend_test PRIVATE SPMD_EXAMPLES="${PROJECT_SOURCE_DIR}/examples/")

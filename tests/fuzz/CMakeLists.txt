# Only `./dev fuzz` builds it, with clang. Elsewhere the target gives the linter a compile command.
add_executable(spmd-fuzz EXCLUDE_FROM_ALL targets.cc)
target_link_libraries(spmd-fuzz PRIVATE spmd::frontend -fsanitize=fuzzer)
target_link_options(spmd-fuzz PRIVATE LINKER:--wrap=unzCloseCurrentFile)
target_compile_definitions(spmd-fuzz PRIVATE SPMD_EXAMPLES="${PROJECT_SOURCE_DIR}/examples")
spmd_warnings(spmd-fuzz)

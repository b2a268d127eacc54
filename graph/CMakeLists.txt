spmd_library(graph PUBLIC spmd::rules spmd::reshard PRIVATE absl::str_format)

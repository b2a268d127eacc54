spmd_library(graph SUBFOLDERS planning PUBLIC spmd::rules spmd::reshard PRIVATE absl::str_format)

spmd_library(graph SUBFOLDERS planning PUBLIC spmd::rules spmd::reshard PRIVATE absl::cord absl::flat_hash_set absl::str_format)

find_package(Threads REQUIRED)

    spmd_library(validate PUBLIC spmd::executor spmd::graph PRIVATE Threads::Threads)

# A host that takes rules and reshard plans alone, from an installation or from SPMD_CHECKOUT.
cmake_minimum_required(VERSION 4.4)
project(consumer LANGUAGES CXX)
enable_testing()

if(SPMD_CHECKOUT)
  set(SPMD_BUILD_TOOLS OFF)
  add_subdirectory(${SPMD_CHECKOUT} spmd)
else()
  find_package(spmd 0.1 REQUIRED COMPONENTS rules reshard ${MORE_COMPONENTS})
endif()

add_executable(consumer main.cc)
list(TRANSFORM MORE_COMPONENTS PREPEND spmd::)
target_link_libraries(consumer PRIVATE spmd::rules spmd::reshard ${MORE_COMPONENTS})

find_package(CUDAToolkit 12 QUIET)
if(CUDAToolkit_FOUND)
  # NCCL_ROOT may name the folder nvidia/nccl of NVIDIA's Python package.
  set(hints ${NCCL_ROOT} $ENV{NCCL_ROOT} ${CUDAToolkit_LIBRARY_ROOT} ${CUDAToolkit_BIN_DIR}/..)
  find_path(NCCL_INCLUDE_DIR nccl.h HINTS ${hints} PATH_SUFFIXES include)
  find_library(NCCL_LIBRARY NAMES nccl libnccl.so.2 HINTS ${hints} PATH_SUFFIXES lib lib64)
endif()
if(NOT CUDAToolkit_FOUND OR NOT NCCL_INCLUDE_DIR OR NOT NCCL_LIBRARY)
  message(STATUS "No CUDA toolkit with NCCL: the cuda back end is left out")
  return()
endif()

if(NOT CMAKE_CUDA_COMPILER)
  set(CMAKE_CUDA_COMPILER ${CUDAToolkit_NVCC_EXECUTABLE})
endif()
if(NOT DEFINED CMAKE_CUDA_ARCHITECTURES AND NOT DEFINED ENV{CUDAARCHS})
  # Machine code for Hopper; the driver compiles for any other GPU from Ampere on.
  set(CMAKE_CUDA_ARCHITECTURES 80-virtual 90-real)
endif()
enable_language(CUDA)

# The host code links to no CUDA library yet, so that tests can put stand-ins under it.
add_library(spmd_cuda_host STATIC kernels.cc network.cc)
target_include_directories(spmd_cuda_host SYSTEM PUBLIC
  ${CUDAToolkit_INCLUDE_DIRS} ${NCCL_INCLUDE_DIR})
target_link_libraries(spmd_cuda_host PUBLIC spmd::executor Eigen3::Eigen)
spmd_warnings(spmd_cuda_host)

add_library(spmd_cuda_device STATIC launch.cu)
target_include_directories(spmd_cuda_device PRIVATE
  $<TARGET_PROPERTY:spmd_executor,INTERFACE_INCLUDE_DIRECTORIES>)
# Without fused multiply-add, the device rounds as the host does.
target_compile_options(spmd_cuda_device PRIVATE --fmad=false
  $<$<BOOL:${SPMD_WARNINGS_AS_ERRORS}>:--Werror=all-warnings>)
# nvcc goes no further than C++20, so neither may the headers that launch.cu includes.
set_target_properties(spmd_cuda_device PROPERTIES CUDA_STANDARD 20 CUDA_RUNTIME_LIBRARY None)
target_link_libraries(spmd_cuda_device INTERFACE CUDA::cudart_static CUDA::cublas)

add_library(spmd_cuda_main OBJECT main.cc)
target_link_libraries(spmd_cuda_main PUBLIC spmd_cuda_host)
spmd_warnings(spmd_cuda_main)

add_executable(spmd-worker-cuda)
target_link_libraries(spmd-worker-cuda PRIVATE
  spmd_cuda_main spmd_cuda_host spmd_cuda_device ${NCCL_LIBRARY})
add_dependencies(spmd_workers spmd-worker-cuda)

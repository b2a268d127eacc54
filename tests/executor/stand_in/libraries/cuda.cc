// Stands in for the CUDA runtime, cuBLAS, and executor/cuda/launch.cu.
#include <cublas_v2.h>
#include <sys/mman.h>

#include <algorithm>
#include <chrono>
#include <cstdlib>
#include <cstring>
#include <map>
#include <string>

#include "device.h"

#include "spmd/executor/cuda/launch.h"

struct CUevent_st {
  std::chrono::steady_clock::time_point time;
};
struct cublasContext {
  cudaStream_t stream = nullptr;
};

namespace spmd::stand_in {
namespace {

constexpr size_t kMemoryBytes = size_t{1} << 30;
constexpr size_t kAlignment = 256;

char* const memory = static_cast<char*>(
    mmap(nullptr, kMemoryBytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0));
std::map<const char*, size_t> allocations;
int streams = 0;
int current_gpu = 0;

template <typename Work>
cudaError_t RunIf(bool valid, cudaStream_t stream, Work work) {
  if (!valid || !IsComputeStream(stream)) return cudaErrorInvalidValue;
  const OnDevice open;
  work();
  return cudaSuccess;
}

// As CUB does, asks for scratch and then demands it.
template <typename Work>
cudaError_t RunWithScratch(void* scratch, size_t& bytes, cudaStream_t stream, Work work) {
  constexpr size_t kScratchBytes = 1000;
  if (scratch != nullptr) return RunIf(IsAllocated(scratch, kScratchBytes), stream, work);
  bytes = kScratchBytes;
  return cudaSuccess;
}

}  // namespace

OnDevice::OnDevice() { mprotect(memory, kMemoryBytes, PROT_READ | PROT_WRITE); }
OnDevice::~OnDevice() { mprotect(memory, kMemoryBytes, PROT_NONE); }

bool IsAllocated(const void* data, size_t bytes) {
  const auto* begin = static_cast<const char*>(data);
  auto holder = allocations.upper_bound(begin);
  if (holder == allocations.begin()) return false;
  --holder;
  return begin + bytes <= holder->first + holder->second;
}

bool IsComputeStream(cudaStream_t stream) { return stream != nullptr && streams == 1; }

}  // namespace spmd::stand_in

namespace spmd::executor {

// Backwards, since a GPU promises no order.
template <typename Body>
cudaError_t ForEach(int64_t count, const Body& body, cudaStream_t stream) {
  return stand_in::RunIf(count > 0, stream, [&] {
    for (int64_t index = count - 1; index >= 0; --index) body(index);
  });
}

template <typename Work>
cudaError_t ScanRows(void* scratch, size_t& scratch_bytes, Work* values, int64_t count,
                     int64_t length, Function fold, cudaStream_t stream) {
  return stand_in::RunWithScratch(scratch, scratch_bytes, stream, [&] {
    for (int64_t i = 0; i < count; ++i) {
      if (i % length > 0) values[i] = Combine(fold, values[i - 1], values[i]);
    }
  });
}

cudaError_t SortEntries(void* scratch, size_t& scratch_bytes, SortEntry* entries, int64_t count,
                        cudaStream_t stream) {
  return stand_in::RunWithScratch(scratch, scratch_bytes, stream,
                                  [&] { std::sort(entries, entries + count, EntryOrder()); });
}

SPMD_INSTANTIATE_LAUNCHES

}  // namespace spmd::executor

using namespace spmd::stand_in;

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
cudaError_t cudaGetDeviceCount(int* count) {
  const char* gpus = std::getenv("SPMD_STAND_IN_GPUS");
  if (gpus == nullptr) return cudaErrorInsufficientDriver;
  *count = std::stoi(gpus);
  return cudaSuccess;
}

cudaError_t cudaSetDevice(int gpu) {
  current_gpu = gpu;
  return cudaSuccess;
}

cudaError_t cudaGetDevice(int* gpu) {
  *gpu = current_gpu;
  return cudaSuccess;
}

const char* cudaGetErrorString(cudaError_t error) {
  return error == cudaErrorMemoryAllocation ? "out of memory" : "refused by the stand-in";
}

cudaError_t cudaGetLastError() { return cudaSuccess; }
cudaError_t cudaDeviceGetDefaultMemPool(cudaMemPool_t*, int) { return cudaSuccess; }
cudaError_t cudaMemPoolSetAttribute(cudaMemPool_t, cudaMemPoolAttr, void*) { return cudaSuccess; }
cudaError_t cudaStreamSynchronize(cudaStream_t) { return cudaSuccess; }

cudaError_t cudaStreamCreateWithFlags(cudaStream_t* stream, unsigned) {
  *stream = reinterpret_cast<cudaStream_t>(&++streams);
  return cudaSuccess;
}

cudaError_t cudaStreamQuery(cudaStream_t) {
  static int queries = 0;
  return ++queries % 2 == 0 ? cudaSuccess : cudaErrorNotReady;
}

cudaError_t cudaEventCreate(cudaEvent_t* event) {
  *event = new CUevent_st;
  return cudaSuccess;
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
  return RunIf(true, stream, [&] { event->time = std::chrono::steady_clock::now(); });
}

cudaError_t cudaEventElapsedTime(float* milliseconds, cudaEvent_t start, cudaEvent_t end) {
  *milliseconds = std::chrono::duration<float, std::milli>(end->time - start->time).count();
  return cudaSuccess;
}

cudaError_t cudaMallocAsync(void** data, size_t bytes, cudaStream_t stream) {
  size_t offset = 0;
  for (const auto& [begin, length] : allocations) {
    if (offset + bytes <= begin - memory) break;
    offset = (begin - memory + length + kAlignment) / kAlignment * kAlignment;
  }
  if (offset + bytes > kMemoryBytes) return cudaErrorMemoryAllocation;
  if (!IsComputeStream(stream)) return cudaErrorInvalidValue;
  allocations[memory + offset] = bytes;
  *data = memory + offset;
  return cudaSuccess;
}

cudaError_t cudaFreeAsync(void* data, cudaStream_t stream) {
  const bool known = allocations.erase(static_cast<char*>(data)) == 1;
  return known && IsComputeStream(stream) ? cudaSuccess : cudaErrorInvalidValue;
}

cudaError_t cudaMemsetAsync(void* data, int value, size_t bytes, cudaStream_t stream) {
  return RunIf(IsAllocated(data, bytes), stream, [&] { std::memset(data, value, bytes); });
}

cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t bytes, cudaMemcpyKind kind,
                            cudaStream_t stream) {
  return RunIf(IsAllocated(to, bytes) == (kind != cudaMemcpyDeviceToHost) &&
                   IsAllocated(from, bytes) == (kind != cudaMemcpyHostToDevice),
               stream, [&] { std::memcpy(to, from, bytes); });
}

const char* cublasGetStatusString(cublasStatus_t) { return "refused by the stand-in"; }

cublasStatus_t cublasCreate(cublasHandle_t* handle) {
  *handle = new cublasContext;
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasSetStream(cublasHandle_t handle, cudaStream_t stream) {
  handle->stream = stream;
  return CUBLAS_STATUS_SUCCESS;
}

// C = alpha op(A) op(B) + beta C, column-major, where op(A) is m by k.
cublasStatus_t cublasDgemmStridedBatched_64(cublasHandle_t handle, cublasOperation_t op_a,
                                            cublasOperation_t op_b, int64_t m, int64_t n, int64_t k,
                                            const double* alpha, const double* a, int64_t lda,
                                            long long stride_a, const double* b, int64_t ldb,
                                            long long stride_b, const double* beta, double* c,
                                            int64_t ldc, long long stride_c, int64_t batches) {
  const bool plain_a = op_a == CUBLAS_OP_N, plain_b = op_b == CUBLAS_OP_N;
  const bool valid = lda >= (plain_a ? m : k) && ldb >= (plain_b ? k : n) && ldc >= m;
  const cudaError_t error = RunIf(valid, handle->stream, [&] {
    for (int64_t element = 0; element < batches * m * n; ++element) {
      const int64_t batch = element / (m * n), i = element / n % m, j = element % n;
      double sum = 0;
      for (int64_t l = 0; l < k; ++l) {
        sum += a[batch * stride_a + (plain_a ? i + l * lda : l + i * lda)] *
               b[batch * stride_b + (plain_b ? l + j * ldb : j + l * ldb)];
      }
      double& result = c[batch * stride_c + i + j * ldc];
      result = *alpha * sum + (*beta == 0 ? 0 : *beta * result);
    }
  });
  return error == cudaSuccess ? CUBLAS_STATUS_SUCCESS : CUBLAS_STATUS_INVALID_VALUE;
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)

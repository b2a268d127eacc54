// Tensor shapes and their limits.
#pragma once

#include <cstdint>

#include "absl/container/inlined_vector.h"
#include "absl/status/status.h"
#include "absl/types/span.h"

namespace spmd {

using Shape = absl::InlinedVector<int64_t, 6>;

// A size that is known only at run time.
inline constexpr int64_t kUnknown = -1;

inline constexpr int kMaxRank = 16;
// Low enough that a byte count, times the few steps of a plan, fits in 64 bits.
inline constexpr int64_t kMaxElements = int64_t{1} << 54;

constexpr int64_t CeilDiv(int64_t a, int64_t b) { return (a + b - 1) / b; }

// The product of two sizes: kUnknown if either is, and just past kMaxElements if it is larger.
constexpr int64_t SizeProduct(int64_t a, int64_t b) {
  if (a < 0 || b < 0) return kUnknown;
  int64_t product = 0;
  return __builtin_mul_overflow(a, b, &product) || product > kMaxElements ? kMaxElements + 1
                                                                          : product;
}

// The sum of two sizes, with the same conventions.
constexpr int64_t SizeSum(int64_t a, int64_t b) {
  if (a < 0 || b < 0) return kUnknown;
  return a > kMaxElements - b ? kMaxElements + 1 : a + b;
}

// The number of elements, with the conventions of SizeProduct.
inline int64_t Elements(absl::Span<const int64_t> shape) {
  int64_t elements = 1;
  for (int64_t size : shape) elements = SizeProduct(elements, size);
  return elements;
}

// Fails, at "shape", if `shape` has a size below kUnknown or passes a limit.
absl::Status CheckShape(absl::Span<const int64_t> shape);

}  // namespace spmd

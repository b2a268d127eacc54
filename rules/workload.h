// What one call of an op computes and reads, for estimates of time and memory.
#pragma once

#include "absl/container/inlined_vector.h"

#include "spmd/rules/query.h"

namespace spmd {

struct Workload {
  double flops = 0;   // in its products, on whole tensors
  bool half = false;  // they are of 16-bit floats
  bool moves =
      false;  // its result is its one input's elements, perhaps repeated or in another dtype
  bool view = false;  // and they need not be copied
  // By input. In kGrad, these must be kept from the forward pass.
  absl::InlinedVector<bool, 4> reads;
};

// From the op's meaning, for those of `results` that are present: its outputs, or in kGrad the
// inputs' gradients. An op with no meaning reads everything, and has no products.
Workload WorkloadOf(const Query& query, const Operands& results);

}  // namespace spmd

// Holds what the devices computed against the reference.
#pragma once

#include <vector>

#include "absl/strings/string_view.h"

#include "spmd/executor/buffer.h"
#include "spmd/tensor_spec.h"
#include "spmd/validate/verdict.h"

namespace spmd {

// How far a float may lie from the reference, relative to the largest value of its tensor and to
// the terms that it is summed from. Integers must be equal. The default asks that of floats too.
struct Tolerance {
  // Allows for values that were rounded to `dtype` on the way.
  void Admit(DType dtype);

  double relative = 0;
  double absolute = 0;
  // The size of terms that may have cancelled on the way, and so are not seen in the result.
  double hidden_terms = 0;
  bool has_masks = false;  // as in ScaleOf
};

// The largest finite size among `values`. Attention masks with huge negative numbers, beside which
// any error would look small; with `has_masks`, those do not count.
double ScaleOf(const Buffer& values, bool has_masks);

// Checks that `shards`, by position, hold `reference` as `tensor` lays it out: each has the right
// length, replicas agree, and terms reduce to the reference. Records the error, and any failure
// under `name`, in `verdict`. NaN matches only NaN.
void Compare(absl::string_view name, const Buffer& reference, const TensorSpec& tensor,
             const Mesh& mesh, const std::vector<Buffer>& shards, const Tolerance& tolerance,
             Verdict& verdict);

}  // namespace spmd

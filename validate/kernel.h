// Checks an op's rule against a kernel from outside, which stands in for the op's meaning.
#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "absl/status/statusor.h"

#include "spmd/validate/check.h"
#include "spmd/validate/reference.h"

namespace spmd {

struct KernelOutput {
  Shape shape;
  Buffer values;  // of any dtype; they are rounded to the op's
};
using KernelOutputs = std::vector<std::optional<KernelOutput>>;

// Computes the outputs of `call`, whose layouts mean nothing. One that it leaves out is not
// checked.
using Kernel =
    std::function<absl::StatusOr<KernelOutputs>(const Query& call, const Values& inputs)>;

// Looks for a request on which `kernel`, run on each device's shards, does not give the shards of
// its result on the whole tensors. Only answers that need no more than that are tried, so neither
// gradients nor cooperative ones, and no miss is searched for. All runs on the caller's thread.
//
// If the kernel fails on the whole tensors of an example, that is the error; a random request on
// which it does so counts as inconclusive.
absl::StatusOr<Findings> CheckKernel(const Op& op, const Kernel& kernel,
                                     const CheckOptions& options = {});

}  // namespace spmd

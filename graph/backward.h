// Reverse-mode differentiation of a graph, op by op.
#pragma once

#include <vector>

#include "absl/status/statusor.h"

#include "spmd/graph/builder.h"

namespace spmd {

// By tensor, whether it depends on a parameter by a way that a gradient can take back.
std::vector<bool> TrainedTensors(const Graph& graph);

// Appends the backward pass from `seed`, the gradient of `loss`. Returns each earlier tensor's
// gradient, or kNone if it depends on no parameter or `loss` does not depend on it. The terms of a
// gradient are added as they arrive.
absl::StatusOr<std::vector<TensorId>> AddBackwardPass(TensorId loss, TensorId seed,
                                                      GraphBuilder& builder);

}  // namespace spmd

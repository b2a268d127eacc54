// Lets gradients through branches.
#pragma once

#include "absl/status/statusor.h"

#include "spmd/graph/graph.h"
#include "spmd/rules/registry.h"

namespace spmd {

// Turns each branch whose results depend on a parameter, and which is in no loop, into both of its
// sides and a `where`. The side that is not taken gives no gradient, not even a NaN. Tensors keep
// their ids.
absl::StatusOr<Graph> SelectBetweenBranches(Graph model, const Registry& registry);

}  // namespace spmd

// Runs each distinct ruling and transition of a plan by itself, shrunk.
#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "absl/status/status.h"

#include "spmd/validate/graph.h"

namespace spmd {

enum class Pieces : uint8_t {
  kAll,
  // Those that a whole run may not exercise: in a loop or branch, or with an `any` or `all`
  // pending, whose terms are often all alike.
  kRare,
};

// For each ruling and each transition in use, the first action that uses it.
std::vector<size_t> DistinctActions(const GraphPlan& plan, Pieces pieces);

// Requires that CheckStructure accepts the plan.
absl::Status RunPiecewise(const GraphPlan& plan, Pieces which, Backend& backend,
                          const GraphValidateOptions& options, GraphVerdict& verdict);

}  // namespace spmd

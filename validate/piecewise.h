// Runs each distinct ruling and transition of a plan by itself, shrunk.
#pragma once

#include <cstddef>
#include <vector>

#include "absl/status/status.h"

#include "spmd/validate/graph.h"

namespace spmd {

// For each ruling and each transition in use, the first action that uses it.
std::vector<size_t> DistinctActions(const GraphPlan& plan);

// Requires that CheckStructure accepts the plan.
absl::Status RunPiecewise(const GraphPlan& plan, Backend& backend,
                          const GraphValidateOptions& options, GraphVerdict& verdict);

}  // namespace spmd

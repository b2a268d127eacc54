// Runs a plan as it is, and holds it against its graph on one device.
#pragma once

#include "absl/status/status.h"

#include "spmd/validate/graph.h"

namespace spmd {

// Requires that CheckStructure accepts the plan, and that every op has a rule.
absl::Status RunWhole(const GraphPlan& plan, Backend& backend, const GraphValidateOptions& options,
                      GraphVerdict& verdict);

}  // namespace spmd

// Runs a plan as it is, and holds it against its graph on one device.
#pragma once

#include "absl/status/status.h"

#include "spmd/validate/graph.h"
#include "spmd/validate/reference.h"

namespace spmd {

// The most that a whole run may take, and the most for which it is the default.
inline constexpr RunSize kMaxWholeRun = {.work = 2e11, .elements = 2e8};
inline constexpr RunSize kQuickWholeRun = {.work = 4e9, .elements = 4e7};

// An estimate for all devices together. Requires that every op has a rule.
absl::StatusOr<RunSize> WholeRunSize(const GraphPlan& plan);

// Requires that CheckStructure accepts the plan, and that every op has a rule.
absl::Status RunWhole(const GraphPlan& plan, Backend& backend, const GraphValidateOptions& options,
                      GraphVerdict& verdict);

}  // namespace spmd

// From each site's choice to the actions that every device runs.
#pragma once

#include "absl/status/statusor.h"

#include "spmd/graph/planning/menus.h"

namespace spmd::planning {

// `picks` has each site's place in its menu. Nodes that no site stands for, those of the update
// above all, follow their inputs by the rules. The result lacks its graph and its spec.
absl::StatusOr<GraphPlan> Partition(const Menus& menus, absl::Span<const int32_t> picks);

}  // namespace spmd::planning

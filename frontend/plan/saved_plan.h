// A plan as a file that holds all that is needed to run it. docs/graphs.md describes the format.
#pragma once

#include <string>

#include "absl/status/statusor.h"

#include "spmd/frontend/json.h"
#include "spmd/graph/plan.h"

namespace spmd {

inline constexpr int kSavedPlanVersion = 1;

// Fails only if the values of a source cannot be read.
absl::StatusOr<std::string> SavedPlanText(const GraphPlan& plan);

// Gives the plan as it stands. Its parts must fit together, but it need not be right: a ruling that
// the op's rule does not give is kept as a claim.
absl::StatusOr<GraphPlan> ReadSavedPlan(Json json, const Registry& registry = Registry::Builtin());

}  // namespace spmd

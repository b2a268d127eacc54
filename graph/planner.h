// Shards a whole graph from a few annotations. docs/plan.md explains the method.
#pragma once

#include "absl/status/statusor.h"

#include "spmd/graph/plan.h"

namespace spmd {

// Rewrites `model` as `spec` allows and, if `train`, adds its training step. Then it completes the
// layouts, partitions, and schedules the gradients' reductions. The result depends on nothing
// else. Errors are placed in the spec, such as `shard["*.weight"]` or "memory_limit".
absl::StatusOr<GraphPlan> PlanGraph(Graph model, PlanSpec spec, bool train,
                                    const Registry& registry = Registry::Builtin());

}  // namespace spmd

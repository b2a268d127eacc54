// The stages that planning from annotations and searching have in common.
#pragma once

#include <vector>

#include "absl/status/statusor.h"

#include "spmd/graph/planning/menus.h"

namespace spmd::planning {

// The graph that is to be sharded.
struct Prepared {
  Graph graph;
  std::vector<Rewrite> rewrites;
};

// Rewrites `model` as `spec` allows and, if `train`, adds its training step.
absl::StatusOr<Prepared> Prepare(Graph model, const PlanSpec& spec, bool train,
                                 const Registry& registry);

// Completes the layouts of `graph`, and partitions it. The result lacks its graph and its spec.
absl::StatusOr<GraphPlan> CompleteAndPartition(const Graph& graph, const PlanSpec& spec);

// Gives a partitioned plan its graph and its spec, and schedules its gradients' reductions.
GraphPlan Finish(GraphPlan plan, Prepared prepared, PlanSpec spec);

}  // namespace spmd::planning

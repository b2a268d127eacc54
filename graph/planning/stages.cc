#include "spmd/graph/planning/stages.h"

#include <cmath>
#include <utility>

#include "spmd/error.h"
#include "spmd/graph/planning/completion.h"
#include "spmd/graph/planning/partition.h"
#include "spmd/graph/planning/problem.h"
#include "spmd/graph/rewrite.h"
#include "spmd/graph/schedule.h"

namespace spmd::planning {
namespace {

absl::Status Check(const Graph& model, const PlanSpec& spec) {
  for (Link link : spec.network.axes) SPMD_RETURN_IF_ERROR(Within("network", link.Check()));
  SPMD_RETURN_IF_ERROR(Within("network", spec.network.other.Check()));
  for (double rate : {spec.device.half_flops, spec.device.flops, spec.device.bandwidth}) {
    if (!(rate >= 1 && std::isfinite(rate)))
      return Invalid("device", "its rates must be finite, and at least 1");
  }
  for (const GraphNode& node : model.nodes) {
    if (node.phase != Phase::kForward) return Invalid("", "the model already has a training step");
    if (!spec.strict || node.kind != GraphNode::kCall || model.calls[node.call].unknown.empty())
      continue;
    return Invalid("", NameOf(model, node),
                   " has no rule, so it would run replicated, which a strict plan refuses");
  }
  return absl::OkStatus();
}

absl::Status RewriteModel(Prepared& prepared, const PlanSpec& spec, const Registry& registry) {
  std::vector<int32_t> annotations;  // most models have no bias, and so never need these
  const auto is_annotated = [&](TensorId tensor) {
    if (annotations.empty()) {
      std::vector<bool> matched(spec.shard.size());
      annotations = MatchPatterns(prepared.graph, spec.shard, matched);
    }
    return annotations[tensor] != kNone;
  };
  return PromoteBiases(prepared.graph, is_annotated, prepared.rewrites, registry);
}

}  // namespace

absl::StatusOr<Prepared> Prepare(Graph model, const PlanSpec& spec, bool train,
                                 const Registry& registry) {
  SPMD_RETURN_IF_ERROR(Check(model, spec));
  Prepared prepared{std::move(model)};
  if (spec.rewrite) SPMD_RETURN_IF_ERROR(RewriteModel(prepared, spec, registry));
  if (train) {
    SPMD_ASSIGN_OR_RETURN(prepared.graph,
                          TrainingStep(std::move(prepared.graph), spec.training, registry));
  }
  return prepared;
}

absl::StatusOr<GraphPlan> CompleteAndPartition(const Graph& graph, const PlanSpec& spec) {
  Context context(graph, spec);
  SPMD_ASSIGN_OR_RETURN(context.annotated, Annotate(graph, spec, context.layouts));
  const Sites sites = FindSites(context);
  Menus menus(context, sites);
  SPMD_RETURN_IF_ERROR(Complete(menus));
  Problem problem(menus, {.least_traffic = true});
  return Partition(menus, problem.Solve(problem.own_costs()).picks);
}

GraphPlan Finish(GraphPlan plan, Prepared prepared, PlanSpec spec) {
  plan.graph = std::move(prepared.graph);
  plan.spec = std::move(spec);
  plan.rewrites.insert(plan.rewrites.begin(), prepared.rewrites.begin(), prepared.rewrites.end());
  ScheduleGradients(plan);
  return plan;
}

}  // namespace spmd::planning

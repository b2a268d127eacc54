#include "spmd/graph/planner.h"

#include <utility>

#include "spmd/error.h"
#include "spmd/graph/planning/searcher.h"
#include "spmd/graph/summary.h"
#include "spmd/units.h"

namespace spmd {

absl::StatusOr<GraphPlan> PlanGraph(Graph model, PlanSpec spec, bool train,
                                    const Registry& registry) {
  SPMD_ASSIGN_OR_RETURN(planning::Prepared prepared,
                        planning::Prepare(std::move(model), spec, train, registry));
  if (spec.search_activations) {
    SPMD_ASSIGN_OR_RETURN(SearchResult found, planning::Searcher(prepared, spec, {}).Run());
    return std::move(found.plan);
  }
  SPMD_ASSIGN_OR_RETURN(GraphPlan plan, planning::CompleteAndPartition(prepared.graph, spec));
  plan = planning::Finish(std::move(plan), std::move(prepared), std::move(spec));
  if (!plan.spec.memory_limit) return plan;
  const Memory peak = Summarize(plan).peak;
  if (peak.total() <= *plan.spec.memory_limit) return plan;
  return Invalid("memory_limit", "is ", BytesText(static_cast<double>(*plan.spec.memory_limit)),
                 ", but under these annotations a device needs ", ToText(peak));
}

}  // namespace spmd

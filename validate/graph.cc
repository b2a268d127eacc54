#include "spmd/validate/graph.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "spmd/error.h"
#include "spmd/validate/piecewise.h"
#include "spmd/validate/structure.h"
#include "spmd/validate/whole_run.h"

namespace spmd {
namespace {

// Fails, with the reason, unless the plan can run whole within `limit`.
absl::Status CheckRunsWhole(const GraphPlan& plan, const RunSize& limit) {
  const auto refuse = [](const auto&... reason) {
    return Invalid("", "the plan cannot run whole: ", reason..., "; check it piecewise");
  };
  const Graph& graph = plan.graph;
  for (const GraphNode& node : graph.nodes) {
    if (node.kind < GraphNode::kCollective && !graph.calls[node.call].unknown.empty()) {
      return refuse(graph.calls[node.call].unknown, " has no rule");
    }
  }
  if (plan.spec.mesh.size() > kMaxRunDevices) {
    return refuse("it has ", plan.spec.mesh.size(), " devices, and the limit is ", kMaxRunDevices);
  }
  SPMD_ASSIGN_OR_RETURN(const RunSize size, WholeRunSize(plan));
  if (size.elements > limit.elements) {
    return refuse("it holds ", size.elements, " elements, and the limit is ", limit.elements);
  }
  if (size.work <= limit.work) return absl::OkStatus();
  return refuse("it takes ", size.work, " steps, and the limit is ", limit.work);
}

absl::Status RunWholeAndRarePieces(const GraphPlan& plan, Backend& backend,
                                   const GraphValidateOptions& options, GraphVerdict& verdict) {
  verdict.devices = plan.spec.mesh.size();
  for (size_t index : DistinctActions(plan, Pieces::kAll)) {
    ++(plan.actions[index].kind == Action::kNode ? verdict.decisions : verdict.reshards);
  }
  SPMD_RETURN_IF_ERROR(RunWhole(plan, backend, options, verdict));
  if (!verdict.ok()) return absl::OkStatus();
  GraphVerdict rare;
  SPMD_RETURN_IF_ERROR(RunPiecewise(plan, Pieces::kRare, backend, options, rare));
  verdict.unchecked = std::move(rare.unchecked);
  if (rare.ok()) return absl::OkStatus();
  verdict.Fail(std::move(rare.failure));
  verdict.mismatch = std::move(rare.mismatch);
  verdict.max_error = rare.max_error;
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<GraphVerdict> ValidateGraphPlan(const GraphPlan& plan, Backend& backend,
                                               const GraphValidateOptions& options) {
  const bool needs_whole = options.keep_outputs || !options.values.empty();
  if (needs_whole && options.kind == CheckKind::kPiecewise) {
    return Invalid("kind", "a piecewise check takes no values and gives no outputs");
  }
  GraphVerdict verdict;
  verdict.backend = backend.name();
  verdict.kind = options.kind.value_or(needs_whole ? CheckKind::kWhole : CheckKind::kPiecewise);
  SPMD_RETURN_IF_ERROR(CheckWellFormed(plan));
  if (const absl::Status structure = CheckStructure(plan); !structure.ok()) {
    verdict.max_error = HUGE_VAL;
    verdict.Fail(std::string(structure.message()));
    return verdict;
  }
  if (verdict.kind == CheckKind::kWhole) {
    SPMD_RETURN_IF_ERROR(CheckRunsWhole(plan, kMaxWholeRun));
  } else if (!options.kind && CheckRunsWhole(plan, kQuickWholeRun).ok()) {
    verdict.kind = CheckKind::kWhole;
  }
  SPMD_RETURN_IF_ERROR(verdict.kind == CheckKind::kWhole
                           ? RunWholeAndRarePieces(plan, backend, options, verdict)
                           : RunPiecewise(plan, Pieces::kAll, backend, options, verdict));
  return verdict;
}

}  // namespace spmd

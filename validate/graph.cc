#include "spmd/validate/graph.h"

#include <algorithm>
#include <cmath>
#include <optional>
#include <utility>
#include <vector>

#include "spmd/error.h"
#include "spmd/validate/piecewise.h"
#include "spmd/validate/reference.h"
#include "spmd/validate/structure.h"
#include "spmd/validate/whole_run.h"

namespace spmd {
namespace {

// The most that a whole run may take, and the most for which it is the default.
constexpr RunSize kMaxWholeRun = {.work = 2e11, .elements = 2e8};
constexpr RunSize kQuickWholeRun = {.work = 4e9, .elements = 4e7};

// An estimate for all devices together. Requires that every op has a rule.
absl::StatusOr<RunSize> WholeRunSize(const GraphPlan& plan) {
  // An action takes as much memory on each device as this many elements do.
  constexpr double kActionElements = 256;
  const Graph& graph = plan.graph;
  const auto devices = static_cast<double>(plan.spec.mesh.size());
  RunSize size = {.elements = kActionElements * devices * plan.actions.size()};
  for (const Tensor& tensor : graph.tensors)
    size.elements += Elements(graph.types[tensor.type].shape);
  for (VersionId version = 0; version < plan.versions.size(); ++version) {
    const Shape& shape = graph.type(plan.versions[version].tensor).shape;
    size.elements += devices * LargestShard(shape, plan.layout(version));
  }
  if (size.elements > kMaxWholeRun.elements) return size;

  std::vector<std::optional<RunSize>> calls(graph.calls.size());
  double inner = 0;  // the most that one op holds
  std::vector<double> trips = {1};
  for (const Action& action : plan.actions) {
    if (action.kind != Action::kNode) continue;
    const GraphNode& node = graph.nodes[action.node];
    if (node.kind == GraphNode::kLoop) trips.push_back(trips.back() * node.trips);
    if (node.kind == GraphNode::kRepeat) trips.pop_back();
    if (node.kind >= GraphNode::kLoop) continue;
    if (!calls[node.call]) {
      SPMD_ASSIGN_OR_RETURN(calls[node.call], ReferenceSize(graph.calls[node.call].query));
    }
    int64_t shares = 1;
    for (const std::optional<TensorSpec>& input : plan.rulings[action.detail].decision.inputs) {
      if (input) shares = std::max(shares, GroupSize(PartsOf(input->layout.all_cuts())));
    }
    const double copies = devices / static_cast<double>(shares);
    size.work += trips.back() * calls[node.call]->work * (1 + copies);
    inner = std::max(inner, calls[node.call]->elements);
  }
  size.elements += inner;
  return size;
}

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
  if (verdict.decisions + verdict.reshards == 0 && !verdict.unchecked.empty()) {
    verdict.inconclusive = true;
    verdict.Fail("no piece of the plan could run, so only its structure was checked");
  }
  return verdict;
}

}  // namespace spmd

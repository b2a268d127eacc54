#include "spmd/validate/piecewise.h"

#include <algorithm>
#include <atomic>
#include <memory>
#include <utility>

#include "spmd/error.h"
#include "spmd/text.h"
#include "spmd/validate/op.h"
#include "spmd/validate/parallel.h"
#include "spmd/validate/reshard.h"
#include "spmd/validate/shrink_mesh.h"
#include "spmd/validate/structure.h"

namespace spmd {
namespace {

// A plan has hundreds of pieces, so each gets this fraction of the work of a single request.
constexpr int64_t kWorkShare = 16;

absl::Status TooManyDevices() {
  return Invalid("", "its layouts cannot be brought onto ", kMaxRunDevices, " devices");
}

absl::StatusOr<Verdict> RunRuling(const Ruling& ruling, const Mesh& mesh, Backend& backend,
                                  const ValidateOptions& options) {
  SPMD_ASSIGN_OR_RETURN(Trial asked, AsItStands(ruling.query, ruling.decision));
  const auto moved = OnSmallerMesh(mesh, std::move(asked), kMaxRunDevices);
  if (!moved) return TooManyDevices();
  const auto& [small, trial] = *moved;
  return trial.claim ? ValidateClaim(trial.query, *trial.claim, small, backend, options)
                     : ValidateOp(trial.query, small, backend, options);
}

bool HasShorterAxis(const Mesh& small, const Mesh& mesh) {
  return !std::ranges::equal(small.shape(), mesh.shape(),
                             [](int64_t now, int64_t before) { return now == 1 || now == before; });
}

bool IsAsPlanned(const Transition& transition, const PlanSpec& spec) {
  const absl::StatusOr<Plan> plan =
      PlanReshard(spec.mesh, transition.from, transition.to, {.cost_model = spec.network});
  const auto same = [](const Step& a, const Step& b) {
    return a.kind == b.kind && a.axes == b.axes && a.to == b.to;
  };
  return plan.ok() && std::ranges::equal(plan->steps, transition.plan.steps, same);
}

// A step can rest on a coincidence of sizes, such as pieces that happen to line up, which shorter
// axes lose. So there a failure of the planner's own steps shows nothing.
absl::StatusOr<Verdict> RunTransition(const Transition& transition, const PlanSpec& spec,
                                      Backend& backend, ValidateOptions options) {
  // Of the draws of a single bool, only one in four shows a missing reduction.
  constexpr int64_t kEnoughElements = 16;
  options.draws *= CeilDiv(kEnoughElements, std::max<int64_t>(Elements(transition.from.shape), 1));
  const auto moved = OnSmallerMesh(spec.mesh, transition, kMaxRunDevices);
  if (!moved) return TooManyDevices();
  const auto& [small, reshard] = *moved;
  SPMD_ASSIGN_OR_RETURN(Verdict verdict, ValidatePlan({small, reshard.from, reshard.to},
                                                      reshard.plan, backend, options));
  if (verdict.ok() || !HasShorterAxis(small, spec.mesh) || !IsAsPlanned(transition, spec)) {
    return verdict;
  }
  return Invalid("", "its steps do not carry over to the mesh ", ToText(small), ", where ",
                 verdict.failure);
}

const std::string* UnknownOp(const GraphPlan& plan, const Action& action) {
  if (action.kind != Action::kNode) return nullptr;
  const std::string& name = plan.graph.calls[plan.graph.nodes[action.node].call].unknown;
  return name.empty() ? nullptr : &name;
}

absl::StatusOr<Verdict> RunPiece(const GraphPlan& plan, const Action& action, Backend& backend,
                                 ValidateOptions options) {
  if (UnknownOp(plan, action) != nullptr) return Invalid("", "it has no rule");
  options.work /= kWorkShare;
  return action.kind == Action::kNode
             ? RunRuling(plan.rulings[action.detail], plan.spec.mesh, backend, options)
             : RunTransition(plan.transitions[action.detail], plan.spec, backend, options);
}

absl::Status Merge(const GraphPlan& plan, size_t index, absl::StatusOr<Verdict> piece,
                   GraphVerdict& verdict) {
  const Action& action = plan.actions[index];
  if (absl::IsInvalidArgument(piece.status()) || (piece.ok() && piece->inconclusive)) {
    const std::string* unknown = UnknownOp(plan, action);
    std::string why = absl::StrCat(unknown ? *unknown : DescribeAction(plan, index), ": ",
                                   piece.ok() ? piece->failure : ErrorCause(piece.status()));
    if (!std::ranges::contains(verdict.unchecked, why)) verdict.unchecked.push_back(std::move(why));
    return absl::OkStatus();
  }
  SPMD_RETURN_IF_ERROR(piece.status());
  ++(action.kind == Action::kNode ? verdict.decisions : verdict.reshards);
  verdict.max_error = std::max(verdict.max_error, piece->max_error);
  verdict.devices = std::max(verdict.devices, piece->devices);
  verdict.draws = std::max(verdict.draws, piece->draws);
  verdict.shared_gpu |= piece->shared_gpu;
  if (piece->ok()) return absl::OkStatus();
  verdict.Fail(absl::StrCat(DescribeAction(plan, index), ", run by itself: ", piece->failure));
  verdict.mismatch = std::move(piece->mismatch);
  verdict.resized = std::move(piece->resized);
  return absl::OkStatus();
}

}  // namespace

std::vector<size_t> DistinctActions(const GraphPlan& plan, Pieces pieces) {
  std::vector<bool> rulings(plan.rulings.size());
  std::vector<bool> transitions(plan.transitions.size());
  std::vector<size_t> firsts;
  const auto is_pending_bool = [&](VersionId version) {
    return version != kNone && plan.layout(version).reduce() >= Reduce::kAny;
  };
  int depth = 0;
  for (size_t index = 0; index < plan.actions.size(); ++index) {
    const Action& action = plan.actions[index];
    depth += DepthChange(KindOf(plan, action));
    const bool rare = depth > 0 || std::ranges::any_of(action.inputs, is_pending_bool) ||
                      std::ranges::any_of(action.outputs, is_pending_bool);
    if (KindOf(plan, action) >= GraphNode::kLoop || (pieces == Pieces::kRare && !rare)) continue;
    std::vector<bool>& seen = action.kind == Action::kNode ? rulings : transitions;
    if (!seen[action.detail]) firsts.push_back(index);
    seen[action.detail] = true;
  }
  return firsts;
}

absl::Status RunPiecewise(const GraphPlan& plan, Pieces which, Backend& backend,
                          const GraphValidateOptions& options, GraphVerdict& verdict) {
  const std::vector<size_t> firsts = DistinctActions(plan, which);
  std::vector<absl::StatusOr<Verdict>> pieces(firsts.size());
  if (firsts.empty()) return absl::OkStatus();
  backend.Expect(std::min<int64_t>(plan.spec.mesh.size(), kMaxRunDevices));
  std::atomic<int64_t> done = 0;
  std::atomic<bool> stopped = false;
  absl::Status progress;
  const auto report = [&] {
    if (options.progress && progress.ok()) progress = options.progress(done, std::ssize(firsts));
    if (!progress.ok()) stopped = true;
  };
  const auto run = [&](int64_t i, bool on_caller) {
    if (on_caller) report();
    if (stopped) return;
    const std::unique_ptr<Backend> own = on_caller ? nullptr : *MakeBackend();
    pieces[i] = RunPiece(plan, plan.actions[firsts[i]], on_caller ? backend : *own, options);
    ++done;
  };
  InParallel(std::ssize(firsts), backend.name() == "cpu" ? options.threads : 1, run);
  report();
  SPMD_RETURN_IF_ERROR(progress);
  for (size_t i = 0; i < firsts.size() && verdict.ok(); ++i) {
    SPMD_RETURN_IF_ERROR(Merge(plan, firsts[i], std::move(pieces[i]), verdict));
  }
  return absl::OkStatus();
}

}  // namespace spmd

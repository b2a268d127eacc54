#include "spmd/validate/details.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "spmd/reshard/lower.h"
#include "spmd/reshard/traffic.h"
#include "spmd/text.h"
#include "spmd/validate/traffic.h"
#include "spmd/validate/trial.h"

namespace spmd {
namespace {

const TensorSpec* At(const Operands& tensors, size_t slot) {
  return slot < tensors.size() && tensors[slot] ? &*tensors[slot] : nullptr;
}

// Whether both have the same slots, shapes and dtypes.
bool SameTypes(const Operands& a, const Operands& b) {
  for (size_t slot = 0; slot < std::max(a.size(), b.size()); ++slot) {
    const TensorSpec* x = At(a, slot);
    const TensorSpec* y = At(b, slot);
    if (x && y ? x->shape != y->shape || x->dtype != y->dtype : x != y) return false;
  }
  return true;
}

bool AreReplicated(const Operands& tensors) {
  return std::ranges::all_of(tensors, [](const std::optional<TensorSpec>& tensor) {
    return !tensor || tensor->layout.is_replicated();
  });
}

}  // namespace

std::string Describe(const GraphPlan& plan, VersionId version) {
  return absl::StrCat(NameOf(plan.graph, plan.versions[version].tensor), " as ",
                      ToText(plan.tensor(version), plan.spec.mesh));
}

bool SameAttr(const Attr& a, const Attr& b) {
  return a == b || (std::isnan(a.number) && std::isnan(b.number));
}

absl::Status CheckRuling(const Ruling& ruling, const Call& call) {
  const Query& query = ruling.query;
  const Decision& decision = ruling.decision;
  const bool gradient = call.query.direction == Direction::kGrad;
  if (query.op != call.query.op || !std::ranges::equal(query.attrs, call.query.attrs, SameAttr) ||
      (query.direction == Direction::kGrad) != gradient ||
      !SameTypes(query.inputs, call.query.inputs) || !SameTypes(decision.inputs, query.inputs) ||
      !SameTypes(query.output_grads, call.query.output_grads) ||
      !SameTypes(decision.output_grads, query.output_grads) ||
      (!gradient && !SameTypes(decision.outputs, call.results))) {
    return Wrong("its ruling is for another call");
  }
  if (!call.unknown.empty()) {
    const bool replicated = AreReplicated(decision.inputs) && AreReplicated(decision.outputs) &&
                            AreReplicated(decision.output_grads) &&
                            AreReplicated(decision.input_grads);
    return replicated ? absl::OkStatus() : Wrong("an op with no rule must run replicated");
  }
  const absl::StatusOr<Trial> trial = AsItStands(query, decision);
  if (!trial.ok() || !SameTypes(decision.outputs, trial->answer.outputs) ||
      !SameTypes(decision.input_grads, trial->answer.input_grads)) {
    return Wrong("its ruling has other results than the op");
  }
  double listed = 0;
  for (const InnerCollective& collective : ruling.collectives) listed += collective.bytes;
  for (const double declared : {decision.bytes, listed}) {
    if (SameBytes(declared, trial->decision().bytes)) continue;
    return Wrong("it declares ", declared, " bytes, but with these layouts the op moves ",
                 trial->decision().bytes);
  }
  return absl::OkStatus();
}

absl::Status CheckSteps(const Transition& transition, const Mesh& mesh) {
  const Plan& plan = transition.plan;
  const Layout* layout = &transition.from.layout;
  double total = 0;
  for (size_t index = 0; index < plan.steps.size(); ++index) {
    const Step& step = plan.steps[index];
    const double bytes = StepBytes(transition.from, {mesh, *layout}, step, mesh);
    if (!SameBytes(step.bytes, bytes)) {
      return Wrong(StepLabel(plan, index), " declares ", step.bytes, " bytes, but moves ", bytes);
    }
    total += bytes;
    layout = &step.to;
  }
  if (*layout != transition.to) return Wrong("its steps do not end in its layout");
  if (SameBytes(plan.bytes, total)) return absl::OkStatus();
  return Wrong("it declares ", plan.bytes, " bytes, but its steps move ", total);
}

absl::Status CheckBucket(const GraphPlan& plan, const Action& action) {
  const Transition& transition = plan.transitions[action.detail];
  const TensorSpec& vector = transition.from;
  if (vector.rank() != 1 || vector.layout.is_cut() || !transition.to.is_replicated()) {
    return Wrong("a bucket must reduce a whole vector");
  }
  int64_t length = 0;
  for (size_t i = 0; i < action.inputs.size(); ++i) {
    const TensorSpec input = plan.tensor(action.inputs[i]);
    Layout terms = plan.layout(action.outputs[i]);
    AxisParts pending = terms.partial();
    pending.insert(pending.end(), vector.layout.partial().begin(), vector.layout.partial().end());
    const bool same_kind = !terms.is_partial() || terms.reduce() == vector.layout.reduce();
    terms.SetPartial(std::move(pending), vector.layout.reduce());
    if (input.dtype != vector.dtype || !same_kind || input.layout != terms) {
      return Wrong("reducing ", ToText(vector, plan.spec.mesh), " does not turn ",
                   Describe(plan, action.inputs[i]), " into ", Describe(plan, action.outputs[i]));
    }
    length = std::min(length + LargestShard(input.shape, input.layout), kMaxElements + 1);
  }
  if (length == vector.shape[0]) return absl::OkStatus();
  return Wrong("it reduces ", vector.shape[0], " elements, but its inputs have ", length);
}

}  // namespace spmd

#include "spmd/graph/summary.h"

#include <algorithm>
#include <array>

#include "absl/strings/str_cat.h"

#include "spmd/graph/planning/prices.h"
#include "spmd/reshard/traffic.h"
#include "spmd/units.h"

namespace spmd {
namespace {

bool IsNode(const GraphPlan& plan, const Action& action, GraphNode::Kind kind) {
  return action.kind == Action::kNode && plan.graph.nodes[action.node].kind == kind;
}

bool IsOp(const Action& action) { return action.kind == Action::kNode && action.detail != kNone; }

void AddTimes(const GraphPlan& plan, planning::Workloads& workloads, Summary& summary) {
  std::vector<double> op_seconds(plan.rulings.size(), -1);
  std::vector<double> ends(plan.actions.size());
  std::array<double, 2> clocks = {};  // by stream
  std::vector<double> trips = {1};
  for (int32_t index = 0; index < plan.actions.size(); ++index) {
    const Action& action = plan.actions[index];
    double seconds = 0;
    const auto add = [&](CollectiveKind kind, const AxisParts& axes, double bytes, double taken) {
      summary.collectives.push_back({index, kind, axes,
                                     static_cast<int64_t>(std::min(trips.back(), 0x1p62)),
                                     bytes * trips.back(), taken * trips.back()});
      summary.bytes += bytes * trips.back();
      summary.communication_seconds += taken * trips.back();
      seconds += taken;
    };
    if (IsOp(action)) {
      const Ruling& ruling = plan.rulings[action.detail];
      double& own = op_seconds[action.detail];
      if (own < 0)
        own = workloads.Seconds(plan.graph.nodes[action.node].call, ruling.decision,
                                plan.spec.device);
      seconds = own;
      summary.compute_seconds += own * trips.back();
      for (const InnerCollective& inner : ruling.collectives) {
        add(inner.kind, inner.axes, inner.bytes,
            planning::PriceOf(plan.spec.network, inner.axes, inner.bytes).seconds());
      }
    } else if (action.kind != Action::kNode) {
      for (const Step& step : plan.transitions[action.detail].plan.steps) {
        if (!IsLocal(step.kind)) add(CollectiveOf(step.kind), step.axes, step.bytes, step.seconds);
      }
    }
    double& clock = clocks[action.on_communication_stream];
    if (action.waits_for != kNone) clock = std::max(clock, ends[action.waits_for]);
    ends[index] = clock += seconds * trips.back();
    if (IsNode(plan, action, GraphNode::kLoop))
      trips.push_back(trips.back() * plan.graph.nodes[action.node].trips);
    if (IsNode(plan, action, GraphNode::kRepeat)) trips.pop_back();
  }
  summary.seconds = std::max(clocks[0], clocks[1]);
}

// By version, the first and the last action during which it is held. One that a loop reads from
// outside, or carries, lasts as long as the loop.
std::vector<std::pair<int32_t, int32_t>> Lifetimes(const GraphPlan& plan) {
  const auto count = static_cast<int32_t>(plan.actions.size());
  std::vector<std::pair<int32_t, int32_t>> lives(plan.versions.size(), {0, count - 1});
  std::vector<int32_t> loops;
  for (int32_t index = 0; index < count; ++index) {
    const Action& action = plan.actions[index];
    for (VersionId output : action.outputs) {
      if (output != kNone) lives[output] = {index, index};
    }
    const auto read = [&](const Action& reader, int32_t written_by) {
      for (VersionId input : reader.inputs) {
        if (input != kNone && lives[input].first <= written_by)
          lives[input].second = std::max(lives[input].second, index);
      }
    };
    read(action, index);
    if (IsNode(plan, action, GraphNode::kLoop)) loops.push_back(index);
    if (!IsNode(plan, action, GraphNode::kRepeat)) continue;
    for (int32_t inside = loops.back() + 1; inside < index; ++inside)
      read(plan.actions[inside], loops.back());
    loops.pop_back();
  }
  for (TensorId output : plan.graph.outputs) lives[plan.homes[output]].second = count - 1;
  return lives;
}

// By version, whether it lies in the memory of a source: as a view of it, or as its next value.
std::vector<bool> Borrowers(const GraphPlan& plan, planning::Workloads& workloads) {
  std::vector<bool> borrows(plan.versions.size());
  for (const Action& action : plan.actions) {
    if (!IsOp(action) || action.phase != Phase::kForward || action.inputs.size() != 1) continue;
    const TensorId input = plan.versions[action.inputs[0]].tensor;
    const Role role = plan.graph.tensors[input].role;
    const bool kept = (role == Role::kParameter || role == Role::kBuffer) &&
                      plan.homes[input] == action.inputs[0];
    if (!(kept || borrows[action.inputs[0]]) || !workloads[plan.graph.nodes[action.node].call].view)
      continue;
    for (VersionId output : action.outputs) {
      if (output != kNone) borrows[output] = true;
    }
  }
  for (VersionId version = 0; version < borrows.size(); ++version) {
    if (plan.graph.tensors[plan.versions[version].tensor].replaces != kNone)
      borrows[version] = true;
  }
  return borrows;
}

int64_t SaturatingSum(int64_t a, int64_t b) { return std::min(a + b, int64_t{1} << 60); }

void AddMemory(const GraphPlan& plan, planning::Workloads& workloads, Summary& summary) {
  const std::vector<std::pair<int32_t, int32_t>> lives = Lifetimes(plan);
  const std::vector<bool> borrows = Borrowers(plan, workloads);
  absl::flat_hash_map<std::pair<int32_t, int32_t>, int64_t> sizes;
  std::vector<double> changes(plan.actions.size() + 1);
  Memory& peak = summary.peak;
  for (VersionId version = 0; version < plan.versions.size(); ++version) {
    if (borrows[version]) continue;
    const TensorId id = plan.versions[version].tensor;
    const Tensor& tensor = plan.graph.tensors[id];
    const int64_t bytes =
        planning::Remembered(sizes, {tensor.type, plan.versions[version].layout},
                             [&] { return ShardBytes(plan.graph.type(id), plan.layout(version)); });
    const Role role = plan.homes[id] == version ? tensor.role : Role::kActivation;
    if (role == Role::kParameter || role == Role::kBuffer || role == Role::kGradient ||
        role == Role::kState) {
      int64_t& kept = role == Role::kGradient ? peak.gradients
                      : role == Role::kState  ? peak.state
                                              : peak.parameters;
      kept = SaturatingSum(kept, bytes);
    } else {
      changes[lives[version].first] += static_cast<double>(bytes);
      changes[lives[version].second + 1] -= static_cast<double>(bytes);
    }
  }
  const int64_t kept = peak.total();
  double live = 0;
  for (size_t index = 0; index < plan.actions.size(); ++index) {
    live += changes[index];
    const auto bytes = static_cast<int64_t>(std::min(live, 0x1p60));
    peak.activations = std::max(peak.activations, bytes);
    summary.held.push_back(kept + bytes);
  }
}

}  // namespace

Summary Summarize(const GraphPlan& plan) {
  Summary summary;
  planning::Workloads workloads(plan.graph);
  AddTimes(plan, workloads, summary);
  AddMemory(plan, workloads, summary);
  for (const GraphNode& node : plan.graph.nodes) {
    if (node.kind != GraphNode::kCall) continue;
    const std::string& op = plan.graph.calls[node.call].unknown;
    if (!op.empty() && !std::ranges::contains(summary.fallbacks, op))
      summary.fallbacks.push_back(op);
  }
  return summary;
}

std::string ToText(const Memory& memory) {
  const auto text = [](int64_t bytes) { return BytesText(static_cast<double>(bytes)); };
  return absl::StrCat(text(memory.total()), ": ", text(memory.parameters), " of parameters, ",
                      text(memory.gradients), " of gradients, ", text(memory.state),
                      " of optimizer state and ", text(memory.activations), " of activations");
}

}  // namespace spmd

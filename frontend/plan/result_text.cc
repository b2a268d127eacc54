#include "spmd/frontend/plan/result_text.h"

#include <algorithm>
#include <numeric>
#include <set>
#include <utility>

#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"

#include "spmd/frontend/plan/notes.h"
#include "spmd/frontend/text_report.h"
#include "spmd/text.h"

namespace spmd {
namespace {

using Rows = std::vector<std::vector<std::string>>;

// Enough for the usual schemes on a transformer, and few enough for two screens.
constexpr size_t kMostGroups = 24;
constexpr size_t kMostNames = 60;
constexpr size_t kMostMeshes = 8;

std::string Counted(int64_t count, absl::string_view thing) {
  return absl::StrCat(count, " ", thing, count == 1 ? "" : "s");
}

// "a, b and 3 more".
std::string FirstOf(absl::Span<const std::string> names, size_t most) {
  const std::string first = absl::StrJoin(names.subspan(0, most), ", ");
  return names.size() <= most ? first : absl::StrCat(first, " and ", names.size() - most, " more");
}

void AppendTraffic(const GraphPlan& plan, const Summary& summary, std::string& out) {
  Rows rows = {{"over", "forward", "backward", "update", "total"}};
  for (const AxisTraffic& traffic : TrafficOf(plan, summary)) {
    std::vector<std::string>& row = rows.emplace_back(1, ToText(traffic.axes, plan.spec.mesh));
    for (double bytes : traffic.bytes) row.push_back(bytes == 0 ? "-" : BytesText(bytes));
    row.push_back(BytesText(std::reduce(traffic.bytes.begin(), traffic.bytes.end())));
  }
  out += "\nTraffic to the busiest device\n";
  AppendTable(rows, out);
}

// "all_reduce over tp".
std::string KindText(const PlanResult& result, const CollectiveGroup& group) {
  const PlannedCollective& first = result.summary.collectives[group.first];
  return absl::StrCat(Name(first.kind), " over ", ToText(first.axes, result.plan.spec.mesh));
}

void AppendGroup(const PlanResult& result, const CollectiveGroup& group, const std::string& reason,
                 size_t width, std::string& out) {
  const PlanSpec& spec = result.plan.spec;
  absl::StrAppendFormat(&out, "%6d x %-*s %10s  %s\n%9s%s", group.count, static_cast<int>(width),
                        KindText(result, group), BytesText(group.bytes), FirstOf(group.subjects, 1),
                        "", reason);
  std::vector<std::string> patterns;
  patterns.reserve(group.causes.size());
  for (int32_t cause : group.causes) patterns.push_back('"' + spec.shard[cause].pattern + '"');
  absl::StrAppend(&out, patterns.empty() ? "" : "; caused by ", FirstOf(patterns, 2), "\n");
}

void AppendCollectives(const PlanResult& result, std::string& out) {
  const auto& [plan, summary, bound, trials] = result;
  const std::vector<CollectiveNote> notes = NotesOf(plan, summary);
  std::vector<CollectiveGroup> groups = GroupCollectives(plan, summary, notes, /*coarse=*/true);
  std::ranges::stable_sort(groups, std::greater(), &CollectiveGroup::bytes);
  CollectiveGroup rest = {};
  for (; groups.size() > kMostGroups; groups.pop_back()) {
    rest.count += groups.back().count;
    rest.bytes += groups.back().bytes;
  }
  std::ranges::sort(groups, {}, &CollectiveGroup::first);
  size_t width = 0;
  for (const CollectiveGroup& group : groups)
    width = std::max(width, KindText(result, group).size());
  for (Phase phase : kPhases) {
    std::string lines;
    for (const CollectiveGroup& group : groups) {
      if (plan.actions[summary.collectives[group.first].action].phase != phase) continue;
      AppendGroup(result, group, notes[group.first].reason, width, lines);
    }
    if (!lines.empty()) absl::StrAppend(&out, "\nCollectives, ", Name(phase), "\n", lines);
  }
  if (rest.count == 0) return;
  absl::StrAppend(&out, "\nLeft out: ", Counted(rest.count, "smaller collective"), " of ",
                  BytesText(rest.bytes), " together; --report and --json show all\n");
}

void AppendRewrites(const GraphPlan& plan, Rewrite::Kind kind, std::string& out) {
  int64_t count = 0;
  std::set<std::string> seen;
  std::vector<std::string> names;
  for (const Rewrite& rewrite : plan.rewrites) {
    if (rewrite.kind != kind) continue;
    ++count;
    const std::string name = Folded(NameOf(plan.graph, rewrite.tensor));
    if (!name.starts_with('%') && seen.insert(name).second) names.push_back(name);
  }
  if (count == 0) return;
  absl::StrAppend(&out, "Rewrite      ", count, " x ",
                  kind == Rewrite::kReduceScatter ? "all_reduce and slice became reduce_scatter"
                                                  : "bias moved before the collective",
                  names.empty() ? "" : ": ", FirstOf(names, 2), "\n");
}

// torch.export reads a tensor that it was given as two inputs by only one of their names.
void AppendUnreadInputs(const Graph& graph, std::string& out) {
  std::vector<bool> read(graph.tensors.size());
  for (TensorId output : graph.outputs) read[output] = true;
  for (const GraphNode& node : graph.nodes) {
    for (TensorId input : node.inputs) {
      if (input != kNone) read[input] = true;
    }
  }
  std::vector<std::string> names;
  for (size_t i = 0; i < read.size(); ++i) {
    if (!read[i] && graph.tensors[i].role == Role::kInput) names.push_back(graph.tensors[i].name);
  }
  if (names.empty()) return;
  absl::StrAppend(&out, "Unread       no op reads these inputs: ", FirstOf(names, 8),
                  " (an export that is given one tensor twice reads only one)\n");
}

void AppendTotals(const PlanResult& result, std::string& out) {
  const auto& [plan, summary, bound, trials] = result;
  out += '\n';
  AppendRewrites(plan, Rewrite::kReduceScatter, out);
  AppendRewrites(plan, Rewrite::kLinearPromotion, out);
  if (!summary.fallbacks.empty()) {
    absl::StrAppend(&out, "Fallbacks    with no rule, these run replicated: ",
                    FirstOf(summary.fallbacks, 8), "\n");
  }
  AppendUnreadInputs(plan.graph, out);
  int64_t calls = 0;
  for (const PlannedCollective& collective : summary.collectives) calls += collective.trips;
  absl::StrAppend(&out, "Traffic      ", BytesText(summary.bytes), " in ",
                  Counted(calls, "collective"), "\nPeak memory  ", ToText(summary.peak), "\n");
  absl::StrAppend(&out, "Step time    ", SecondsText(summary.seconds),
                  " (an estimate): ", SecondsText(summary.compute_seconds), " of compute, ",
                  SecondsText(summary.communication_seconds), " of communication",
                  plan.spec.overlap ? ", partly at once\n" : "\n");
  if (bound) {
    absl::StrAppend(&out, "Search       no plan among those searched is estimated below ",
                    SecondsText(*bound), "\n");
  }
}

void AppendTrials(const std::vector<MeshTrial>& trials, std::string& out) {
  Rows rows = {{"mesh", "estimated step", "peak memory"}};
  for (const MeshTrial& trial : absl::MakeSpan(trials).subspan(0, kMostMeshes)) {
    rows.push_back({ToText(trial.mesh), SecondsText(trial.seconds), BytesText(trial.peak_bytes)});
  }
  out += "\nMeshes that fit, the fastest first\n";
  AppendTable(rows, out);
}

void AppendNames(const Graph& graph, const std::vector<NameGroup>& groups, std::string& out) {
  constexpr std::pair<Role, const char*> kTitles[] = {
      {Role::kInput, "Inputs"},
      {Role::kParameter, "Parameters"},
      {Role::kBuffer, "Buffers"},
      {Role::kState, "Optimizer state that lies unlike its parameter"},
      {Role::kActivation, "Activations with names"}};
  for (const auto& [role, title] : kTitles) {
    Rows rows;
    for (const auto& [name, text, first, count] : groups) {
      if (graph.tensors[first].role != role) continue;
      rows.push_back({name, text, count == 1 ? "" : absl::StrCat("x ", count)});
    }
    if (rows.empty()) continue;
    if (rows.size() > kMostNames) {
      rows[kMostNames] = {
          absl::StrCat("and ", rows.size() - kMostNames, " more; --json lists all")};
      rows.resize(kMostNames + 1);
    }
    absl::StrAppend(&out, "\n", title, "\n");
    AppendTable(rows, out);
  }
}

// What a search chose, which the spec does not say.
void AppendChoices(const GraphPlan& plan, std::string& out) {
  const auto text = [&](TensorId id) -> std::string {
    const Tensor& tensor = plan.graph.tensors[id];
    if (tensor.role == Role::kInput || tensor.role == Role::kParameter) return HomeText(plan, id);
    const bool is_moment = tensor.role == Role::kState && tensor.primal != kNone;
    if (!is_moment || plan.layout(plan.homes[id]) == plan.layout(plan.homes[tensor.primal]))
      return "";
    return HomeText(plan, id);
  };
  AppendNames(plan.graph, GroupNames(plan.graph, text), out);
}

}  // namespace

void AppendPlanText(const PlanResult& result, std::string& out) {
  const GraphPlan& plan = result.plan;
  const bool trains = std::ranges::contains(plan.graph.nodes, Phase::kBackward, &GraphNode::phase);
  absl::StrAppend(&out, trains ? "A training step of " : "A forward pass of ",
                  Counted(std::ssize(plan.graph.nodes), "op"), " on the mesh ",
                  ToText(plan.spec.mesh), "\n");
  if (!result.trials.empty()) AppendTrials(result.trials, out);
  if (result.lower_bound_seconds) AppendChoices(plan, out);
  if (!result.summary.collectives.empty()) AppendTraffic(plan, result.summary, out);
  AppendCollectives(result, out);
  AppendTotals(result, out);
}

void AppendModelText(const Graph& model, std::string& out) {
  double bytes = 0;
  double elements = 0;
  for (TensorId tensor = 0; tensor < model.tensors.size(); ++tensor) {
    if (model.tensors[tensor].role != Role::kParameter) continue;
    const TensorSpec& type = model.type(tensor);
    elements += static_cast<double>(Elements(type.shape));
    bytes += static_cast<double>(Elements(type.shape) * ItemBytes(type.dtype));
  }
  absl::StrAppendFormat(&out, "A model of %s, whose parameters have %.0f elements (%s)\n",
                        Counted(std::ssize(model.nodes), "op"), elements, BytesText(bytes));
  const auto text = [&](TensorId tensor) { return ToText(model.type(tensor), Mesh()); };
  AppendNames(model, GroupNames(model, text), out);
}

}  // namespace spmd

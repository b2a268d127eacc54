#include "spmd/frontend/plan/page.h"

#include <algorithm>
#include <map>
#include <utility>

#include "absl/strings/str_replace.h"

#include "spmd/frontend/plan/notes.h"
#include "spmd/frontend/plan/result_json.h"
#include "spmd/region.h"
#include "spmd/text.h"

namespace spmd {
namespace {

// The files of page/, as kPageHtml, kPageCss and kPageJs.
#include "page.inc"

// A screen has no more columns.
constexpr size_t kMostPoints = 1000;
// A dimension with more pieces and blocks is described, but not drawn.
constexpr double kMostIntervals = 1 << 13;

void WriteTotals(const PlanResult& result, JsonWriter& json) {
  const GraphPlan& plan = result.plan;
  WriteOverviewMembers(result, json);
  json.Key("ops").Integer(std::ssize(plan.graph.nodes));
  if (plan.spec.memory_limit) json.Key("memory_limit").Integer(*plan.spec.memory_limit);
  json.Key("spec").String(SpecText(plan.spec)).Key("traffic").BeginArray();
  for (const AxisTraffic& traffic : TrafficOf(plan, result.summary)) {
    json.BeginObject().Key("over").String(ToText(traffic.axes, plan.spec.mesh));
    json.Key("bytes").BeginArray();
    for (double bytes : traffic.bytes) json.Number(bytes);
    json.EndArray().EndObject();
  }
  json.EndArray();
}

// Each point is the highest among a run of actions.
void WriteMemory(const GraphPlan& plan, const std::vector<int64_t>& held, JsonWriter& json) {
  const size_t points = std::min(held.size(), kMostPoints);
  json.BeginArray();
  for (size_t point = 0; point < points; ++point) {
    const int64_t* const highest = std::max_element(
        &held[point * held.size() / points], held.data() + (point + 1) * held.size() / points);
    const Action& action = plan.actions[highest - held.data()];
    json.BeginArray().Integer(*highest).String(Name(action.phase));
    json.String(action.node == kNone ? "" : PlaceOf(plan.graph, action.node)).EndArray();
  }
  json.EndArray();
}

// The layouts before and after the collective at `index`, which is one step of a reshard.
void WriteStep(const GraphPlan& plan, const Summary& summary, int32_t index, JsonWriter& json) {
  const int32_t action = summary.collectives[index].action;
  const Transition& transition = plan.transitions[plan.actions[action].detail];
  int32_t next = index;
  while (next > 0 && summary.collectives[next - 1].action == action) --next;
  TensorSpec tensor = transition.from;
  for (const Step& step : transition.plan.steps) {
    const bool is_wanted = !IsLocal(step.kind) && next++ == index;
    if (is_wanted) json.Key("from").String(ToText(tensor, plan.spec.mesh));
    tensor.layout = step.to;
    if (is_wanted) json.Key("to").String(ToText(tensor, plan.spec.mesh));
  }
}

void WriteGroups(const GraphPlan& plan, const Summary& summary, JsonWriter& json) {
  const std::vector<CollectiveNote> notes = NotesOf(plan, summary);
  const Mesh& mesh = plan.spec.mesh;
  json.BeginArray();
  for (const CollectiveGroup& group : GroupCollectives(plan, summary, notes, /*coarse=*/false)) {
    const PlannedCollective& first = summary.collectives[group.first];
    const Action& action = plan.actions[first.action];
    const bool is_bucket = action.kind == Action::kBucket;
    json.BeginObject().Key("phase").String(Name(action.phase));
    json.Key("collective").String(Name(first.kind)).Key("over").String(ToText(first.axes, mesh));
    json.Key("count").Integer(group.count).Key("bytes").Number(group.bytes);
    json.Key("seconds").Number(group.seconds).Key("subjects").Strings(group.subjects);
    json.Key("scope").String(is_bucket ? "" : Folded(notes[group.first].scope));
    json.Key("reason").String(notes[group.first].reason).Key("annotations").BeginArray();
    for (int32_t cause : group.causes) json.String(plan.spec.shard[cause].pattern);
    json.EndArray();
    if (action.kind == Action::kReshard) WriteStep(plan, summary, group.first, json);
    json.EndObject();
  }
  json.EndArray();
}

// The parts that cut it, as their strides and sizes, and the intervals of each piece.
void WriteDimension(int64_t size, Cuts cuts, const Mesh& mesh, JsonWriter& json) {
  const AxisParts parts = PartsOf(cuts);
  json.BeginObject().Key("size").Integer(size).Key("parts").BeginArray();
  for (AxisPart part : parts) json.Integers({mesh.Stride(part), part.size});
  json.EndArray();
  double intervals = 1 + static_cast<double>(std::ranges::count(cuts, Cut::kSegment, &Cut::kind));
  for (const Cut& cut : cuts)
    intervals *= cut.kind == Cut::kSegment ? 1 : static_cast<double>(cut.size);
  if (intervals <= kMostIntervals) {
    json.Key("pieces").BeginArray();
    for (int64_t position : mesh.Group(0, parts)) {
      json.BeginArray();
      for (Interval held : HeldIntervals(size, cuts, mesh, position)) {
        json.Integers({held.begin, held.end});
      }
      json.EndArray();
    }
    json.EndArray();
  }
  json.EndObject();
}

void WriteLayout(const TensorSpec& tensor, const Mesh& mesh, JsonWriter& json) {
  const Layout& layout = tensor.layout;
  json.BeginObject().Key("shard_bytes");
  json.Integer(LargestShard(tensor.shape, layout) * ItemBytes(tensor.dtype));
  if (layout.is_partial()) {
    json.Key("pending").String(
        absl::StrCat(Name(layout.reduce()), " over ", ToText(layout.partial(), mesh)));
  }
  json.Key("dimensions").BeginArray();
  for (int dim = 0; dim < tensor.rank(); ++dim) {
    WriteDimension(tensor.shape[dim], layout.cuts(dim), mesh, json);
  }
  json.EndArray().EndObject();
}

// Each distinct layout is written once.
void WriteTensors(const GraphPlan& plan, JsonWriter& json) {
  const std::vector<NameGroup> groups =
      GroupNames(plan.graph, [&](TensorId tensor) { return HomeText(plan, tensor); });
  std::map<std::string, VersionId> layouts;
  json.Key("tensors").BeginArray();
  for (const auto& [name, text, first, count] : groups) {
    json.BeginObject().Key("name").String(name).Key("count").Integer(count);
    json.Key("role")
        .String(Name(plan.graph.tensors[first].role))
        .Key("layout")
        .String(text)
        .EndObject();
    layouts.emplace(text, plan.homes[first]);
  }
  json.EndArray().Key("layouts").BeginObject();
  for (const auto& [text, version] : layouts) {
    WriteLayout(plan.tensor(version), plan.spec.mesh, json.Key(text));
  }
  json.EndObject();
}

}  // namespace

std::string ReportPage(const PlanResult& result, absl::string_view title,
                       absl::string_view validation) {
  std::string data;
  JsonWriter json(data);
  json.BeginObject().Key("title").String(title).Key("validation").String(validation);
  WriteTotals(result, json);
  WriteMemory(result.plan, result.summary.held, json.Key("memory"));
  WriteGroups(result.plan, result.summary, json.Key("groups"));
  WriteTensors(result.plan, json);
  json.EndObject();
  // With no "<", nothing that a model names can end the element that holds the data.
  absl::StrReplaceAll({{"<", "\\u003c"}}, &data);
  return absl::StrReplaceAll(
      kPageHtml, {{"/*page.css*/", kPageCss}, {"/*page.js*/", kPageJs}, {"/*data*/", data}});
}

}  // namespace spmd

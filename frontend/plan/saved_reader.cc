// The half of saved_plan.h that reads.

#include <algorithm>
#include <utility>

#include "spmd/frontend/plan/notes.h"
#include "spmd/frontend/plan/saved_graph.h"
#include "spmd/frontend/plan/saved_names.h"
#include "spmd/frontend/plan/saved_plan.h"
#include "spmd/frontend/plan/spec_json.h"
#include "spmd/frontend/tensor_json.h"
#include "spmd/text.h"

namespace spmd {
namespace {

// Gives the tensors of `to` the layouts of those of `from`, which has each of them.
void CopyLayouts(const Operands& from, Operands& to) {
  for (size_t slot = 0; slot < std::min(from.size(), to.size()); ++slot) {
    if (from[slot] && to[slot]) to[slot]->layout = from[slot]->layout;
  }
}

class PlanReader {
 public:
  PlanReader(PlanSpec spec, SavedGraph saved)
      : plan_{std::move(saved.graph), std::move(spec)},
        tensors_(std::move(saved.tensors)),
        nodes_(std::move(saved.nodes)) {
    plan_.homes.assign(plan_.graph.tensors.size(), kNone);
    for (int32_t i = 0; i < plan_.spec.shard.size(); ++i)
      patterns_.Add(plan_.spec.shard[i].pattern, i);
  }

  absl::StatusOr<GraphPlan> Read(Json json) && {
    SPMD_RETURN_IF_ERROR(ReadTable(json["rulings"], &PlanReader::ReadRuling, rulings_));
    SPMD_RETURN_IF_ERROR(ReadTable(json["transitions"], &PlanReader::ReadTransition, transitions_));
    for (const char* key : {"given", "homes", "rewrites"})
      SPMD_RETURN_IF_ERROR(json[key].CheckArray());
    for (const Json given : json["given"]) SPMD_RETURN_IF_ERROR(ReadVersion(given).status());
    SPMD_RETURN_IF_ERROR(ReadTable(json["actions"], &PlanReader::ReadAction, actions_));
    for (const Json label : json["homes"]) {
      SPMD_ASSIGN_OR_RETURN(const VersionId home, versions_.Get(label));
      plan_.homes[plan_.versions[home].tensor] = home;
    }
    for (const Json rewrite : json["rewrites"]) SPMD_RETURN_IF_ERROR(ReadRewrite(rewrite));
    return std::move(plan_);
  }

 private:
  absl::Status ReadTable(Json json, absl::Status (PlanReader::*read)(Json), Labels& labels) {
    if (json.type() != Json::kObject) return json.Expected("an object");
    int32_t index = 0;
    for (const Json entry : json) {
      SPMD_RETURN_IF_ERROR((this->*read)(entry));
      labels.Add(entry.key(), index++);
    }
    return absl::OkStatus();
  }

  static absl::StatusOr<std::pair<Json, Json>> ReadPair(Json json, absl::string_view what) {
    if (json.type() != Json::kArray || json.size() != 2) return json.Expected(what);
    Json::Iterator second = json.begin();
    ++second;
    return std::pair(*json.begin(), *second);
  }

  // The layout of a tensor that must have the shape and dtype of `type`.
  absl::StatusOr<Layout> ReadLayoutOf(Json json, const TensorSpec& type) const {
    SPMD_ASSIGN_OR_RETURN(TensorSpec tensor, ReadTensor(json, plan_.spec.mesh));
    if (tensor.shape == type.shape && tensor.dtype == type.dtype) return std::move(tensor.layout);
    return json.Expected("a layout of " + ToText({type.shape, type.dtype}, Mesh()));
  }

  // Gives `tensors` the layouts of `json`.
  absl::Status ReadLayouts(Json json, Operands& tensors) const {
    if (!json.is_null()) SPMD_RETURN_IF_ERROR(json.CheckArray());
    if (json.size() != tensors.size()) {
      return json.Error("has ", json.size(), " entries, but the op has ", tensors.size());
    }
    std::optional<TensorSpec>* next = tensors.data();
    for (const Json entry : json) {
      if (std::optional<TensorSpec>& tensor = *next++; tensor) {
        SPMD_ASSIGN_OR_RETURN(tensor->layout, ReadLayoutOf(entry, *tensor));
      } else if (!entry.is_null()) {
        return entry.Error("the op has no tensor here");
      }
    }
    return absl::OkStatus();
  }

  absl::Status ReadRuling(Json json) {
    SPMD_RETURN_IF_ERROR(json.CheckObject(
        {"op", "node", "from_outputs", "inputs", "outputs", "output_grads", "input_grads"}));
    SPMD_ASSIGN_OR_RETURN(const int32_t index, nodes_.Get(json["node"]));
    SPMD_RETURN_IF_ERROR(CheckOp(json["op"], plan_.graph, index));
    const GraphNode& node = plan_.graph.nodes[index];
    if (node.kind > GraphNode::kGradient) return json["node"].Expected("a call or a gradient");
    Ruling& ruling = plan_.rulings.emplace_back(Ruling{plan_.graph.calls[node.call].query});
    Query& query = ruling.query;
    Decision saved;
    SPMD_RETURN_IF_ERROR(json.Place(Infer(query, saved)));
    SPMD_RETURN_IF_ERROR(ReadLayouts(json["inputs"], saved.inputs));
    SPMD_RETURN_IF_ERROR(ReadLayouts(json["outputs"], saved.outputs));
    SPMD_RETURN_IF_ERROR(ReadLayouts(json["output_grads"], saved.output_grads));
    SPMD_RETURN_IF_ERROR(ReadLayouts(json["input_grads"], saved.input_grads));
    CopyLayouts(saved.inputs, query.inputs);
    CopyLayouts(saved.output_grads, query.output_grads);
    SPMD_ASSIGN_OR_RETURN(const bool from_outputs, ReadFlag(json["from_outputs"]));
    if (from_outputs && node.kind == GraphNode::kCall) {
      query.direction = Direction::kBackward;
      query.outputs = saved.outputs;
    }
    const auto sides = [](const Decision& d) {
      return std::tie(d.inputs, d.outputs, d.output_grads, d.input_grads);
    };
    if (!Infer(query, ruling.decision).ok() || sides(ruling.decision) != sides(saved)) {
      ruling.decision = {saved.inputs, saved.outputs, saved.output_grads, saved.input_grads};
    } else if (ruling.decision.cooperative) {
      ruling.collectives = InnerCollectives(query, ruling.decision);
    }
    return absl::OkStatus();
  }

  absl::StatusOr<Step> ReadStep(Json json, const TensorSpec& type) const {
    SPMD_RETURN_IF_ERROR(json.CheckObject({"collective", "axes", "to", "bytes", "seconds"}));
    Step step;
    SPMD_ASSIGN_OR_RETURN(step.kind, ReadEnum(json["collective"], StepKind::kScale,
                                              [](StepKind kind) { return Name(kind); }));
    SPMD_RETURN_IF_ERROR(json["axes"].CheckArray());
    for (const Json axis : json["axes"]) {
      SPMD_ASSIGN_OR_RETURN(const AxisPart part, ReadAxisPart(axis, plan_.spec.mesh));
      if (Overlaps(step.axes, part)) return axis.Error("overlaps an earlier axis of the step");
      step.axes.push_back(part);
    }
    SPMD_ASSIGN_OR_RETURN(step.to, ReadLayoutOf(json["to"], type));
    SPMD_ASSIGN_OR_RETURN(step.bytes, json["bytes"].Number());
    SPMD_ASSIGN_OR_RETURN(step.seconds, json["seconds"].Number());
    return step;
  }

  absl::Status ReadTransition(Json json) {
    SPMD_RETURN_IF_ERROR(json.CheckObject({"from", "to", "peak_bytes", "steps"}));
    auto& [from, to, plan] = plan_.transitions.emplace_back();
    SPMD_ASSIGN_OR_RETURN(from, ReadTensor(json["from"], plan_.spec.mesh));
    if (Elements(from.shape) == kUnknown) return json["from"].Error("must have every size");
    SPMD_ASSIGN_OR_RETURN(to, ReadLayoutOf(json["to"], from));
    SPMD_ASSIGN_OR_RETURN(plan.peak_bytes, json["peak_bytes"].Integer());
    SPMD_RETURN_IF_ERROR(json["steps"].CheckArray());
    for (const Json step : json["steps"]) {
      SPMD_ASSIGN_OR_RETURN(plan.steps.emplace_back(), ReadStep(step, from));
      plan.bytes += plan.steps.back().bytes;
      plan.seconds += plan.steps.back().seconds;
    }
    return absl::OkStatus();
  }

  // A tensor's first version is its home, unless "homes" lists another.
  absl::StatusOr<VersionId> ReadVersion(Json json) {
    SPMD_ASSIGN_OR_RETURN(const auto pair,
                          ReadPair(json, R"(a pair such as ["h:0", "f32[8@dp]"])"));
    SPMD_ASSIGN_OR_RETURN(const absl::string_view label, pair.first.String());
    const TensorId tensor = tensors_.Find(label.substr(0, label.rfind(':')));
    if (tensor == kNone) return pair.first.Expected("a tensor's label, a colon and a number");
    const auto version = static_cast<VersionId>(plan_.versions.size());
    if (!versions_.Add(label, version)) return pair.first.Error(label, " is written twice");
    SPMD_ASSIGN_OR_RETURN(const Layout layout, ReadLayoutOf(pair.second, plan_.graph.type(tensor)));
    const auto [entry, added] = layouts_.try_emplace(layout, plan_.layouts.size());
    if (added) plan_.layouts.push_back(layout);
    plan_.versions.push_back({tensor, entry->second});
    if (plan_.homes[tensor] == kNone) plan_.homes[tensor] = version;
    return version;
  }

  absl::Status ReadWork(Json json, Action& action) const {
    if (action.kind != Action::kNode) {
      SPMD_ASSIGN_OR_RETURN(action.node, nodes_.GetIfGiven(json["node"]));
      SPMD_ASSIGN_OR_RETURN(action.detail, transitions_.Get(json["transition"]));
      return absl::OkStatus();
    }
    SPMD_ASSIGN_OR_RETURN(action.node, nodes_.Get(json["node"]));
    if (plan_.graph.nodes[action.node].kind <= GraphNode::kGradient) {
      SPMD_ASSIGN_OR_RETURN(action.detail, rulings_.Get(json["ruling"]));
    }
    return CheckOp(json["op"], plan_.graph, action.node);
  }

  absl::Status ReadAction(Json json) {
    SPMD_RETURN_IF_ERROR(
        json.CheckObject({"do", "op", "in", "out", "node", "ruling", "transition", "phase",
                          "purpose", "stream", "waits_for", "annotations"}));
    Action& action = plan_.actions.emplace_back();
    SPMD_ASSIGN_OR_RETURN(
        action.kind, ReadEnum(json["do"], Action::kBucket, [](int i) { return kActionKinds[i]; }));
    SPMD_RETURN_IF_ERROR(ReadWork(json, action));
    SPMD_ASSIGN_OR_RETURN(action.phase, ReadNamed(json["phase"], Phase::kUpdate, action.phase));
    SPMD_ASSIGN_OR_RETURN(action.purpose,
                          ReadNamed(json["purpose"], Purpose::kOutput, action.purpose));
    if (!json["stream"].is_null()) {
      SPMD_ASSIGN_OR_RETURN(action.on_communication_stream,
                            ReadEnum(json["stream"], true, [](int i) { return kStreams[i]; }));
    }
    SPMD_ASSIGN_OR_RETURN(action.waits_for, actions_.GetIfGiven(json["waits_for"]));
    for (const Json pattern : json["annotations"]) {
      SPMD_ASSIGN_OR_RETURN(action.causes.emplace_back(), patterns_.Get(pattern));
    }
    SPMD_ASSIGN_OR_RETURN(action.inputs, versions_.GetAll(json["in"]));
    SPMD_RETURN_IF_ERROR(json["out"].CheckArray());
    for (const Json output : json["out"]) {
      SPMD_ASSIGN_OR_RETURN(action.outputs.emplace_back(),
                            output.is_null() ? kNone : ReadVersion(output));
    }
    return absl::OkStatus();
  }

  absl::Status ReadRewrite(Json json) {
    SPMD_ASSIGN_OR_RETURN(const auto pair, ReadPair(json, "a rewrite's name and a tensor"));
    Rewrite& rewrite = plan_.rewrites.emplace_back();
    SPMD_ASSIGN_OR_RETURN(rewrite.kind, ReadEnum(pair.first, Rewrite::kLinearPromotion,
                                                 [](Rewrite::Kind kind) { return Name(kind); }));
    SPMD_ASSIGN_OR_RETURN(rewrite.tensor, tensors_.Get(pair.second));
    return absl::OkStatus();
  }

  GraphPlan plan_;
  Labels tensors_;
  Labels nodes_;
  Labels patterns_{"pattern of the spec"};
  Labels rulings_{"ruling"};
  Labels transitions_{"transition"};
  Labels versions_{"version of a tensor"};
  Labels actions_{"action"};
  absl::flat_hash_map<Layout, int32_t> layouts_;
};

}  // namespace

absl::StatusOr<GraphPlan> ReadSavedPlan(Json json, const Registry& registry) {
  SPMD_RETURN_IF_ERROR(CheckVersion(json, "spmd_plan", kSavedPlanVersion, "a saved plan"));
  SPMD_RETURN_IF_ERROR(
      json.CheckObject({"spmd_plan", "spec", "tensors", "nodes", "outputs", "rewrites", "rulings",
                        "transitions", "given", "actions", "homes"}));
  SPMD_ASSIGN_OR_RETURN(SpecFile file, ReadSpec(json["spec"]));
  if (file.cluster.devices) return json["spec"]["mesh"].Expected("the plan's mesh");
  SPMD_ASSIGN_OR_RETURN(SavedGraph graph, ReadSavedGraph(json, registry));
  return PlanReader(std::move(file.spec), std::move(graph)).Read(json);
}

}  // namespace spmd

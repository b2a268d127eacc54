#include "spmd/frontend/plan/result_json.h"

#include <utility>

#include "spmd/frontend/plan/notes.h"
#include "spmd/frontend/tensor_json.h"
#include "spmd/text.h"

namespace spmd {
namespace {

void WriteTensors(const GraphPlan& plan, JsonWriter& json) {
  json.BeginObject();
  ForEachName(plan.graph, [&](const std::string& name, TensorId tensor) {
    if (plan.homes[tensor] == kNone) return;
    WriteTensor(plan.tensor(plan.homes[tensor]), plan.spec.mesh, json.Key(name));
  });
  json.EndObject();
}

void WriteCollectives(const GraphPlan& plan, const Summary& summary, JsonWriter& json) {
  const std::vector<CollectiveNote> notes = NotesOf(plan, summary);
  json.BeginArray();
  for (size_t i = 0; i < notes.size(); ++i) {
    const PlannedCollective& collective = summary.collectives[i];
    const Action& action = plan.actions[collective.action];
    json.BeginObject().Key("collective").String(Name(collective.kind));
    WriteAxisParts(collective.axes, plan.spec.mesh, json.Key("axes"));
    json.Key("bytes").Number(collective.bytes).Key("seconds").Number(collective.seconds);
    if (collective.trips != 1) json.Key("trips").Integer(collective.trips);
    json.Key("phase").String(Name(action.phase)).Key("purpose").String(Name(action.purpose));
    json.Key("op").String(notes[i].op).Key("scope").String(notes[i].scope);
    json.Key("tensor").String(notes[i].tensor).Key("reason").String(notes[i].reason);
    if (action.kind == Action::kBucket) {
      json.Key("bucket").BeginArray();
      for (VersionId version : action.outputs) {
        json.String(NameOf(plan.graph, plan.versions[version].tensor));
      }
      json.EndArray();
    }
    json.Key("annotations").BeginArray();
    for (int32_t cause : action.causes) json.String(plan.spec.shard[cause].pattern);
    json.EndArray().EndObject();
  }
  json.EndArray();
}

void WriteCosts(const Summary& summary, JsonWriter& json) {
  const Memory& peak = summary.peak;
  json.Key("bytes").Number(summary.bytes).Key("peak_bytes").Integer(peak.total());
  json.Key("peak").BeginObject().Key("parameters").Integer(peak.parameters);
  json.Key("gradients").Integer(peak.gradients).Key("state").Integer(peak.state);
  json.Key("activations").Integer(peak.activations).EndObject();
  json.Key("seconds")
      .Number(summary.seconds)
      .Key("compute_seconds")
      .Number(summary.compute_seconds);
  json.Key("communication_seconds").Number(summary.communication_seconds);
}

void WriteTrials(const std::vector<MeshTrial>& trials, JsonWriter& json) {
  json.BeginArray();
  for (const MeshTrial& trial : trials) {
    WriteMesh(trial.mesh, json.BeginObject().Key("mesh"));
    json.Key("seconds").Number(trial.seconds).Key("peak_bytes").Integer(trial.peak_bytes);
    json.EndObject();
  }
  json.EndArray();
}

}  // namespace

void WriteOverviewMembers(const PlanResult& result, JsonWriter& json) {
  const GraphPlan& plan = result.plan;
  WriteMesh(plan.spec.mesh, json.Key("mesh"));
  WriteCosts(result.summary, json);
  if (const auto bound = result.lower_bound_seconds) json.Key("lower_bound_seconds").Number(*bound);
  if (!result.trials.empty()) WriteTrials(result.trials, json.Key("meshes"));
  json.Key("fallbacks").Strings(result.summary.fallbacks).Key("rewrites").BeginArray();
  for (const Rewrite& rewrite : plan.rewrites) {
    json.BeginObject().Key("rewrite").String(Name(rewrite.kind));
    json.Key("tensor").String(NameOf(plan.graph, rewrite.tensor)).EndObject();
  }
  json.EndArray();
}

void WritePlanMembers(const PlanResult& result, JsonWriter& json) {
  WriteOverviewMembers(result, json);
  WriteCollectives(result.plan, result.summary, json.Key("collectives"));
  WriteTensors(result.plan, json.Key("tensors"));
}

void WriteModel(const Graph& model, JsonWriter& json) {
  json.BeginObject();
  for (Role role : {Role::kInput, Role::kParameter, Role::kBuffer, Role::kActivation}) {
    json.Key(absl::StrCat(Name(role), "s")).BeginObject();
    ForEachName(model, [&](const std::string& name, TensorId tensor) {
      if (model.tensors[tensor].role != role) return;
      WriteTypeMembers(model.type(tensor), json.Key(name).BeginObject());
      json.EndObject();
    });
    json.EndObject();
  }
  json.Key("outputs").BeginArray();
  for (TensorId output : model.outputs) json.String(NameOf(model, output));
  json.EndArray().EndObject();
}

}  // namespace spmd

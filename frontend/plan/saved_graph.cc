#include "spmd/frontend/plan/saved_graph.h"

#include <algorithm>
#include <utility>

#include "spmd/frontend/op_request.h"
#include "spmd/frontend/plan/notes.h"
#include "spmd/frontend/plan/saved_names.h"
#include "spmd/frontend/plan/statement.h"
#include "spmd/frontend/plan/values_json.h"
#include "spmd/graph/builder.h"
#include "spmd/text.h"

namespace spmd {
namespace {

absl::StatusOr<TensorSpec> TypeOf(Json tensor) {
  SPMD_ASSIGN_OR_RETURN(const absl::string_view text, tensor["type"].String());
  return tensor["type"].Place(ParseType(text, {}));
}

absl::StatusOr<Role> RoleOf(Json tensor) {
  return ReadNamed(tensor["role"], Role::kFoundInf, Role::kActivation);
}

absl::StatusOr<WrittenCollective> ReadWritten(Json json) {
  WrittenCollective written;
  SPMD_ASSIGN_OR_RETURN(written.kind, ReadEnum(json["collective"], WrittenCollective::kOwnSlice,
                                               [](int kind) { return kWrittenKinds[kind]; }));
  SPMD_ASSIGN_OR_RETURN(written.reduce, ReadNamed(json["reduce"], Reduce::kAll, Reduce::kSum));
  SPMD_ASSIGN_OR_RETURN(const int64_t dim, json["dim"].Integer());
  written.dim = static_cast<int>(std::clamp<int64_t>(dim, -kMaxRank - 1, kMaxRank));
  SPMD_ASSIGN_OR_RETURN(const absl::string_view op, json["op"].String());
  written.op = std::string(op);
  SPMD_RETURN_IF_ERROR(json["axes"].CheckArray());
  for (const Json axis : json["axes"]) {
    SPMD_ASSIGN_OR_RETURN(const absl::string_view name, axis.String());
    written.axes.emplace_back(name);
  }
  return written;
}

absl::StatusOr<TensorIds> NoOutputs(const absl::Status& status) {
  if (status.ok()) return TensorIds();
  return status;
}

class SavedGraphReader {
 public:
  explicit SavedGraphReader(const Registry& registry) : builder_(registry) {}

  absl::StatusOr<SavedGraph> Read(Json json) && {
    for (const char* key : {"tensors", "nodes"}) {
      if (json[key].type() != Json::kObject) return json[key].Expected("an object");
    }
    for (const Json tensor : json["tensors"]) SPMD_RETURN_IF_ERROR(Declare(tensor));
    for (const Json node : json["nodes"]) SPMD_RETURN_IF_ERROR(ReadNode(node));
    for (const Json tensor : json["tensors"]) SPMD_RETURN_IF_ERROR(Describe(tensor));
    SPMD_ASSIGN_OR_RETURN(const TensorIds outputs, saved_.tensors.GetAll(json["outputs"]));
    // Finish only checks here: the nodes that it would drop may have actions.
    saved_.graph = builder_.graph();
    saved_.graph.outputs.assign(outputs.begin(), outputs.end());
    SPMD_RETURN_IF_ERROR(std::move(builder_).Finish(saved_.graph.outputs).status());
    return std::move(saved_);
  }

 private:
  absl::Status Declare(Json json) {
    SPMD_RETURN_IF_ERROR(
        json.CheckObject({"type", "role", "primal", "replaces", "aliases", "values", "range"}));
    SPMD_ASSIGN_OR_RETURN(const Role role, RoleOf(json));
    if (!IsSource(role)) {
      computed_.emplace(json.key(), json);
      return absl::OkStatus();
    }
    SPMD_ASSIGN_OR_RETURN(const TensorSpec type, TypeOf(json));
    SPMD_ASSIGN_OR_RETURN(Contents contents, ReadContents(json, type, {}));
    SPMD_ASSIGN_OR_RETURN(const TensorId tensor,
                          json.Place(builder_.AddSource(std::string(json.key()), role, type.shape,
                                                        type.dtype, std::move(contents))));
    saved_.tensors.Add(json.key(), tensor);
    return absl::OkStatus();
  }

  absl::Status Describe(Json json) {
    const TensorId id = saved_.tensors.Find(json.key());
    if (id == kNone) return json.Error("is neither given nor the output of a node");
    if (!json.key().empty() && json.key()[0] != '%') {
      SPMD_RETURN_IF_ERROR(json.Place(builder_.Name(id, std::string(json.key()))));
    }
    for (const Json alias : json["aliases"]) {
      SPMD_ASSIGN_OR_RETURN(const absl::string_view name, alias.String());
      SPMD_RETURN_IF_ERROR(alias.Place(builder_.Name(id, std::string(name))));
    }
    Tensor& tensor = builder_.Edit(id);
    SPMD_ASSIGN_OR_RETURN(tensor.role, RoleOf(json));
    SPMD_ASSIGN_OR_RETURN(tensor.primal, Earlier(json["primal"], id));
    SPMD_ASSIGN_OR_RETURN(tensor.replaces, Earlier(json["replaces"], id));
    return absl::OkStatus();
  }

  // The tensor that `json` names, if any, which must come before `tensor` and have its shape.
  absl::StatusOr<TensorId> Earlier(Json json, TensorId tensor) const {
    SPMD_ASSIGN_OR_RETURN(const TensorId other, saved_.tensors.GetIfGiven(json));
    const Graph& graph = builder_.graph();
    if (other == kNone || (other < tensor && graph.type(other).shape == graph.type(tensor).shape)) {
      return other;
    }
    return json.Expected("an earlier tensor of the same shape");
  }

  absl::StatusOr<TensorSpec> DeclaredType(Json label) const {
    SPMD_ASSIGN_OR_RETURN(const absl::string_view name, label.String());
    const auto declared = computed_.find(name);
    if (declared == computed_.end()) return label.Expected("a computed tensor among \"tensors\"");
    return TypeOf(declared->second);
  }

  absl::StatusOr<TensorIds> AddCall(Json json, TensorIds inputs) {
    SPMD_ASSIGN_OR_RETURN(const absl::string_view name, json["op"].String());
    SPMD_ASSIGN_OR_RETURN(const bool unknown, ReadFlag(json["no_rule"]));
    if (!unknown) {
      SPMD_ASSIGN_OR_RETURN(const Op* const op, json["op"].Place(builder_.registry().Find(name)));
      SPMD_ASSIGN_OR_RETURN(Attrs attrs, ReadAttrs(json["attrs"], *op));
      return json.Place(builder_.Add(*op, std::move(inputs), std::move(attrs)));
    }
    Operands outputs;
    for (const Json label : json["out"]) {
      outputs.emplace_back();
      if (label.is_null()) continue;
      SPMD_ASSIGN_OR_RETURN(outputs.back(), DeclaredType(label));
    }
    return json.Place(
        builder_.AddUnknown(std::string(name), std::move(inputs), std::move(outputs)));
  }

  absl::StatusOr<TensorIds> Add(GraphNode::Kind kind, Json json, TensorIds inputs) {
    const bool takes_one =
        kind == GraphNode::kCollective || kind == GraphNode::kWhile || kind == GraphNode::kIf;
    if (takes_one && inputs.size() != 1) return json["in"].Error("must have one tensor");
    switch (kind) {
      case GraphNode::kCall:
        return AddCall(json, std::move(inputs));
      case GraphNode::kGradient: {
        SPMD_ASSIGN_OR_RETURN(const int32_t forward, saved_.nodes.Get(json["of"]));
        absl::InlinedVector<bool, 4> wanted;
        for (const Json label : json["out"]) wanted.push_back(!label.is_null());
        return json.Place(builder_.AddGradient(forward, inputs, wanted));
      }
      case GraphNode::kCollective: {
        SPMD_ASSIGN_OR_RETURN(WrittenCollective written, ReadWritten(json));
        SPMD_ASSIGN_OR_RETURN(const TensorId output,
                              json.Place(builder_.AddCollective(std::move(written), inputs[0])));
        return TensorIds{output};
      }
      case GraphNode::kLoop: {
        SPMD_ASSIGN_OR_RETURN(const int64_t trips, json["trips"].Integer());
        return json.Place(
            builder_.BeginLoop(std::move(inputs), std::clamp<int64_t>(trips, 0, INT32_MAX)));
      }
      case GraphNode::kWhile:
        return NoOutputs(json.Place(builder_.While(inputs[0])));
      case GraphNode::kRepeat:
        return NoOutputs(json.Place(builder_.EndLoop(std::move(inputs))));
      case GraphNode::kIf:
        return NoOutputs(json.Place(builder_.If(inputs[0])));
      case GraphNode::kElse:
        return NoOutputs(json.Place(builder_.Else(std::move(inputs))));
      case GraphNode::kEndIf:
        break;
    }
    return json.Place(builder_.EndIf(std::move(inputs)));
  }

  absl::Status LabelOutputs(Json json, const TensorIds& outputs) {
    if (json.size() != outputs.size()) {
      return json.Error("has ", json.size(), " entries, but the node gives ", outputs.size());
    }
    const TensorId* next = outputs.data();
    for (const Json label : json) {
      const TensorId output = *next++;
      if (label.is_null() != (output == kNone)) {
        return label.Error("the node gives ", output == kNone ? "no" : "a", " tensor here");
      }
      if (output == kNone) continue;
      SPMD_ASSIGN_OR_RETURN(const TensorSpec declared, DeclaredType(label));
      if (const TensorSpec& type = builder_.graph().type(output); type != declared) {
        return label.Error("is ", ToText(type, Mesh()), ", but \"tensors\" has it as ",
                           ToText(declared, Mesh()));
      }
      if (!saved_.tensors.Add(*label.String(), output)) return label.Error("is computed twice");
    }
    return absl::OkStatus();
  }

  absl::Status ReadNode(Json json) {
    SPMD_RETURN_IF_ERROR(
        json.CheckObject({"kind", "op", "of", "in", "out", "attrs", "no_rule", "collective", "axes",
                          "reduce", "dim", "trips", "phase", "scope", "stops_gradient"}));
    GraphNode::Kind kind = GraphNode::kCall;
    if (!json["kind"].is_null()) {
      SPMD_ASSIGN_OR_RETURN(
          kind, ReadEnum(json["kind"], GraphNode::kEndIf, [](int i) { return kNodeKinds[i]; }));
    }
    SPMD_ASSIGN_OR_RETURN(const Phase phase,
                          ReadNamed(json["phase"], Phase::kUpdate, Phase::kForward));
    SPMD_ASSIGN_OR_RETURN(const absl::string_view scope,
                          json["scope"].is_null() ? absl::string_view() : json["scope"].String());
    SPMD_ASSIGN_OR_RETURN(const bool stops, ReadFlag(json["stops_gradient"]));
    builder_.SetPhase(phase);
    builder_.SetScope(scope);
    builder_.StopGradients(stops);
    SPMD_ASSIGN_OR_RETURN(TensorIds inputs, saved_.tensors.GetAll(json["in"]));
    SPMD_RETURN_IF_ERROR(json["out"].CheckArray());
    const auto index = static_cast<int32_t>(builder_.graph().nodes.size());
    SPMD_ASSIGN_OR_RETURN(const TensorIds outputs, Add(kind, json, std::move(inputs)));
    saved_.nodes.Add(json.key(), index);
    if (kind == GraphNode::kGradient)
      SPMD_RETURN_IF_ERROR(CheckOp(json["op"], builder_.graph(), index));
    return LabelOutputs(json["out"], outputs);
  }

  GraphBuilder builder_;
  SavedGraph saved_;
  absl::flat_hash_map<absl::string_view, Json> computed_;  // their entries in "tensors"
};

}  // namespace

int32_t Labels::Find(absl::string_view label) const {
  const auto found = indices_.find(label);
  return found == indices_.end() ? kNone : found->second;
}

absl::StatusOr<int32_t> Labels::Get(Json label) const {
  SPMD_ASSIGN_OR_RETURN(const absl::string_view text, label.String());
  if (const int32_t index = Find(text); index != kNone) return index;
  return label.Expected(
      absl::StrCat("the label of an earlier ", what_, " (a plan's keys must keep their order)"));
}

absl::StatusOr<int32_t> Labels::GetIfGiven(Json label) const {
  return label.is_null() ? kNone : Get(label);
}

absl::StatusOr<TensorIds> Labels::GetAll(Json labels) const {
  SPMD_RETURN_IF_ERROR(labels.CheckArray());
  TensorIds indices;
  for (const Json label : labels) {
    SPMD_ASSIGN_OR_RETURN(indices.emplace_back(), GetIfGiven(label));
  }
  return indices;
}

absl::StatusOr<bool> ReadFlag(Json json) { return json.is_null() ? false : json.Bool(); }

absl::Status CheckOp(Json op, const Graph& graph, int32_t node) {
  if (op.is_null()) return absl::OkStatus();
  const std::string name = NameOf(graph, graph.nodes[node]);
  if (op.String().value_or("") == name) return absl::OkStatus();
  return op.Expected(absl::StrCat("\"", name, "\", which is the op of its node"));
}

absl::StatusOr<SavedGraph> ReadSavedGraph(Json json, const Registry& registry) {
  return SavedGraphReader(registry).Read(json);
}

}  // namespace spmd

// The half of saved_plan.h that writes.

#include <utility>

#include "absl/container/flat_hash_map.h"

#include "spmd/frontend/op_json.h"
#include "spmd/frontend/plan/notes.h"
#include "spmd/frontend/plan/saved_names.h"
#include "spmd/frontend/plan/saved_plan.h"
#include "spmd/frontend/plan/spec_json.h"
#include "spmd/frontend/plan/values_json.h"
#include "spmd/frontend/tensor_json.h"
#include "spmd/text.h"

namespace spmd {
namespace {

// Any values will do for weights, so only those that a person could have typed are kept.
bool KeepsValues(Role role, const TensorSpec& type) {
  const int64_t most = role == Role::kParameter ? 64 : IsFloat(type.dtype) ? 1 << 16 : 1 << 22;
  return Elements(type.shape) <= most;
}

class PlanWriter {
 public:
  PlanWriter(const GraphPlan& plan, std::string& out)
      : plan_(plan), graph_(plan.graph), mesh_(plan.spec.mesh), json_(out) {
    Label();
  }

  absl::Status Write() {
    json_.BeginObject().Line(1).Key("spmd_plan").Integer(kSavedPlanVersion);
    WriteSpec(plan_.spec, {}, 1, json_.Line(1).Key("spec"));
    SPMD_RETURN_IF_ERROR(WriteTensors());
    WriteTable("nodes", "n", graph_.nodes.size(), &PlanWriter::WriteNode);
    WriteList(graph_.outputs, tensors_, json_.Line(1).Key("outputs"));
    json_.Line(1).Key("rewrites").BeginArray();
    for (const auto& [kind, tensor] : plan_.rewrites) {
      if (!tensors_[tensor].empty()) json_.Line(2).Strings({Name(kind), tensors_[tensor]});
    }
    json_.EndArray();
    WriteTable("rulings", "r", plan_.rulings.size(), &PlanWriter::WriteRuling,
               [&](int32_t ruling) { return users_[ruling] != kNone; });
    WriteTable("transitions", "t", plan_.transitions.size(), &PlanWriter::WriteTransition);
    json_.Line(1).Key("given").BeginArray();
    for (TensorId tensor : order_) {
      if (!IsSource(graph_.tensors[tensor].role) || plan_.homes[tensor] == kNone) continue;
      json_.Line(2);
      WriteVersion(plan_.homes[tensor]);
    }
    json_.LastLine(1).EndArray();
    WriteTable("actions", "a", plan_.actions.size(), &PlanWriter::WriteAction);
    json_.Line(1).Key("homes").BeginArray();
    for (VersionId home : plan_.homes) {
      if (home != kNone && !versions_[home].ends_with(":0")) json_.Line(2).String(versions_[home]);
    }
    json_.LastLine(1).EndArray().LastLine(0).EndObject();
    return absl::OkStatus();
  }

 private:
  // A tensor with no name goes by the id that reading the file gives it, so messages agree.
  void Label() {
    for (TensorId tensor = 0; tensor < graph_.tensors.size(); ++tensor) {
      if (IsSource(graph_.tensors[tensor].role)) order_.push_back(tensor);
    }
    for (const GraphNode& node : graph_.nodes) {
      std::ranges::remove_copy(node.outputs, std::back_inserter(order_), kNone);
    }
    tensors_.resize(graph_.tensors.size());
    for (size_t id = 0; id < order_.size(); ++id) {
      const std::string& name = graph_.tensors[order_[id]].name;
      tensors_[order_[id]] = name.empty() ? absl::StrCat("%", id) : name;
    }
    std::vector<int32_t> counts(graph_.tensors.size());
    for (const Version& version : plan_.versions) {
      versions_.push_back(absl::StrCat(tensors_[version.tensor], ":", counts[version.tensor]++));
    }
    users_.assign(plan_.rulings.size(), kNone);
    for (const Action& action : plan_.actions) {
      if (action.kind == Action::kNode && action.detail != kNone &&
          users_[action.detail] == kNone) {
        users_[action.detail] = action.node;
      }
    }
  }

  static void WriteList(absl::Span<const int32_t> ids, const std::vector<std::string>& labels,
                        JsonWriter& json) {
    json.BeginArray();
    for (int32_t id : ids) id == kNone ? json.Null() : json.String(labels[id]);
    json.EndArray();
  }

  void WriteReference(absl::string_view key, absl::string_view prefix, int32_t index) {
    if (index != kNone) json_.Key(key).String(absl::StrCat(prefix, index));
  }

  // `write` gives the members of an entry; there is none for an index that `is_used` refuses.
  void WriteTable(
      absl::string_view key, absl::string_view prefix, size_t count,
      void (PlanWriter::*write)(int32_t),
      absl::FunctionRef<bool(int32_t)> is_used = [](int32_t) { return true; }) {
    json_.Line(1).Key(key).BeginObject();
    for (int32_t index = 0; index < count; ++index) {
      if (!is_used(index)) continue;
      json_.Line(2).Key(absl::StrCat(prefix, index)).BeginObject();
      (this->*write)(index);
      json_.EndObject();
    }
    json_.LastLine(1).EndObject();
  }

  absl::Status WriteContents(TensorId tensor, const Contents& contents) {
    if (contents.read && KeepsValues(graph_.tensors[tensor].role, graph_.type(tensor))) {
      SPMD_ASSIGN_OR_RETURN(const Literal values, contents.read());
      WriteLiteral(values, json_.Key("values"));
    } else if (const auto& range = contents.range) {
      json_.Key("range").BeginArray().Number(range->first).Number(range->second).EndArray();
    }
    return absl::OkStatus();
  }

  absl::Status WriteTensors() {
    absl::flat_hash_map<TensorId, std::vector<std::string>> aliases;
    for (const auto& [name, tensor] : graph_.aliases) aliases[tensor].push_back(name);
    absl::flat_hash_map<TensorId, const Contents*> contents;
    for (const auto& [tensor, known] : graph_.contents) contents[tensor] = &known;
    json_.Line(1).Key("tensors").BeginObject();
    for (TensorId id : order_) {
      const Tensor& tensor = graph_.tensors[id];
      json_.Line(2)
          .Key(tensors_[id])
          .BeginObject()
          .Key("type")
          .String(ToText(graph_.type(id), mesh_));
      if (tensor.role != Role::kActivation) json_.Key("role").String(Name(tensor.role));
      if (tensor.primal != kNone && !tensors_[tensor.primal].empty()) {
        json_.Key("primal").String(tensors_[tensor.primal]);
      }
      if (tensor.replaces != kNone) json_.Key("replaces").String(tensors_[tensor.replaces]);
      if (aliases.contains(id)) json_.Key("aliases").Strings(aliases[id]);
      if (contents.contains(id)) SPMD_RETURN_IF_ERROR(WriteContents(id, *contents[id]));
      json_.EndObject();
    }
    json_.LastLine(1).EndObject();
    return absl::OkStatus();
  }

  void WriteNode(int32_t index) {
    const GraphNode& node = graph_.nodes[index];
    const bool is_gradient = node.kind == GraphNode::kGradient;
    if (node.kind != GraphNode::kCall) json_.Key("kind").String(kNodeKinds[node.kind]);
    if (node.kind < GraphNode::kLoop) json_.Key("op").String(NameOf(graph_, node));
    if (is_gradient) WriteReference("of", "n", node.partner);
    const size_t shared = is_gradient ? graph_.nodes[node.partner].inputs.size() : 0;
    WriteList(absl::MakeSpan(node.inputs).subspan(shared), tensors_, json_.Key("in"));
    WriteList(node.outputs, tensors_, json_.Key("out"));
    if (node.kind == GraphNode::kCall) {
      const Call& call = graph_.calls[node.call];
      if (!call.unknown.empty()) json_.Key("no_rule").Bool(true);
      if (!call.query.attrs.empty()) WriteAttrs(call.query, false, json_.Key("attrs"));
    } else if (node.kind == GraphNode::kCollective) {
      const WrittenCollective& written = graph_.collectives[node.call];
      json_.Key("collective").String(kWrittenKinds[written.kind]).Key("axes").Strings(written.axes);
      json_.Key("reduce").String(Name(written.reduce)).Key("dim").Integer(written.dim);
    } else if (node.kind == GraphNode::kLoop) {
      json_.Key("trips").Integer(node.trips);
    }
    if (node.phase != Phase::kForward) json_.Key("phase").String(Name(node.phase));
    if (node.scope != 0 && !is_gradient) json_.Key("scope").String(graph_.scopes[node.scope]);
    if (node.stops_gradient) json_.Key("stops_gradient").Bool(true);
  }

  void WriteOperands(absl::string_view key, const Operands& tensors) {
    if (tensors.empty()) return;
    json_.Key(key).BeginArray();
    for (const std::optional<TensorSpec>& tensor : tensors) {
      tensor ? json_.String(ToText(*tensor, mesh_)) : json_.Null();
    }
    json_.EndArray();
  }

  void WriteRuling(int32_t index) {
    const auto& [query, decision, collectives] = plan_.rulings[index];
    json_.Key("op").String(NameOf(graph_, graph_.nodes[users_[index]]));
    WriteReference("node", "n", users_[index]);
    if (query.direction == Direction::kBackward) json_.Key("from_outputs").Bool(true);
    WriteOperands("inputs", decision.inputs);
    WriteOperands("outputs", decision.outputs);
    WriteOperands("output_grads", decision.output_grads);
    WriteOperands("input_grads", decision.input_grads);
  }

  void WriteTransition(int32_t index) {
    const Transition& transition = plan_.transitions[index];
    const auto text = [&](const Layout& layout) {
      return ToText({transition.from.shape, transition.from.dtype, layout}, mesh_);
    };
    json_.Key("from").String(text(transition.from.layout)).Key("to").String(text(transition.to));
    json_.Key("peak_bytes").Integer(transition.plan.peak_bytes).Key("steps").BeginArray();
    for (const Step& step : transition.plan.steps) {
      json_.Line(3).BeginObject().Key("collective").String(Name(step.kind));
      WriteAxisParts(step.axes, mesh_, json_.Key("axes"));
      json_.Key("to").String(text(step.to)).Key("bytes").Number(step.bytes);
      json_.Key("seconds").Number(step.seconds).EndObject();
    }
    json_.EndArray();
  }

  void WriteVersion(VersionId version) {
    json_.Strings({versions_[version], ToText(plan_.tensor(version), mesh_)});
  }

  void WriteAction(int32_t index) {
    const Action& action = plan_.actions[index];
    const bool runs = action.kind == Action::kNode;
    json_.Key("do").String(kActionKinds[action.kind]);
    if (runs) json_.Key("op").String(NameOf(graph_, graph_.nodes[action.node]));
    WriteList(action.inputs, versions_, json_.Key("in"));
    json_.Key("out").BeginArray();
    for (VersionId output : action.outputs) {
      output == kNone ? static_cast<void>(json_.Null()) : WriteVersion(output);
    }
    json_.EndArray();
    WriteReference("node", "n", action.node);
    WriteReference(runs ? "ruling" : "transition", runs ? "r" : "t", action.detail);
    if (action.phase != Phase::kForward) json_.Key("phase").String(Name(action.phase));
    if (action.purpose != Action().purpose) json_.Key("purpose").String(Name(action.purpose));
    if (action.on_communication_stream) json_.Key("stream").String(kStreams[1]);
    WriteReference("waits_for", "a", action.waits_for);
    if (action.causes.empty()) return;
    json_.Key("annotations").BeginArray();
    for (int32_t cause : action.causes) json_.String(plan_.spec.shard[cause].pattern);
    json_.EndArray();
  }

  const GraphPlan& plan_;
  const Graph& graph_;
  const Mesh& mesh_;
  JsonWriter json_;
  std::vector<TensorId> order_;        // the sources, then what the nodes give
  std::vector<std::string> tensors_;   // their labels; empty for one that no node gives any more
  std::vector<std::string> versions_;  // likewise
  std::vector<int32_t> users_;         // by ruling, the first node that it is for
};

}  // namespace

absl::StatusOr<std::string> SavedPlanText(const GraphPlan& plan) {
  std::string text;
  SPMD_RETURN_IF_ERROR(PlanWriter(plan, text).Write());
  text += '\n';
  return text;
}

}  // namespace spmd

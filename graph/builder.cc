#include "spmd/graph/builder.h"

#include <algorithm>
#include <utility>

#include "spmd/error.h"
#include "spmd/rules/infer.h"
#include "spmd/text.h"

namespace spmd {
namespace {

template <typename T>
void AppendBytes(const T& value, std::string& key) {
  key.append(reinterpret_cast<const char*>(&value), sizeof(value));
}

// What tells a call from others, apart from its operands.
std::string KeyPrefix(const Op& op, const Attrs& attrs) {
  std::string key;
  key.reserve(128);
  AppendBytes(reinterpret_cast<uintptr_t>(&op), key);
  for (const Attr& attr : attrs) {
    AppendBytes(attr.integer, key);
    AppendBytes(attr.number, key);
    AppendBytes(static_cast<int32_t>(attr.list.size()), key);
    for (int64_t entry : attr.list) AppendBytes(entry, key);
    key.append(attr.text.c_str(), attr.text.size() + 1);
  }
  return key;
}

std::string Describe(const TensorSpec& type) { return ToText(type, Mesh()); }

absl::Status CheckKnown(const Shape& shape) {
  SPMD_RETURN_IF_ERROR(CheckShape(shape));
  if (!std::ranges::contains(shape, kUnknown)) return absl::OkStatus();
  return Invalid("shape", "is ", ToText(shape), ", but a graph needs every size before it runs");
}

void DropDeadNodes(Graph& graph) {
  std::vector<bool> needed(graph.tensors.size());
  for (TensorId output : graph.outputs) needed[output] = true;
  std::vector<bool> kept(graph.nodes.size());
  for (size_t i = graph.nodes.size(); i-- > 0;) {
    const GraphNode& node = graph.nodes[i];
    kept[i] = node.kind >= GraphNode::kLoop || std::ranges::any_of(node.outputs, [&](TensorId t) {
                return t != kNone && needed[t];
              });
    if (!kept[i]) continue;
    for (TensorId input : node.inputs) {
      if (input != kNone) needed[input] = true;
    }
  }
  std::vector<int32_t> places(kept.size());
  int32_t count = 0;
  for (size_t i = 0; i < kept.size(); ++i) {
    places[i] = count;
    if (kept[i] && static_cast<size_t>(count++) != i)
      std::swap(graph.nodes[places[i]], graph.nodes[i]);
  }
  graph.nodes.resize(count);
  for (GraphNode& node : graph.nodes) {
    if (node.partner != kNone) node.partner = places[node.partner];
  }
}

}  // namespace

GraphBuilder::GraphBuilder(const Registry& registry, Graph graph)
    : registry_(&registry), graph_(std::move(graph)), hidden_(graph_.tensors.size()) {
  names_.reserve(graph_.tensors.size());
  for (TensorId t = 0; t < graph_.tensors.size(); ++t) {
    if (!graph_.tensors[t].name.empty()) names_.emplace(graph_.tensors[t].name, t);
  }
  names_.insert(graph_.aliases.begin(), graph_.aliases.end());
  for (const std::string& scope : graph_.scopes) scopes_.emplace(scope, scopes_.size());
  for (const TensorSpec& type : graph_.types) {
    types_.emplace(std::pair(type.shape, type.dtype), types_.size());
  }
  for (Call& call : std::exchange(graph_.calls, {})) Intern(std::move(call));
}

int32_t GraphBuilder::TypeId(const Shape& shape, DType dtype) {
  const auto [entry, added] = types_.try_emplace(std::pair(shape, dtype), types_.size());
  if (added) graph_.types.push_back({shape, dtype});
  return entry->second;
}

TensorId GraphBuilder::NewTensor(int32_t type) {
  if (type == kNone) return kNone;
  graph_.tensors.push_back({.type = type});
  hidden_.push_back(false);
  return static_cast<TensorId>(graph_.tensors.size()) - 1;
}

TensorIds GraphBuilder::NewTensorsLike(const TensorIds& tensors) {
  TensorIds made;
  for (TensorId tensor : tensors) made.push_back(NewTensor(graph_.tensors[tensor].type));
  return made;
}

GraphNode& GraphBuilder::Append(GraphNode::Kind kind, TensorIds inputs) {
  GraphNode& node = graph_.nodes.emplace_back(next_);
  node.kind = kind;
  node.inputs = std::move(inputs);
  return node;
}

absl::StatusOr<TensorId> GraphBuilder::AddSource(std::string name, Role role, const Shape& shape,
                                                 DType dtype, Contents contents) {
  SPMD_RETURN_IF_ERROR(CheckKnown(shape));
  if (name.empty()) return Invalid("name", "a tensor that is given needs a name");
  if (role == Role::kParameter && !IsFloat(dtype)) {
    return Invalid("dtype", "a parameter must be a float, but this is ", spmd::Name(dtype));
  }
  if (Find(name) != kNone) return Invalid("name", "\"", name, "\" is already a tensor's name");
  const TensorId tensor = NewTensor(TypeId(shape, dtype));
  graph_.tensors[tensor].role = role;
  if (contents.read || contents.range) graph_.contents.emplace_back(tensor, std::move(contents));
  SPMD_RETURN_IF_ERROR(Name(tensor, std::move(name)));
  return tensor;
}

std::string GraphBuilder::KeyOf(const Call& call) {
  const Query& query = call.query;
  std::string key = KeyPrefix(*query.op, query.attrs);
  for (const Operands* side : {&query.inputs, &query.outputs, &query.output_grads}) {
    for (const std::optional<TensorSpec>& tensor : *side) {
      AppendBytes(tensor ? TypeId(tensor->shape, tensor->dtype) : kNone, key);
    }
    if (query.outputs.empty() && query.output_grads.empty()) return key;
    AppendBytes(int32_t{-2}, key);
  }
  for (const std::optional<TensorSpec>& result : call.results) key += result ? '1' : '0';
  return key + call.unknown;
}

int32_t GraphBuilder::Intern(Call call) {
  const auto [entry, added] = calls_.try_emplace(KeyOf(call), graph_.calls.size());
  if (!added) return entry->second;
  TensorIds& types = result_types_.emplace_back();
  for (const std::optional<TensorSpec>& result : call.results) {
    types.push_back(result ? TypeId(result->shape, result->dtype) : kNone);
  }
  graph_.calls.push_back(std::move(call));
  return entry->second;
}

absl::StatusOr<int32_t> GraphBuilder::CallId(const Op& op, Attrs attrs, const TensorIds& inputs) {
  std::string key = KeyPrefix(op, attrs);
  for (TensorId input : inputs)
    AppendBytes(input == kNone ? kNone : graph_.tensors[input].type, key);
  if (const auto found = calls_.find(key); found != calls_.end()) return found->second;

  if (!op.has_meaning()) {
    return Invalid("op", op.name(), " stands for an op that is not known; name that op instead");
  }
  Call call{{&op, Direction::kForward, std::move(attrs)}};
  for (TensorId input : inputs) {
    call.query.inputs.push_back(input == kNone ? std::nullopt : std::optional(graph_.type(input)));
  }
  Decision decision;
  SPMD_RETURN_IF_ERROR(Infer(call.query, decision));
  for (const std::optional<TensorSpec>& output : decision.outputs) {
    if (!output || CheckKnown(output->shape).ok()) continue;
    return Invalid(
        "op", op.name(), " gives ", ToText(output->shape),
        ", a size that depends on the data, but a graph needs every size before it runs");
  }
  call.results = std::move(decision.outputs);
  return Intern(std::move(call));
}

absl::StatusOr<TensorIds> GraphBuilder::AddCall(int32_t call, TensorIds inputs) {
  if (graph_.nodes.size() >= kMaxNodes) {
    return Invalid("", "the graph has more than ", kMaxNodes, " nodes, which is the limit");
  }
  TensorIds outputs;
  for (int32_t type : result_types_[call]) outputs.push_back(NewTensor(type));
  GraphNode& node = Append(GraphNode::kCall, std::move(inputs));
  node.call = call;
  node.outputs = outputs;
  return outputs;
}

absl::StatusOr<TensorIds> GraphBuilder::Add(const Op& op, TensorIds inputs, Attrs attrs) {
  while (!inputs.empty() && inputs.back() == kNone) inputs.pop_back();
  SPMD_RETURN_IF_ERROR(CheckReadable(inputs, true));
  SPMD_ASSIGN_OR_RETURN(const int32_t call, CallId(op, std::move(attrs), inputs));
  return AddCall(call, std::move(inputs));
}

absl::StatusOr<TensorIds> GraphBuilder::Add(absl::string_view op, TensorIds inputs,
                                            const NamedAttrs& attrs) {
  SPMD_ASSIGN_OR_RETURN(const Op* const found, registry_->Find(op));
  SPMD_ASSIGN_OR_RETURN(Attrs bound, found->Bind(attrs));
  return Add(*found, std::move(inputs), std::move(bound));
}

absl::StatusOr<TensorId> GraphBuilder::Apply(absl::string_view op, TensorIds inputs,
                                             const NamedAttrs& attrs) {
  SPMD_ASSIGN_OR_RETURN(const TensorIds outputs, Add(op, std::move(inputs), attrs));
  return outputs.empty() ? kNone : outputs[0];
}

absl::StatusOr<TensorIds> GraphBuilder::AddUnknown(std::string op, TensorIds inputs,
                                                   Operands outputs) {
  SPMD_RETURN_IF_ERROR(CheckReadable(inputs, false));
  if (outputs.empty()) return Invalid("outputs", op, " has no rule, so its outputs must be given");
  for (size_t i = 0; i < outputs.size(); ++i) {
    if (!outputs[i]) continue;
    SPMD_RETURN_IF_ERROR(Within(Indexed("outputs", i), CheckKnown(outputs[i]->shape)));
    outputs[i]->layout.Clear();
  }
  SPMD_ASSIGN_OR_RETURN(const Op* const replicated, registry_->Find("replicated"));
  SPMD_ASSIGN_OR_RETURN(Attrs attrs, replicated->Bind());
  Call call{
      {replicated, Direction::kForward, std::move(attrs), {}, outputs}, outputs, std::move(op)};
  for (TensorId input : inputs) call.query.inputs.push_back(graph_.type(input));
  Decision decision;
  SPMD_RETURN_IF_ERROR(Infer(call.query, decision));
  return AddCall(Intern(std::move(call)), std::move(inputs));
}

absl::StatusOr<TensorId> GraphBuilder::AddCollective(WrittenCollective collective, TensorId input) {
  SPMD_RETURN_IF_ERROR(CheckReadable({input}, false));
  const int rank = graph_.type(input).rank();
  if (collective.kind != WrittenCollective::kAllReduce) {
    if (collective.dim < -rank || collective.dim >= rank) {
      return Invalid("attrs", collective.op, " cuts dimension ", collective.dim,
                     ", but its input is ", Describe(graph_.type(input)));
    }
    collective.dim += collective.dim < 0 ? rank : 0;
  }
  const TensorIds outputs = NewTensorsLike({input});
  GraphNode& node = Append(GraphNode::kCollective, {input});
  node.call = static_cast<int32_t>(graph_.collectives.size());
  node.outputs = outputs;
  graph_.collectives.push_back(std::move(collective));
  return outputs[0];
}

absl::StatusOr<TensorIds> GraphBuilder::AddGradient(int32_t node, const TensorIds& output_grads,
                                                    absl::Span<const bool> wanted) {
  if (node < 0 || node >= graph_.nodes.size() || graph_.nodes[node].kind != GraphNode::kCall) {
    return Invalid("node", "is ", node, ", which is no earlier call");
  }
  SPMD_RETURN_IF_ERROR(CheckReadable(output_grads, true));
  const GraphNode forward = graph_.nodes[node];
  if (output_grads.size() != forward.outputs.size() || wanted.size() != forward.inputs.size()) {
    return Invalid("", "a gradient needs a slot for each input and output of its node");
  }
  std::string key = "\1";  // no op lies at an odd address
  AppendBytes(forward.call, key);
  for (TensorId grad : output_grads)
    AppendBytes(grad == kNone ? kNone : graph_.tensors[grad].type, key);
  key.append(wanted.begin(), wanted.end());
  auto found = calls_.find(key);
  if (found == calls_.end()) {
    Call call = graph_.calls[forward.call];
    call.query.direction = Direction::kGrad;
    for (TensorId grad : output_grads) {
      call.query.output_grads.push_back(grad == kNone ? std::nullopt
                                                      : std::optional(graph_.type(grad)));
    }
    Decision decision;
    SPMD_RETURN_IF_ERROR(Infer(call.query, decision));
    call.results = std::move(decision.input_grads);
    for (size_t slot = 0; slot < call.results.size(); ++slot) {
      if (slot >= wanted.size() || !wanted[slot]) call.results[slot].reset();
    }
    const int32_t id = Intern(std::move(call));
    found = calls_.emplace(std::move(key), id).first;
  }
  const int32_t call = found->second;
  TensorIds outputs;
  for (size_t slot = 0; slot < wanted.size(); ++slot) {
    outputs.push_back(NewTensor(result_types_[call][slot]));
    if (outputs.back() != kNone) graph_.tensors.back().primal = forward.inputs[slot];
  }
  GraphNode& added = Append(GraphNode::kGradient, forward.inputs);
  added.inputs.insert(added.inputs.end(), output_grads.begin(), output_grads.end());
  added.call = call;
  added.partner = node;
  added.scope = forward.scope;
  added.outputs = outputs;
  return outputs;
}

absl::Status GraphBuilder::Name(TensorId tensor, std::string name) {
  if (tensor < 0 || tensor >= graph_.tensors.size()) {
    return Invalid("name", "there is no tensor to call \"", name, "\"");
  }
  const auto [entry, added] = names_.try_emplace(name, tensor);
  if (entry->second != tensor) return Invalid("name", "\"", name, "\" is already a tensor's name");
  if (!added) return absl::OkStatus();
  if (std::string& own = graph_.tensors[tensor].name; own.empty()) {
    own = std::move(name);
  } else {
    graph_.aliases.emplace_back(std::move(name), tensor);
  }
  return absl::OkStatus();
}

TensorId GraphBuilder::Find(absl::string_view name) const {
  const auto found = names_.find(name);
  return found == names_.end() ? kNone : found->second;
}

void GraphBuilder::SetScope(absl::string_view path) {
  if (graph_.scopes[next_.scope] == path) return;
  const auto [entry, added] = scopes_.try_emplace(path, graph_.scopes.size());
  if (added) graph_.scopes.emplace_back(path);
  next_.scope = entry->second;
}

absl::Status GraphBuilder::CheckReadable(const TensorIds& tensors, bool may_be_absent) const {
  for (size_t i = 0; i < tensors.size(); ++i) {
    const TensorId tensor = tensors[i];
    if (tensor == kNone && may_be_absent) continue;
    if (tensor < 0 || tensor >= graph_.tensors.size()) {
      return Invalid(Indexed("inputs", i), "is not a tensor of this graph");
    }
    if (hidden_[tensor]) {
      return Invalid(
          Indexed("inputs", i), NameOf(graph_, tensor),
          " exists only inside a loop or branch that has ended; make it a result of that");
    }
  }
  return absl::OkStatus();
}

absl::Status GraphBuilder::CheckLike(const TensorIds& tensors, const TensorIds& models) const {
  SPMD_RETURN_IF_ERROR(CheckReadable(tensors, false));
  if (tensors.size() != models.size()) {
    return Invalid("outputs", "there are ", tensors.size(), ", but ", models.size(), " are needed");
  }
  for (size_t i = 0; i < tensors.size(); ++i) {
    if (graph_.tensors[tensors[i]].type == graph_.tensors[models[i]].type) continue;
    return Invalid(Indexed("outputs", i), "is ", Describe(graph_.type(tensors[i])),
                   ", but must be like ", NameOf(graph_, models[i]), ", which is ",
                   Describe(graph_.type(models[i])));
  }
  return absl::OkStatus();
}

absl::StatusOr<Graph> GraphBuilder::Finish(std::vector<TensorId> outputs) && {
  if (!open_.empty()) return Invalid("", "a loop or branch has not ended");
  if (outputs.empty()) return Invalid("outputs", "a graph needs at least one");
  for (size_t i = 0; i < outputs.size(); ++i) {
    const absl::Status status = CheckReadable({outputs[i]}, false);
    if (!status.ok()) return InvalidAt(Indexed("outputs", i), ErrorCause(status));
  }
  graph_.outputs = std::move(outputs);
  DropDeadNodes(graph_);
  return std::move(graph_);
}

}  // namespace spmd

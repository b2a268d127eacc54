// The part of structure.h that makes a plan safe to read.

#include <algorithm>
#include <vector>

#include "absl/container/flat_hash_set.h"

#include "spmd/error.h"
#include "spmd/text.h"
#include "spmd/validate/structure.h"

namespace spmd {
namespace {

enum Absence : bool { kRequired, kOptional };

template <typename List>
absl::Status CheckIndex(absl::string_view path, int32_t index, const List& list,
                        Absence absence = kRequired) {
  if ((index >= 0 && index < list.size()) || (absence == kOptional && index == kNone)) {
    return absl::OkStatus();
  }
  return Invalid(path, "refers to entry ", index, " of a list of ", list.size());
}

template <typename List>
absl::Status CheckIndices(absl::string_view path, absl::Span<const int32_t> indices,
                          const List& list, Absence absence = kRequired) {
  for (int32_t index : indices) SPMD_RETURN_IF_ERROR(CheckIndex(path, index, list, absence));
  return absl::OkStatus();
}

template <typename List, typename Check>
absl::Status CheckEach(absl::string_view path, const List& list, Check check) {
  for (size_t i = 0; i < list.size(); ++i) {
    if (const absl::Status status = check(list[i]); !status.ok()) {
      return Within(Indexed(path, i), status);
    }
  }
  return absl::OkStatus();
}

absl::Status CheckTensor(const TensorSpec& tensor, const Mesh& mesh) {
  TensorSpec normal = tensor;
  SPMD_RETURN_IF_ERROR(Normalize(mesh, normal));
  if (Elements(tensor.shape) == kUnknown) return Invalid("shape", "a plan needs every size");
  if (normal == tensor) return absl::OkStatus();
  return Invalid("", ToText(tensor, mesh), " must be spelled ", ToText(normal, mesh));
}

// NameOf follows these links.
absl::Status CheckOrigin(const Graph& graph, const Tensor* tensor) {
  constexpr int kMaxLinks = 64;
  for (int links = 0; links < kMaxLinks; ++links) {
    SPMD_RETURN_IF_ERROR(CheckIndex("primal", tensor->primal, graph.tensors, kOptional));
    SPMD_RETURN_IF_ERROR(CheckIndex("replaces", tensor->replaces, graph.tensors, kOptional));
    const TensorId origin = tensor->replaces != kNone ? tensor->replaces : tensor->primal;
    if (origin == kNone || !tensor->name.empty()) return absl::OkStatus();
    tensor = &graph.tensors[origin];
  }
  return Invalid("primal", "leads in a circle");
}

bool HasType(const Graph& graph, TensorId tensor, const std::optional<TensorSpec>& type) {
  return tensor == kNone ? !type : type == graph.type(tensor);
}

absl::Status CheckCall(const Graph& graph, const GraphNode& node) {
  SPMD_RETURN_IF_ERROR(CheckIndex("call", node.call, graph.calls));
  const Call& call = graph.calls[node.call];
  const Query& query = call.query;
  const bool gradient = node.kind == GraphNode::kGradient;
  const size_t forward = query.inputs.size();
  bool fits = query.op != nullptr && gradient == (query.direction == Direction::kGrad) &&
              node.inputs.size() == forward + query.output_grads.size() &&
              node.outputs.size() <= call.results.size();
  for (size_t i = 0; fits && i < node.inputs.size(); ++i) {
    fits = HasType(graph, node.inputs[i],
                   i < forward ? query.inputs[i] : query.output_grads[i - forward]);
  }
  for (size_t i = 0; fits && i < node.outputs.size(); ++i) {
    fits = node.outputs[i] == kNone || HasType(graph, node.outputs[i], call.results[i]);
  }
  if (!fits) return Invalid("", "its tensors are not like those of its call");
  if (!gradient) return absl::OkStatus();
  SPMD_RETURN_IF_ERROR(CheckIndex("partner", node.partner, graph.nodes));
  const GraphNode& partner = graph.nodes[node.partner];
  if (partner.kind == GraphNode::kCall &&
      absl::MakeSpan(node.inputs).first(forward) == absl::MakeSpan(partner.inputs)) {
    return absl::OkStatus();
  }
  return Invalid("partner", "is not the call that this is the gradient of");
}

bool AreAlike(const Graph& graph, const TensorIds& a, const TensorIds& b) {
  return std::ranges::equal(a, b,
                            [&](TensorId x, TensorId y) { return graph.type(x) == graph.type(y); });
}

// `open` holds the latest marker of each loop and branch that has not ended, and the tensors that
// its next values must be like.
using OpenControl = std::vector<std::pair<GraphNode::Kind, const TensorIds*>>;

absl::Status CheckControl(const Graph& graph, const GraphNode& node, OpenControl& open) {
  const bool gives = node.kind == GraphNode::kLoop || node.kind == GraphNode::kEndIf;
  bool fits = gives ? AreAlike(graph, node.inputs, node.outputs) : node.outputs.empty();
  if (node.kind == GraphNode::kLoop || node.kind == GraphNode::kIf) {
    open.emplace_back(node.kind, &node.outputs);
  } else if (open.empty() || std::exchange(open.back().first, node.kind) + 1 != node.kind) {
    return Invalid("", "loops and branches do not nest");
  }
  if (node.kind == GraphNode::kWhile || node.kind == GraphNode::kIf) {
    fits &= node.inputs.size() == 1 && graph.type(node.inputs[0]).dtype == DType::kBool &&
            Elements(graph.type(node.inputs[0]).shape) == 1;
  } else if (node.kind == GraphNode::kElse) {
    open.back().second = &node.inputs;
  } else if (node.kind != GraphNode::kLoop) {
    fits &= AreAlike(graph, node.inputs, *open.back().second);
    open.pop_back();
  }
  return fits ? absl::OkStatus() : Invalid("", "its tensors do not suit its loop or branch");
}

absl::Status CheckNode(const Graph& graph, const GraphNode& node, OpenControl& open) {
  const Absence absence = node.kind < GraphNode::kCollective ? kOptional : kRequired;
  SPMD_RETURN_IF_ERROR(CheckIndices("inputs", node.inputs, graph.tensors, absence));
  SPMD_RETURN_IF_ERROR(CheckIndices("outputs", node.outputs, graph.tensors, absence));
  if (node.kind < GraphNode::kCollective) return CheckCall(graph, node);
  if (node.kind > GraphNode::kCollective) return CheckControl(graph, node, open);
  if (node.inputs.size() != 1 || !AreAlike(graph, node.inputs, node.outputs)) {
    return Invalid("", "a collective has one input, and one output like it");
  }
  return CheckIndex("call", node.call, graph.collectives);
}

absl::Status CheckGraph(const Graph& graph) {
  SPMD_RETURN_IF_ERROR(CheckEach("tensors", graph.tensors, [&](const Tensor& tensor) {
    SPMD_RETURN_IF_ERROR(CheckIndex("type", tensor.type, graph.types));
    return CheckOrigin(graph, &tensor);
  }));
  OpenControl open;
  SPMD_RETURN_IF_ERROR(CheckEach(
      "nodes", graph.nodes, [&](const GraphNode& node) { return CheckNode(graph, node, open); }));
  if (!open.empty()) return Invalid("nodes", "a loop or branch does not end");
  for (const auto& [name, tensor] : graph.aliases) {
    SPMD_RETURN_IF_ERROR(CheckIndex("aliases", tensor, graph.tensors));
  }
  for (const auto& [tensor, contents] : graph.contents) {
    SPMD_RETURN_IF_ERROR(CheckIndex("contents", tensor, graph.tensors));
  }
  return CheckIndices("outputs", graph.outputs, graph.tensors);
}

absl::Status CheckTensors(const Ruling& ruling, const Mesh& mesh) {
  const Query& query = ruling.query;
  const Decision& decision = ruling.decision;
  for (const Operands* side : {&query.inputs, &query.outputs, &query.output_grads, &decision.inputs,
                               &decision.outputs, &decision.output_grads, &decision.input_grads}) {
    for (const std::optional<TensorSpec>& tensor : *side) {
      if (tensor) SPMD_RETURN_IF_ERROR(CheckTensor(*tensor, mesh));
    }
  }
  return absl::OkStatus();
}

absl::Status CheckTransition(const Transition& transition, const Mesh& mesh) {
  const TensorSpec& from = transition.from;
  SPMD_RETURN_IF_ERROR(Within("from", CheckTensor(from, mesh)));
  SPMD_RETURN_IF_ERROR(Within("to", CheckTensor({from.shape, from.dtype, transition.to}, mesh)));
  return CheckEach("steps", transition.plan.steps, [&](const Step& step) {
    if (step.on_to_mesh) return Invalid("", "a graph has only one mesh");
    // A group's axes must nest as those of a pending sum do.
    TensorSpec group;
    for (AxisPart part : step.axes) group.layout.AddPartial(part, Reduce::kSum);
    if (const absl::Status status = Normalize(mesh, group); !status.ok()) {
      return InvalidAt("axes", ErrorCause(status));
    }
    TensorSpec to = {from.shape, from.dtype, step.to};
    return Within("to", Normalize(mesh, to));
  });
}

absl::Status CheckAction(const GraphPlan& plan, const Action& action) {
  const bool runs_node = action.kind == Action::kNode;
  SPMD_RETURN_IF_ERROR(
      CheckIndex("node", action.node, plan.graph.nodes, runs_node ? kRequired : kOptional));
  const bool is_op = KindOf(plan, action) < GraphNode::kCollective;
  if (is_op) SPMD_RETURN_IF_ERROR(CheckIndex("detail", action.detail, plan.rulings));
  if (!runs_node) SPMD_RETURN_IF_ERROR(CheckIndex("detail", action.detail, plan.transitions));
  const Absence absence = is_op ? kOptional : kRequired;
  SPMD_RETURN_IF_ERROR(CheckIndices("inputs", action.inputs, plan.versions, absence));
  SPMD_RETURN_IF_ERROR(CheckIndices("outputs", action.outputs, plan.versions, absence));
  SPMD_RETURN_IF_ERROR(CheckIndices("causes", action.causes, plan.spec.shard));
  return CheckIndex("waits_for", action.waits_for, plan.actions, kOptional);
}

}  // namespace

absl::Status CheckWellFormed(const GraphPlan& plan) {
  const Graph& graph = plan.graph;
  const Mesh& mesh = plan.spec.mesh;
  SPMD_RETURN_IF_ERROR(Within("graph", CheckGraph(graph)));
  absl::flat_hash_set<std::pair<int32_t, int32_t>> checked;  // types in layouts
  SPMD_RETURN_IF_ERROR(CheckEach("versions", plan.versions, [&](const Version& version) {
    SPMD_RETURN_IF_ERROR(CheckIndex("tensor", version.tensor, graph.tensors));
    SPMD_RETURN_IF_ERROR(CheckIndex("layout", version.layout, plan.layouts));
    if (!checked.emplace(graph.tensors[version.tensor].type, version.layout).second) {
      return absl::OkStatus();
    }
    return CheckTensor(plan.tensor(&version - plan.versions.data()), mesh);
  }));
  if (plan.homes.size() != graph.tensors.size()) {
    return Invalid("homes", "needs an entry for each of the ", graph.tensors.size(), " tensors");
  }
  SPMD_RETURN_IF_ERROR(CheckIndices("homes", plan.homes, plan.versions, kOptional));
  SPMD_RETURN_IF_ERROR(CheckEach("rulings", plan.rulings,
                                 [&](const Ruling& ruling) { return CheckTensors(ruling, mesh); }));
  SPMD_RETURN_IF_ERROR(CheckEach("transitions", plan.transitions, [&](const Transition& moved) {
    return CheckTransition(moved, mesh);
  }));
  return CheckEach("actions", plan.actions,
                   [&](const Action& action) { return CheckAction(plan, action); });
}

}  // namespace spmd

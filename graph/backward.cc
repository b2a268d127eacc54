#include "spmd/graph/backward.h"

#include <algorithm>

#include "spmd/error.h"
#include "spmd/rules/signature.h"

namespace spmd {
namespace {

using Slots = absl::InlinedVector<bool, 4>;

// The inputs through which a gradient flows.
Slots DifferentiableInputs(const Query& query) {
  Slots slots(query.inputs.size());
  Signature signature;
  if (!query.op->has_gradient() || !signature.Bind(query).ok()) return slots;
  for (size_t i = 0; i < slots.size(); ++i) slots[i] = signature.HasGradient(signature.inputs[i]);
  return slots;
}

// Which tensors depend on a parameter by a way that a gradient can take back.
class Trained {
 public:
  explicit Trained(const Graph& graph) : tensors(graph.tensors.size()) {
    for (const Call& call : graph.calls)
      differentiable_.push_back(DifferentiableInputs(call.query));
    for (size_t t = 0; t < tensors.size(); ++t)
      tensors[t] = graph.tensors[t].role == Role::kParameter;
    for (const GraphNode& node : graph.nodes) {
      if (!std::ranges::contains(InputsOf(node), true)) continue;
      const bool feeds_partner = node.kind == GraphNode::kRepeat || node.kind == GraphNode::kElse;
      for (TensorId output : (feeds_partner ? graph.nodes[node.partner] : node).outputs) {
        if (output != kNone && IsFloat(graph.type(output).dtype)) tensors[output] = true;
      }
    }
  }

  Slots InputsOf(const GraphNode& node) const {
    Slots slots(node.inputs.size());
    for (size_t i = 0; i < slots.size() && !node.stops_gradient; ++i) {
      slots[i] = node.inputs[i] != kNone && tensors[node.inputs[i]] &&
                 (node.kind != GraphNode::kCall || differentiable_[node.call][i]);
    }
    return slots;
  }

  std::vector<bool> tensors;

 private:
  std::vector<Slots> differentiable_;  // by call
};

class Differentiator {
 public:
  explicit Differentiator(GraphBuilder& builder)
      : builder_(builder),
        graph_(builder.graph()),
        trained_(graph_),
        grads_(graph_.tensors.size(), kNone) {}

  absl::StatusOr<std::vector<TensorId>> Run(TensorId loss, TensorId seed) && {
    if (!trained_.tensors[loss]) {
      return Invalid("outputs[0]", NameOf(graph_, loss),
                     " depends on no parameter, so there is nothing to train");
    }
    SPMD_ASSIGN_OR_RETURN(add_, builder_.registry().Find("add"));
    SPMD_ASSIGN_OR_RETURN(add_attrs_, add_->Bind());
    grads_[loss] = seed;
    for (auto index = static_cast<int32_t>(graph_.nodes.size()); index-- > 0;) {
      SPMD_RETURN_IF_ERROR(Differentiate(index));
    }
    return std::move(grads_);
  }

 private:
  absl::Status Differentiate(int32_t index) {
    TensorIds output_grads;
    for (TensorId output : graph_.nodes[index].outputs) {
      output_grads.push_back(output == kNone || output >= grads_.size() ? kNone : grads_[output]);
    }
    if (std::ranges::count(output_grads, kNone) == std::ssize(output_grads))
      return absl::OkStatus();
    const GraphNode node = graph_.nodes[index];
    if (node.kind == GraphNode::kCollective) return AddTerm(node.inputs[0], output_grads[0]);
    if (node.kind != GraphNode::kCall) {
      return Invalid("", "the loss depends on parameters through the ", NameOf(graph_, node),
                     " that gives ", NameOf(graph_, node.outputs[0]),
                     ", which has no gradient; write out its trips");
    }
    builder_.SetScope(graph_.scopes[node.scope]);
    SPMD_ASSIGN_OR_RETURN(const TensorIds terms,
                          builder_.AddGradient(index, output_grads, trained_.InputsOf(node)));
    for (size_t i = 0; i < terms.size(); ++i) {
      if (terms[i] != kNone) SPMD_RETURN_IF_ERROR(AddTerm(node.inputs[i], terms[i]));
    }
    return absl::OkStatus();
  }

  absl::Status AddTerm(TensorId primal, TensorId term) {
    if (grads_[primal] != kNone) {
      SPMD_ASSIGN_OR_RETURN(const TensorIds sum,
                            builder_.Add(*add_, {grads_[primal], term}, add_attrs_));
      term = sum[0];
      builder_.Edit(term).primal = primal;
    }
    grads_[primal] = term;
    return absl::OkStatus();
  }

  GraphBuilder& builder_;
  const Graph& graph_;
  const Trained trained_;
  std::vector<TensorId> grads_;
  const Op* add_ = nullptr;
  Attrs add_attrs_;
};

}  // namespace

std::vector<bool> TrainedTensors(const Graph& graph) { return Trained(graph).tensors; }

absl::StatusOr<std::vector<TensorId>> AddBackwardPass(TensorId loss, TensorId seed,
                                                      GraphBuilder& builder) {
  return Differentiator(builder).Run(loss, seed);
}

}  // namespace spmd

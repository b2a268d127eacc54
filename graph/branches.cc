#include "spmd/graph/branches.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "spmd/error.h"
#include "spmd/graph/backward.h"

namespace spmd {
namespace {

// The builder makes the new nodes at its graph's end, from where they are copied into their places.
class Selector {
 public:
  Selector(Graph model, const Registry& registry)
      : old_(model.nodes), trained_(TrainedTensors(model)), builder_(registry, std::move(model)) {}

  absl::StatusOr<Graph> Run() && {
    std::vector<int32_t> places(old_.size(), kNone);
    int loops = 0;
    for (int32_t index = 0; index < old_.size(); ++index) {
      const GraphNode& node = old_[index];
      loops += (node.kind == GraphNode::kLoop) - (node.kind == GraphNode::kRepeat);
      if (node.kind >= GraphNode::kIf && loops == 0 &&
          IsTrained(node.kind == GraphNode::kEndIf ? node : old_[node.partner])) {
        builder_.SetScope(builder_.graph().scopes[node.scope]);
        SPMD_RETURN_IF_ERROR(Replace(index));
      } else {
        places[index] = static_cast<int32_t>(nodes_.size());
        nodes_.push_back(node);
      }
    }
    for (GraphNode& node : nodes_) {
      if (node.partner != kNone) node.partner = places[node.partner];
    }
    Graph graph = builder_.graph();
    graph.nodes = std::move(nodes_);
    return graph;
  }

 private:
  struct Open {
    TensorId predicate;
    TensorIds first_results;
  };

  bool IsTrained(const GraphNode& end) const {
    return std::ranges::any_of(end.outputs, [&](TensorId result) { return trained_[result]; });
  }

  absl::StatusOr<TensorId> Add(absl::string_view op, TensorIds inputs,
                               bool stops_gradient = false) {
    builder_.StopGradients(stops_gradient);
    SPMD_ASSIGN_OR_RETURN(const TensorId result, builder_.Apply(op, std::move(inputs)));
    nodes_.push_back(builder_.graph().nodes.back());
    trained_.push_back(op == "where");
    return result;
  }

  absl::Status Replace(int32_t index) {
    const GraphNode& node = old_[index];
    if (node.kind == GraphNode::kIf) {
      SPMD_ASSIGN_OR_RETURN(open_.emplace_back().predicate, Add("squeeze", node.inputs));
    } else if (node.kind == GraphNode::kElse) {
      open_.back().first_results = node.inputs;
    }
    if (node.kind != GraphNode::kEndIf) return GuardSide(index);
    for (size_t i = 0; i < node.outputs.size(); ++i) {
      SPMD_RETURN_IF_ERROR(
          Add("where", {open_.back().predicate, open_.back().first_results[i], node.inputs[i]})
              .status());
      nodes_.back().outputs = {node.outputs[i]};
    }
    open_.pop_back();
    return absl::OkStatus();
  }

  // The side after `start` reads each trained tensor from outside through a `where`, which passes
  // a gradient back only if that side is taken.
  absl::Status GuardSide(int32_t start) {
    const int32_t end = old_[start].partner;
    const bool first = old_[start].kind == GraphNode::kIf;
    absl::flat_hash_map<TensorId, TensorId> inside;
    for (int32_t index = start + 1; index <= end; ++index) {
      GraphNode& node = old_[index];
      for (TensorId& input : node.inputs) {
        if (input == kNone || !trained_[input]) continue;
        if (!inside.contains(input)) {
          SPMD_ASSIGN_OR_RETURN(const TensorId frozen, Add("assign", {input}, true));
          SPMD_ASSIGN_OR_RETURN(inside[input],
                                Add("where", {open_.back().predicate, first ? input : frozen,
                                              first ? frozen : input}));
        }
        input = inside[input];
      }
      for (TensorId output : node.outputs) inside[output] = output;
      if (node.kind == GraphNode::kElse && node.partner == end) break;
    }
    return absl::OkStatus();
  }

  std::vector<GraphNode> old_;
  std::vector<bool> trained_;
  GraphBuilder builder_;
  std::vector<GraphNode> nodes_;
  std::vector<Open> open_;
};

}  // namespace

absl::StatusOr<Graph> SelectBetweenBranches(Graph model, const Registry& registry) {
  if (!std::ranges::contains(model.nodes, GraphNode::kIf, &GraphNode::kind)) return model;
  return Selector(std::move(model), registry).Run();
}

}  // namespace spmd

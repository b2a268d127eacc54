#include "spmd/graph/rewrite.h"

#include <optional>
#include <tuple>
#include <utility>

#include "absl/container/flat_hash_map.h"

#include "spmd/error.h"

namespace spmd {
namespace {

// The nodes of `product = matmul(x, weight)`, perhaps a reduction of that, and `add`.
struct Promotion {
  int32_t matmul = kNone;
  int32_t reduction = kNone;
  int32_t add = kNone;
  TensorId bias = kNone;
};

bool Calls(const Graph& graph, const GraphNode& node, absl::string_view op) {
  return node.kind == GraphNode::kCall && graph.calls[node.call].query.op->name() == op;
}

// An attribute that is a bool or an int; 0 if the node's op has no such attribute.
int64_t AttrOf(const Graph& graph, const GraphNode& node, absl::string_view name) {
  const Query& query = graph.calls[node.call].query;
  for (size_t i = 0; i < query.attrs.size(); ++i) {
    if (query.op->attrs()[i].name() == name) return query.attrs[i].integer;
  }
  return 0;
}

class Matcher {
 public:
  Matcher(const Graph& graph, const std::function<bool(TensorId)>& is_annotated)
      : graph_(graph),
        is_annotated_(is_annotated),
        uses_(graph.tensors.size()),
        producers_(graph.tensors.size(), kNone) {
    for (TensorId output : graph.outputs) ++uses_[output];
    for (int32_t index = 0; index < graph.nodes.size(); ++index) {
      const GraphNode& node = graph.nodes[index];
      for (TensorId input : node.inputs) {
        if (input != kNone) ++uses_[input];
      }
      if (node.outputs.size() == 1 && node.outputs[0] != kNone) producers_[node.outputs[0]] = index;
    }
  }

  // In the order of their `add`.
  std::vector<Promotion> FindAll() {
    std::vector<Promotion> found;
    for (int32_t index = 0; index < graph_.nodes.size(); ++index) {
      const GraphNode& node = graph_.nodes[index];
      if (node.kind >= GraphNode::kLoop) last_marker_ = index;
      if (!Calls(graph_, node, "add") || node.inputs.size() != 2) continue;
      std::optional<Promotion> promotion = Match(index, node.inputs[0], node.inputs[1]);
      if (!promotion) promotion = Match(index, node.inputs[1], node.inputs[0]);
      if (promotion) found.push_back(*promotion);
    }
    return found;
  }

 private:
  std::optional<Promotion> Match(int32_t index, TensorId product, TensorId bias) const {
    const GraphNode& add = graph_.nodes[index];
    if (!IsBias(add, product, bias)) return std::nullopt;
    Promotion promotion = {.matmul = FoldableProducer(product, add), .add = index, .bias = bias};
    if (promotion.matmul != kNone && IsLinearReduction(graph_.nodes[promotion.matmul])) {
      promotion.reduction = promotion.matmul;
      product = graph_.nodes[promotion.reduction].inputs[0];
      promotion.matmul = FoldableProducer(product, add);
    }
    if (promotion.matmul == kNone || !IsLinearLayer(graph_.nodes[promotion.matmul])) {
      return std::nullopt;
    }
    const bool pinned =
        is_annotated_(product) || (promotion.reduction != kNone &&
                                   is_annotated_(graph_.nodes[promotion.reduction].outputs[0]));
    return pinned ? std::nullopt : std::optional(promotion);
  }

  // Whether `add` puts one element of `bias` on each column of `product`.
  bool IsBias(const GraphNode& add, TensorId product, TensorId bias) const {
    const TensorSpec& wide = graph_.type(product);
    const TensorSpec& narrow = graph_.type(bias);
    if (narrow.rank() != 1 || wide.rank() == 0) return false;
    const int64_t axis = AttrOf(graph_, add, "axis");
    return narrow.shape[0] == wide.shape.back() && narrow.dtype == wide.dtype &&
           (axis == -1 || axis == wide.rank() - 1);
  }

  // The node that gives `tensor`, if nothing else needs that and the node may move down to `add`.
  int32_t FoldableProducer(TensorId tensor, const GraphNode& add) const {
    const int32_t producer = producers_[tensor];
    const bool foldable = uses_[tensor] == 1 && producer > last_marker_ &&
                          graph_.nodes[producer].stops_gradient == add.stops_gradient;
    return foldable ? producer : kNone;
  }

  bool IsLinearReduction(const GraphNode& node) const {
    if (node.kind != GraphNode::kCollective) return false;
    const WrittenCollective& collective = graph_.collectives[node.call];
    return (collective.kind == WrittenCollective::kAllReduce ||
            collective.kind == WrittenCollective::kReduceScatter) &&
           (collective.reduce == Reduce::kSum || collective.reduce == Reduce::kAvg);
  }

  bool IsLinearLayer(const GraphNode& node) const {
    if (!Calls(graph_, node, "matmul") || node.inputs.size() != 2) return false;
    const TensorSpec& weight = graph_.type(node.inputs[1]);
    return weight.rank() == 2 && IsFloat(weight.dtype) &&
           graph_.type(node.inputs[0]).dtype == weight.dtype &&
           AttrOf(graph_, node, "transpose_x") == 0;
  }

  const Graph& graph_;
  const std::function<bool(TensorId)>& is_annotated_;
  std::vector<int32_t> uses_;       // by tensor
  std::vector<int32_t> producers_;  // by tensor, for the nodes that have one output
  int32_t last_marker_ = kNone;
};

// Finds or adds the calls of `linear_v2`, so that a graph's calls stay distinct.
class LinearCalls {
 public:
  LinearCalls(Graph& graph, const Op& linear) : graph_(graph), linear_(linear) {
    for (const GraphNode& node : graph.nodes) {
      if (!Calls(graph, node, linear.name()) || node.inputs.size() != 3) continue;
      calls_.emplace(KeyOf(node.inputs, AttrOf(graph, node, "transpose_weight") != 0), node.call);
    }
  }

  // Turns the node of a matmul into one that adds `bias` too.
  absl::Status Fuse(GraphNode& node, TensorId bias) {
    const bool transposed = AttrOf(graph_, node, "transpose_y") != 0;
    node.inputs.push_back(bias);
    const auto [entry, added] =
        calls_.try_emplace(KeyOf(node.inputs, transposed), graph_.calls.size());
    if (added) {
      Call call = graph_.calls[node.call];
      call.query.op = &linear_;
      SPMD_ASSIGN_OR_RETURN(call.query.attrs, linear_.Bind({{"transpose_weight", transposed}}));
      call.query.inputs.push_back(graph_.type(bias));
      graph_.calls.push_back(std::move(call));
    }
    node.call = entry->second;
    return absl::OkStatus();
  }

 private:
  using Key = std::tuple<int32_t, int32_t, int32_t, bool>;

  Key KeyOf(const TensorIds& inputs, bool transposed) const {
    const auto type = [&](int slot) { return graph_.tensors[inputs[slot]].type; };
    return {type(0), type(1), type(2), transposed};
  }

  Graph& graph_;
  const Op& linear_;
  absl::flat_hash_map<Key, int32_t> calls_;
};

// Puts each promotion's matmul and reduction in the place of its add, where the bias is sure to
// have been computed.
void ReplaceAdds(Graph& graph, const std::vector<Promotion>& promotions) {
  std::vector<GraphNode> old = std::exchange(graph.nodes, {});
  std::vector<bool> moved(old.size());
  for (const Promotion& promotion : promotions) {
    moved[promotion.matmul] = true;
    if (promotion.reduction != kNone) moved[promotion.reduction] = true;
  }
  graph.nodes.reserve(old.size());
  std::vector<int32_t> places(old.size());
  auto next = promotions.begin();
  for (int32_t index = 0; index < old.size(); ++index) {
    places[index] = static_cast<int32_t>(graph.nodes.size());
    if (next != promotions.end() && next->add == index) {
      graph.nodes.push_back(std::move(old[next->matmul]));
      if (next->reduction != kNone) graph.nodes.push_back(std::move(old[next->reduction]));
      graph.nodes.back().outputs = old[index].outputs;
      ++next;
    } else if (!moved[index]) {
      graph.nodes.push_back(std::move(old[index]));
    }
  }
  for (GraphNode& node : graph.nodes) {
    if (node.partner != kNone) node.partner = places[node.partner];
  }
}

}  // namespace

absl::Status PromoteBiases(Graph& model, const std::function<bool(TensorId)>& is_annotated,
                           std::vector<Rewrite>& made, const Registry& registry) {
  const std::vector<Promotion> promotions = Matcher(model, is_annotated).FindAll();
  if (promotions.empty()) return absl::OkStatus();
  SPMD_ASSIGN_OR_RETURN(const Op* const linear, registry.Find("linear_v2"));
  LinearCalls calls(model, *linear);
  for (const Promotion& promotion : promotions) {
    SPMD_RETURN_IF_ERROR(calls.Fuse(model.nodes[promotion.matmul], promotion.bias));
    made.push_back({Rewrite::kLinearPromotion, model.nodes[promotion.add].outputs[0]});
  }
  ReplaceAdds(model, promotions);
  return absl::OkStatus();
}

}  // namespace spmd

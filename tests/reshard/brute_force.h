// Every layout and every legal step on a small mesh. It works on the intervals that devices hold,
// so the tensor may be of any size, and it shares nothing with the planner.
#pragma once

#include <algorithm>
#include <cmath>
#include <queue>
#include <utility>
#include <vector>

#include "spmd/pieces.h"
#include "spmd/region.h"
#include "spmd/reshard/plan.h"

namespace spmd {

class LayoutGraph {
 public:
  using PartSet = unsigned;

  struct Node {
    Layout layout;
    PartSet partial;
    std::vector<std::vector<int>> held;  // by device and dimension, an index of `pieces_`
    std::vector<int64_t> volume;         // by device
    std::vector<int64_t> term;
    std::vector<int> shard;  // the first device that holds the same
    // By group and device: how many members hold the same, and how many of them of the same term.
    std::vector<std::vector<std::pair<int, int>>> copies;
    int64_t size;  // of the largest shard
  };

  // `parts` are the primes of `mesh`. The number of pieces of each dimension divides its `grain`,
  // which is at most its size. Elements take one byte.
  LayoutGraph(const Mesh& mesh, AxisParts parts, Shape shape, Shape grain)
      : mesh_(mesh), parts_(std::move(parts)), shape_(std::move(shape)), grain_(std::move(grain)) {
    for (PartSet set = 0; set < 1u << parts_.size(); ++set) {
      auto& groups = groups_.emplace_back();
      for (int device = 0; device < mesh.size(); ++device) {
        groups.push_back(mesh.Group(device, PartsIn(set)));
      }
    }
    AddLayouts({}, 0, grain_[0], 0);
    for (const Intervals& a : pieces_) {
      for (const Intervals& b : pieces_) overlaps_.push_back(Length(Intersect(a, b)));
    }
    for (const Node& from : nodes_) {
      auto& edges = edges_.emplace_back();
      for (int to = 0; to < nodes_.size(); ++to) AddEdges(from, to, edges);
    }
  }

  const std::vector<Node>& nodes() const { return nodes_; }
  TensorSpec TensorOf(const Layout& layout) const { return {shape_, DType::kInt8, layout}; }

  // The least cost of a plan that holds at most `limit` elements. It may make partial only what the
  // target has partial.
  double Least(int from, int to, int64_t limit, const ReshardOptions& options) const {
    std::vector<Link> links;
    for (PartSet set = 0; set < groups_.size(); ++set) {
      const bool timed = options.objective == Objective::kTime;
      links.push_back(timed ? options.cost_model.Along(PartsIn(set)) : Link{0, 1});
    }
    std::vector<double> least(nodes_.size(), HUGE_VAL);
    std::priority_queue<std::pair<double, int>> open;
    open.emplace(least[from] = 0, from);
    while (!open.empty() && open.top().second != to) {
      const auto [negated, node] = open.top();
      open.pop();
      if (-negated > least[node]) continue;
      for (const Edge& edge : edges_[node]) {
        if (edge.kind == StepKind::kExchange && options.portable) continue;
        if (edge.kind == StepKind::kToPartial && (edge.group & ~nodes_[to].partial) != 0) continue;
        const double cost = IsLocal(edge.kind) ? 0 : links[edge.group].Seconds(edge.elements);
        if (cost - negated >= least[edge.to] || nodes_[edge.to].size > limit) continue;
        least[edge.to] = cost - negated;
        open.emplace(negated - cost, edge.to);
      }
    }
    return least[to];
  }

 private:
  struct Edge {
    int to;
    StepKind kind;
    PartSet group;
    double elements;
  };

  AxisParts PartsIn(PartSet set) const {
    AxisParts parts;
    for (size_t i = 0; i < parts_.size(); ++i) {
      if (set >> i & 1) parts.push_back(parts_[i]);
    }
    return parts;
  }

  // Continues `layout` with every list of cuts whose count of pieces divides `count`.
  void AddLayouts(const Layout& layout, int dim, int64_t count, PartSet used) {
    const auto cut = [&](Cut next, PartSet now_used) {
      if (count % next.size != 0) return;
      Layout longer = layout;
      longer.AddCut(dim, next);
      AddLayouts(longer, dim, count / next.size, now_used);
    };
    for (PartSet set = 1; set < 1u << parts_.size(); ++set) {
      AxisParts parts = PartsIn(set);
      MergeParts(parts);
      if ((set & used) == 0 && parts.size() == 1) cut(Cut::By(parts[0]), used | set);
    }
    for (int blocks : {2, 3, 4}) cut(Cut::Blocks(blocks), used);
    if (!layout.cuts(dim).empty() && !layout.cuts(dim).back().is_axis()) return;
    if (dim + 1 < shape_.size()) return AddLayouts(layout, dim + 1, grain_[dim + 1], used);
    for (PartSet partial = 0; partial < 1u << parts_.size(); ++partial) {
      if ((partial & used) == 0) AddNode(layout, partial);
    }
  }

  void AddNode(const Layout& layout, PartSet partial) {
    TensorSpec tensor = TensorOf(layout);
    tensor.layout.SetPartial(PartsIn(partial), Reduce::kSum);
    if (!Normalize(mesh_, tensor).ok()) return;
    if (std::ranges::contains(nodes_, tensor.layout, &Node::layout)) return;
    Node node = {tensor.layout, partial};
    for (int device = 0; device < mesh_.size(); ++device) {
      std::vector<int>& held = node.held.emplace_back();
      int64_t& volume = node.volume.emplace_back(1);
      for (int dim = 0; dim < shape_.size(); ++dim) {
        const Intervals piece = HeldIntervals(shape_[dim], node.layout.cuts(dim), mesh_, device);
        held.push_back(std::ranges::find(pieces_, piece) - pieces_.begin());
        if (held.back() == pieces_.size()) pieces_.push_back(piece);
        volume *= Length(piece);
      }
      node.term.push_back(mesh_.IndexInGroup(device, tensor.layout.partial()));
      node.shard.push_back(std::ranges::find(node.held, held) - node.held.begin());
    }
    CountCopies(node);
    node.size = std::ranges::max(node.volume);
    nodes_.push_back(node);
  }

  void CountCopies(Node& node) const {
    for (const auto& groups : groups_) {
      auto& copies = node.copies.emplace_back(mesh_.size());
      for (int device = 0; device < mesh_.size(); ++device) {
        for (int64_t member : groups[device]) {
          if (node.shard[member] != node.shard[device]) continue;
          ++copies[device].first;
          copies[device].second += node.term[member] == node.term[device];
        }
      }
    }
  }

  // How many elements `giver` holds in `from` and `taker` in `to`.
  int64_t Common(const Node& from, int64_t giver, const Node& to, int64_t taker) const {
    int64_t common = 1;
    for (int dim = 0; dim < shape_.size(); ++dim) {
      common *= overlaps_[from.held[giver][dim] * pieces_.size() + to.held[taker][dim]];
    }
    return common;
  }

  // What holds for every device, given the other members of its group.
  struct Facts {
    bool covered = true;       // the group has all that it needs, of any term
    bool term_covered = true;  // and of its own term
    bool gathered = true;      // it takes all that each member has, and nothing twice
    bool scattered = true;     // the members' new shards make up its old one
    bool swapped = true;       // it takes equally much from each, padding aside, and drops nothing
    bool whole_shards = true;  // as many members have what it needs as need it
  };

  // Two shards of one layout are equal or disjoint, so overlaps with the distinct ones add up.
  Facts FactsOf(const Node& from, const Node& to, PartSet group) const {
    constexpr double kPadding = 1.01;
    Facts facts;
    for (int device = 0; facts.covered && device < mesh_.size(); ++device) {
      const std::vector<int64_t>& members = groups_[group][device];
      const int64_t wanted = to.volume[device];
      double any = 0, of_term = 0, given = 0;
      int holders = 0, takers = 0;
      for (int64_t member : members) {
        const auto [copies, term_copies] = from.copies[group][member];
        const bool same_term = from.term[member] == to.term[device];
        const bool alike = to.shard[member] == to.shard[device];
        const double taken = Common(from, member, to, device);
        const int64_t passed = Common(from, device, to, member);
        any += taken / copies;
        if (same_term) of_term += taken / term_copies;
        given += passed;
        holders += same_term && taken == wanted && taken == from.volume[member];
        takers += to.term[member] == to.term[device] && alike;
        const bool apart = member == device || !alike;
        facts.gathered &= same_term && copies == 1 && taken == from.volume[member];
        facts.scattered &= apart && passed == to.volume[member];
        facts.swapped &=
            same_term && copies == 1 && apart && taken * members.size() <= wanted * kPadding;
      }
      facts.covered &= std::llround(any) == wanted;
      facts.term_covered &= std::llround(of_term) == wanted;
      facts.scattered &= given == from.volume[device];
      facts.swapped &= given == from.volume[device];
      facts.whole_shards &= holders == takers;
    }
    return facts;
  }

  void AddEdges(const Node& from, int index, std::vector<Edge>& edges) const {
    const Node& to = nodes_[index];
    const bool terms_match = std::ranges::equal(from.layout.partial(), to.layout.partial(), {},
                                                &AxisPart::size, &AxisPart::size);
    int64_t missing = 0;
    for (int device = 0; terms_match && device < mesh_.size(); ++device) {
      const bool same_term = from.term[device] == to.term[device];
      missing =
          std::max(missing, to.volume[device] - (same_term ? Common(from, device, to, device) : 0));
    }
    std::vector<PartSet> spanning;  // groups that do the job, so that no larger one does better
    for (PartSet group = 0; group < groups_.size(); ++group) {
      if (!terms_match && (from.partial ^ to.partial) != group) continue;
      if (terms_match &&
          std::ranges::any_of(spanning, [&](PartSet set) { return (set & ~group) == 0; }))
        continue;
      const Facts facts = FactsOf(from, to, group);
      if (!facts.covered) continue;
      const double n = groups_[group][0].size();
      const auto add = [&](StepKind kind, double cost) {
        edges.push_back({index, kind, group, cost});
      };
      if (terms_match) {
        if (!facts.term_covered) continue;
        if (group == 0) return add(StepKind::kSlice, 0);
        add(facts.gathered       ? StepKind::kAllGather
            : facts.swapped      ? StepKind::kAllToAll
            : facts.whole_shards ? StepKind::kPermute
                                 : StepKind::kExchange,
            missing);
        if (edges.back().kind != StepKind::kExchange) spanning.push_back(group);
      } else if ((from.partial & group) == 0) {
        add(StepKind::kToPartial, 0);
      } else if ((to.partial & group) == 0 && facts.scattered) {
        add(StepKind::kReduceScatter, (n - 1) * to.size);
      } else if ((to.partial & group) == 0 && from.held == to.held) {
        add(StepKind::kAllReduce, 2 * (n - 1) / n * to.size);
      }
    }
  }

  Mesh mesh_;
  AxisParts parts_;
  Shape shape_;
  Shape grain_;
  std::vector<Intervals> pieces_;  // all that any device holds of any dimension
  std::vector<int64_t> overlaps_;  // of each pair of them
  std::vector<Node> nodes_;
  std::vector<std::vector<Edge>> edges_;
  std::vector<std::vector<std::vector<int64_t>>> groups_;  // by set of parts, then by device
};

}  // namespace spmd

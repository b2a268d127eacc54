#include "spmd/graph/planning/patterns.h"

#include <algorithm>
#include <map>
#include <tuple>
#include <utility>

#include "absl/strings/str_cat.h"

#include "spmd/graph/planning/annotations.h"

namespace spmd::planning {
namespace {

// The pattern for a tensor in every layer; one stands for both of AdamW's moments.
std::string PatternFor(const Tensor& tensor) {
  std::string pattern = Folded(tensor.name);
  if (tensor.role == Role::kState) pattern.replace(pattern.rfind('.'), pattern.npos, ".exp_avg*");
  return pattern;
}

class PatternWriter {
 public:
  explicit PatternWriter(const GraphPlan& plan) : plan_(plan), graph_(plan.graph) {
    for (TensorId output : graph_.outputs) {
      if (graph_.tensors[output].role == Role::kGradient)
        gradients_[graph_.tensors[output].primal] = output;
    }
  }

  std::vector<Annotation> Run() && {
    KeepThoseOfComputedTensors();
    AddFolded();
    AddExceptions();
    // Whatever the patterns still get wrong, a name of its own puts right. That may change the
    // default of a moment's twin.
    for (int round = 0; round < 2; ++round) {
      for (TensorId t : Wrong()) shard_.push_back(For(graph_.tensors[t].name, t));
    }
    return std::move(shard_);
  }

 private:
  const Layout& LayoutOf(TensorId tensor) const { return plan_.layout(plan_.homes[tensor]); }
  Annotation For(std::string pattern, TensorId tensor) const {
    return {std::move(pattern), LayoutOf(tensor), graph_.type(tensor).rank()};
  }

  bool IsChosen(TensorId tensor) const {
    const Tensor& own = graph_.tensors[tensor];
    return IsSource(own.role) && (own.role != Role::kState || own.primal != kNone);
  }

  // Whether the tensor lies so without a pattern. State follows any other that has one.
  bool IsDefault(TensorId tensor, const std::vector<int32_t>& winners) const {
    const Tensor& own = graph_.tensors[tensor];
    if (own.role != Role::kState)
      return own.role != Role::kInput && LayoutOf(tensor).is_replicated();
    const TensorId twin = own.name.ends_with("_sq") ? tensor - 1 : tensor + 1;
    return LayoutOf(tensor) == LayoutOf(own.primal) &&
           LayoutOf(tensor) == LayoutOf(gradients_.at(own.primal)) &&
           (winners.empty() || winners[twin] == kNone);
  }

  bool Gives(const Annotation& annotation, TensorId tensor) const {
    return annotation.layout == LayoutOf(tensor) && annotation.rank == graph_.type(tensor).rank();
  }

  std::vector<int32_t> Winners(const std::vector<Annotation>& shard) const {
    std::vector<bool> matched;
    return MatchPatterns(graph_, shard, matched);
  }

  std::vector<TensorId> Wrong() const {
    const std::vector<int32_t> winners = Winners(shard_);
    std::vector<TensorId> wrong;
    for (TensorId t = 0; t < winners.size(); ++t) {
      if (IsChosen(t) &&
          !(winners[t] == kNone ? IsDefault(t, winners) : Gives(shard_[winners[t]], t)))
        wrong.push_back(t);
    }
    return wrong;
  }

  // Layers that differ from the rest go by tens, as in "layers.1[0123].up".
  void AddExceptions() {
    std::map<std::tuple<std::string, std::string, int32_t>, std::pair<std::string, TensorId>> tens;
    for (TensorId t : Wrong()) {
      const std::string& name = graph_.tensors[t].name;
      const size_t first = name.find_first_of("0123456789");
      if (first == std::string::npos || name.find_first_of("*?[") != std::string::npos) continue;
      const size_t last = std::min(name.find_first_not_of("0123456789", first), name.size()) - 1;
      std::string ending = name.substr(last + 1);
      if (graph_.tensors[t].role == Role::kState) {
        if (!name.ends_with(".exp_avg")) continue;
        ending += '*';
      }
      auto& [digits, example] =
          tens[{ending, name.substr(0, last), plan_.versions[plan_.homes[t]].layout}];
      digits += name[last];
      example = t;
    }
    for (const auto& [key, group] : tens) {
      const auto& [digits, example] = group;
      shard_.push_back(For(absl::StrCat(std::get<1>(key),
                                        digits.size() > 1 ? absl::StrCat("[", digits, "]") : digits,
                                        std::get<0>(key)),
                           example));
    }
  }

  void KeepThoseOfComputedTensors() {
    const std::vector<int32_t> winners = Winners(plan_.spec.shard);
    std::vector<bool> kept(plan_.spec.shard.size());
    for (TensorId t = 0; t < winners.size(); ++t) {
      if (winners[t] != kNone && !IsChosen(t)) kept[winners[t]] = true;
    }
    for (size_t i = 0; i < kept.size(); ++i) {
      if (kept[i]) shard_.push_back(plan_.spec.shard[i]);
    }
  }

  // Each group of tensors gets the layout that most of them have, unless its pattern would also
  // catch a computed tensor.
  void AddFolded() {
    std::vector<std::string> order;
    std::map<std::string, std::vector<TensorId>> groups;
    for (TensorId t = 0; t < graph_.tensors.size(); ++t) {
      if (!IsChosen(t)) continue;
      const auto [entry, added] = groups.try_emplace(PatternFor(graph_.tensors[t]));
      if (added) order.push_back(entry->first);
      entry->second.push_back(t);
    }
    std::vector<Annotation> folded;
    for (const std::string& pattern : order) {
      absl::flat_hash_map<int32_t, int> counts;
      TensorId usual = kNone;
      int most = 0;
      for (TensorId t : groups[pattern]) {
        if (const int count = ++counts[plan_.versions[plan_.homes[t]].layout]; count > most)
          std::tie(usual, most) = std::pair(t, count);
      }
      if (!IsDefault(usual, {}))
        folded.push_back(
            For(groups[pattern].size() > 1 ? pattern : graph_.tensors[usual].name, usual));
    }
    const std::vector<int32_t> winners = Winners(folded);
    for (TensorId t = 0; t < winners.size(); ++t) {
      if (winners[t] != kNone && !IsChosen(t)) folded[winners[t]].pattern.clear();
    }
    for (Annotation& annotation : folded) {
      if (!annotation.pattern.empty()) shard_.push_back(std::move(annotation));
    }
  }

  const GraphPlan& plan_;
  const Graph& graph_;
  absl::flat_hash_map<TensorId, TensorId> gradients_;  // by parameter
  std::vector<Annotation> shard_;
};

}  // namespace

std::vector<Annotation> PatternsOf(const GraphPlan& plan) { return PatternWriter(plan).Run(); }

}  // namespace spmd::planning

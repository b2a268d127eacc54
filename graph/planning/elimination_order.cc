// The order of elimination, which depends on the couplings and not on their costs.

#include <algorithm>
#include <functional>
#include <queue>
#include <tuple>
#include <utility>

#include "spmd/graph/planning/elimination.h"

namespace spmd::planning {

class Eliminator::Orderer {
 public:
  Orderer(Eliminator& owner, double max_work)
      : owner_(owner), max_work_(max_work), variables_(owner.sizes_.size()) {
    for (int32_t factor = 0; factor < owner_.factors_.size(); ++factor) Attach(factor, 0);
  }

  void Run() {
    for (int32_t v = 0; v < variables_.size(); ++v) {
      variables_[v].done = owner_.sizes_[v] == 1;
      if (!variables_[v].done) Offer(v, false);
    }
    do {
      while (!queue_.empty()) {
        const Rank rank = queue_.top();
        queue_.pop();
        const auto v = static_cast<int32_t>(rank & kIndexMask);
        if (!variables_[v].done && variables_[v].rank == rank) Remove(v);
      }
    } while (Untangle());
  }

 private:
  // Fewer neighbours go first, then less history: the inside of every layer thus goes before what
  // joins layers, and goes alike in each.
  using Rank = uint64_t;
  static constexpr int kIndexBits = 28;
  static constexpr Rank kIndexMask = (Rank{1} << kIndexBits) - 1;
  static constexpr Rank kBlocked = ~Rank{0};
  // A variable with more shared factors is looked at only when no other can go.
  static constexpr int kMaxShared = 12;

  struct Variable {
    absl::InlinedVector<int32_t, 8> factors;  // some of which may be used up
    int32_t shared = 0;                       // those not used up that have another variable
    bool done = false;
    Rank rank = kBlocked;
  };

  void Attach(int32_t factor, int32_t history) {
    histories_.push_back(history);
    const Scope& scope = owner_.factors_[factor].scope;
    for (int32_t v : scope) {
      variables_[v].factors.push_back(factor);
      variables_[v].shared += scope.size() > 1;
    }
  }

  const absl::InlinedVector<int32_t, 8>& FactorsOf(int32_t v) {
    auto& factors = variables_[v].factors;
    factors.erase(std::remove_if(factors.begin(), factors.end(),
                                 [&](int32_t f) { return histories_[f] < 0; }),
                  factors.end());
    return factors;
  }

  // Stops past `most` of them.
  Scope Neighbours(int32_t v, absl::Span<const int32_t> factors, size_t most = SIZE_MAX) const {
    Scope neighbours;
    for (int32_t factor : factors) {
      for (int32_t other : owner_.factors_[factor].scope) {
        if (other != v && std::ranges::count(neighbours, other) == 0) neighbours.push_back(other);
      }
      if (neighbours.size() > most) break;
    }
    return neighbours;
  }

  void Offer(int32_t v, bool thoroughly) {
    Variable& variable = variables_[v];
    const Rank before = std::exchange(variable.rank, kBlocked);
    if (variable.shared > kMaxShared && !thoroughly) return;
    const Scope neighbours = Neighbours(v, FactorsOf(v), kMaxShared);
    double work = owner_.sizes_[v];
    for (int32_t other : neighbours) work *= owner_.sizes_[other];
    if (neighbours.size() > kMaxShared || (neighbours.size() > 2 && work > max_work_)) return;
    Rank history = 0;
    for (int32_t factor : variable.factors) history += histories_[factor];
    variable.rank = ((neighbours.size() << kIndexBits | history) << kIndexBits) | v;
    if (variable.rank != before) queue_.push(variable.rank);
  }

  // Returns the neighbours that the result has.
  Scope AddStep(int32_t v, absl::Span<const int32_t> factors, int32_t history) {
    Scope scope = Neighbours(v, factors);
    for (int32_t factor : factors) {
      history += std::exchange(histories_[factor], -1);
      const Scope& used = owner_.factors_[factor].scope;
      for (int32_t other : used) variables_[other].shared -= used.size() > 1;
    }
    const auto result = static_cast<int32_t>(owner_.factors_.size());
    owner_.steps_.push_back({v, result, {factors.begin(), factors.end()}});
    owner_.factors_.push_back({scope});
    Attach(result, history);
    return scope;
  }

  void Remove(int32_t v) {
    variables_[v].done = true;
    for (int32_t other : AddStep(v, FactorsOf(v), 1)) Offer(other, false);
  }

  // With nothing left to eliminate, sets aside the variables that tie the most together, no two of
  // them neighbours. Returns whether any variable was left.
  bool Untangle() {
    std::vector<std::pair<int32_t, int32_t>> tangled;
    for (int32_t v = 0; v < variables_.size(); ++v) {
      if (variables_[v].done) continue;
      Offer(v, true);
      tangled.emplace_back(-variables_[v].shared, v);
    }
    if (!queue_.empty() || tangled.empty()) return !tangled.empty();
    std::sort(tangled.begin(), tangled.end());
    std::vector<bool> spared(variables_.size());
    for (const auto& [negated, v] : tangled) {
      if (3 * negated > 2 * tangled[0].first) break;
      if (spared[v]) continue;
      variables_[v].done = owner_.set_aside_[v] = true;
      for (int32_t factor : FactorsOf(v)) {
        for (int32_t other : AddStep(v, {factor}, 0)) spared[other] = true;
      }
    }
    for (int32_t v = 0; v < variables_.size(); ++v) {
      if (spared[v]) Offer(v, false);
    }
    return true;
  }

  Eliminator& owner_;
  double max_work_;
  std::vector<Variable> variables_;
  std::vector<int32_t> histories_;  // by factor: the variables eliminated into it; -1 once used up
  std::priority_queue<Rank, std::vector<Rank>, std::greater<>> queue_;
};

Eliminator::Eliminator(std::vector<int32_t> sizes, absl::Span<const Coupling> couplings,
                       double max_work)
    : sizes_(std::move(sizes)), set_aside_(sizes_.size()) {
  factors_.reserve(2 * sizes_.size() + couplings.size());
  steps_.reserve(sizes_.size());
  // A variable with one value is in no scope.
  const auto add = [&](std::initializer_list<int32_t> variables, const Table* table) {
    Factor& factor = factors_.emplace_back(Factor{{}, table});
    for (int32_t v : variables) {
      if (sizes_[v] > 1) factor.scope.push_back(v);
    }
  };
  for (int32_t v = 0; v < sizes_.size(); ++v) add({v}, nullptr);
  for (const Coupling& coupling : couplings) add({coupling.first, coupling.second}, coupling.table);
  given_factors_ = factors_.size();
  Orderer(*this, max_work).Run();
}

}  // namespace spmd::planning

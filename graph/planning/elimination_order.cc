// The order of elimination, which depends on the couplings and not on the variables' own costs.

#include <algorithm>
#include <functional>
#include <queue>
#include <tuple>
#include <utility>

#include "spmd/graph/planning/elimination.h"
#include "spmd/graph/planning/pool.h"

namespace spmd::planning {

class Eliminator::Orderer {
 public:
  Orderer(Eliminator& owner, double max_work)
      : owner_(owner), max_work_(max_work), variables_(owner.sizes_.size()) {
    absl::flat_hash_map<const Table*, double> largest;
    for (int32_t index = 0; index < owner_.factors_.size(); ++index) {
      const Factor& factor = owner_.factors_[index];
      const auto find = [&] { return std::ranges::max(*factor.table); };
      Attach(index, 0, factor.scope.size() < 2 ? 0 : Remembered(largest, factor.table, find));
    }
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

  // Knots whose losses differ by less than this factor are undone together.
  static constexpr double kAlike = 1.5;

  using Factors = absl::InlinedVector<int32_t, 8>;

  struct Variable {
    Factors factors;     // some of which may be used up
    int32_t shared = 0;  // those not used up that have another variable
    bool done = false;
    Rank rank = kBlocked;
  };

  void Attach(int32_t factor, int32_t history, double stake) {
    histories_.push_back(history);
    stakes_.push_back(stake);
    const Scope& scope = owner_.factors_[factor].scope;
    for (int32_t v : scope) {
      variables_[v].factors.push_back(factor);
      variables_[v].shared += scope.size() > 1;
    }
  }

  const Factors& FactorsOf(int32_t v) {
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
        if (other != v && !std::ranges::contains(neighbours, other)) neighbours.push_back(other);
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
    Attach(result, history, scope.size() < 2 ? 0 : StakeOf(factors, scope));
    return scope;
  }

  void Remove(int32_t v) {
    variables_[v].done = true;
    for (int32_t other : AddStep(v, FactorsOf(v), 1)) Offer(other, false);
  }

  // A chain ties its ends together no more than its weakest link does.
  double StakeOf(absl::Span<const int32_t> factors, const Scope& scope) const {
    double stake = scope.size() == 2 ? kInfinite : 0;
    for (int32_t end : scope) {
      double sum = 0;
      for (int32_t factor : factors)
        sum += std::ranges::contains(owner_.factors_[factor].scope, end) ? stakes_[factor] : 0;
      stake = scope.size() == 2 ? std::min(stake, sum) : std::max(stake, sum);
    }
    return stake;
  }

  // What is lost at most by loosening one factor, or by setting a variable aside, for each tie
  // that it undoes.
  struct Knot {
    double loss;
    int32_t variable;
    int32_t factor;  // negative for the whole variable

    friend auto operator<=>(const Knot&, const Knot&) = default;
  };

  std::vector<Knot> Knots() {
    std::vector<Knot> knots;
    for (int32_t v = 0; v < variables_.size(); ++v) {
      if (variables_[v].done) continue;
      double most = 0;
      for (int32_t factor : FactorsOf(v)) {
        const Scope& scope = owner_.factors_[factor].scope;
        if (scope.size() > 1) most = std::max(most, stakes_[factor]);
        if (scope.size() == 2 && scope[1] == v) knots.push_back({stakes_[factor], v, factor});
      }
      knots.push_back({most / std::max(variables_[v].shared - 2, 1), v, -1});
    }
    std::sort(knots.begin(), knots.end());
    return knots;
  }

  // With nothing left to eliminate, undoes the knots that lose the least. No two variables that are
  // set aside together are neighbours. Returns whether any variable was left.
  bool Untangle() {
    for (int32_t v = 0; v < variables_.size(); ++v) {
      if (!variables_[v].done) Offer(v, true);
    }
    if (!queue_.empty()) return true;
    const std::vector<Knot> knots = Knots();
    std::vector<bool> touched(variables_.size());
    for (const auto& [loss, v, factor] : knots) {
      if (loss > kAlike * knots[0].loss) break;
      if (factor >= 0 ? histories_[factor] < 0 : touched[v]) continue;
      touched[v] = true;
      if (factor < 0) variables_[v].done = owner_.set_aside_[v] = true;
      for (int32_t loosened : factor < 0 ? FactorsOf(v) : Factors{factor}) {
        for (int32_t other : AddStep(v, {loosened}, 0)) touched[other] = true;
        owner_.steps_.back().only_loosens = factor >= 0;
      }
      owner_.is_exact_ = false;
    }
    for (int32_t v = 0; v < variables_.size(); ++v) {
      if (touched[v] && !variables_[v].done) Offer(v, false);
    }
    return !knots.empty();
  }

  Eliminator& owner_;
  double max_work_;
  std::vector<Variable> variables_;
  std::vector<int32_t> histories_;  // by factor: the variables eliminated into it; -1 once used up
  std::vector<double> stakes_;  // by factor: the most that its variables can lose by disagreeing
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

#include "spmd/graph/planning/elimination.h"

#include <algorithm>
#include <utility>

#include "spmd/graph/planning/pool.h"

namespace spmd::planning {
namespace {

// Costs that differ by less than this share are ties: sums in another order round differently.
constexpr double kTie = 1e-13;
// How often variables that were set aside are picked anew, unless the cost is this near the bound.
constexpr int kMaxRounds = 3;
constexpr double kCloseEnough = 1e-4;

// A factor as one step sees it.
struct Term {
  const double* entries;
  size_t along = 0;   // its stride along the variable that goes
  size_t across = 0;  // and along the last one that stays
  absl::InlinedVector<size_t, 4> outer;
};

// By row. Merged chains leave few.
std::vector<std::vector<uint32_t>> FiniteColumns(const Table& matrix, size_t width) {
  std::vector<std::vector<uint32_t>> columns(matrix.size() / width);
  for (size_t row = 0; row < columns.size(); ++row) {
    for (uint32_t column = 0; column < width; ++column) {
      if (matrix[row * width + column] != kInfinite) columns[row].push_back(column);
    }
  }
  return columns;
}

}  // namespace

// The result is made a row at a time, as a product of a vector and a matrix in which sums stand
// for products and minima for sums.
Table Eliminator::Combine(const Step& step, int32_t only) {
  const Scope& scope = factors_[step.result].scope;
  const size_t outer_rank = scope.empty() ? 0 : scope.size() - 1;
  const size_t width = scope.empty() ? 1 : sizes_[scope.back()];
  const size_t count = only < 0 ? sizes_[step.variable] : 1;
  absl::InlinedVector<Term, 6> in_vector;
  absl::InlinedVector<Term, 6> in_matrix;
  bool matrix_varies = false;
  for (int32_t index : step.factors) {
    const Factor& factor = factors_[index];
    Term term{factor.table->data()};
    term.outer.resize(outer_rank);
    size_t stride = 1;
    bool outer = false;
    for (size_t i = factor.scope.size(); i-- > 0; stride *= sizes_[factor.scope[i]]) {
      const size_t place = std::ranges::find(scope, factor.scope[i]) - scope.begin();
      (place == scope.size() ? term.along
       : place == outer_rank ? term.across
                             : term.outer[place]) += stride;
      outer |= place < outer_rank;
    }
    term.entries += term.along * std::max(only, 0);
    matrix_varies |= outer && term.across != 0;
    (term.across == 0 ? in_vector : in_matrix).push_back(std::move(term));
  }

  size_t rows = 1;
  for (size_t i = 0; i < outer_rank; ++i) rows *= sizes_[scope[i]];
  Table result(rows * width, kInfinite);
  Table vector(count);
  Table matrix(count * width);
  std::vector<std::vector<uint32_t>> finite;
  for (size_t row = 0; row < rows && (row % 64 != 0 || !is_over()); ++row) {
    const auto start = [&](const Term& term) {
      const double* entries = term.entries;
      for (size_t i = outer_rank, rest = row; i-- > 0; rest /= sizes_[scope[i]]) {
        entries += rest % sizes_[scope[i]] * term.outer[i];
      }
      return entries;
    };
    std::ranges::fill(vector, 0);
    for (const Term& term : in_vector) {
      const double* entries = start(term);
      for (size_t v = 0; v < count; ++v) vector[v] += entries[v * term.along];
    }
    if (row == 0 || matrix_varies) {
      std::ranges::fill(matrix, 0);
      for (const Term& term : in_matrix) {
        const double* entries = start(term);
        for (size_t v = 0; v < count; ++v) {
          for (size_t w = 0; w < width; ++w)
            matrix[v * width + w] += entries[v * term.along + w * term.across];
        }
      }
    }
    if (row == 0 && !matrix_varies && rows > 1) finite = FiniteColumns(matrix, width);
    double* const out = &result[row * width];
    for (size_t v = 0; v < count; ++v) {
      const double cost = vector[v];
      if (cost == kInfinite) continue;
      const double* const costs = &matrix[v * width];
      if (!finite.empty() && finite[v].size() < width / 4) {
        for (uint32_t w : finite[v]) out[w] = std::min(out[w], cost + costs[w]);
      } else {
        for (size_t w = 0; w < width; ++w) out[w] = std::min(out[w], cost + costs[w]);
      }
    }
  }
  effort_ += static_cast<double>(rows * count * width);
  return result;
}

double Eliminator::Eliminate(absl::Span<const int32_t> held) {
  made_.clear();
  using Key = absl::InlinedVector<uintptr_t, 16>;
  absl::flat_hash_map<Key, const Table*> done;
  Key key;
  for (const Step& step : steps_) {
    const Scope& scope = factors_[step.result].scope;
    const int32_t only = (set_aside_[step.variable] || step.only_loosens) && !held.empty()
                             ? held[step.variable]
                             : -1;
    key.assign(1, only);
    for (int32_t index : step.factors) {
      uintptr_t places = 0;
      for (int32_t v : factors_[index].scope)
        places = places << 4 | (std::ranges::find(scope, v) - scope.begin() + 1);
      key.push_back(reinterpret_cast<uintptr_t>(factors_[index].table));
      key.push_back(places);
    }
    key.push_back(scope.size());
    factors_[step.result].table = Remembered(
        done, key, [&]() -> const Table* { return &made_.emplace_back(Combine(step, only)); });
  }
  effort_ += 100 * static_cast<double>(steps_.size());
  double cost = 0;
  for (const Factor& factor : factors_) cost += factor.scope.empty() ? (*factor.table)[0] : 0;
  return cost;
}

double Eliminator::CostAt(const Factor& factor, absl::Span<const int32_t> picks) const {
  size_t index = 0;
  for (int32_t v : factor.scope) index = index * sizes_[v] + picks[v];
  return (*factor.table)[index];
}

void Eliminator::PickBest(int32_t variable, absl::Span<const int32_t> factors,
                          std::vector<int32_t>& picks) const {
  int32_t best = 0;
  double least = kInfinite;
  for (int32_t value = 0; value < sizes_[variable]; ++value) {
    picks[variable] = value;
    double cost = 0;
    for (int32_t factor : factors) cost += CostAt(factors_[factor], picks);
    if (cost < least * (1 - kTie)) std::tie(best, least) = std::pair(value, cost);
  }
  picks[variable] = best;
}

// Each variable takes its best value for those that went after it.
void Eliminator::Pick(std::vector<int32_t>& picks) const {
  absl::InlinedVector<int32_t, 8> factors;
  for (size_t i = steps_.size(); i-- > 0;) {
    if (steps_[i].only_loosens) continue;
    const int32_t variable = steps_[i].variable;
    factors.insert(factors.end(), steps_[i].factors.begin(), steps_[i].factors.end());
    if (i > 0 && steps_[i - 1].variable == variable && !steps_[i - 1].only_loosens) continue;
    PickBest(variable, factors, picks);
    factors.clear();
  }
}

Solution Eliminator::Solve(absl::Span<const Table* const> own) {
  for (size_t v = 0; v < own.size(); ++v) factors_[v].table = own[v];
  Solution solution{std::vector<int32_t>(sizes_.size())};
  solution.cost = solution.bound = Eliminate({});
  Pick(solution.picks);
  if (is_exact_) return solution;
  solution.cost = kInfinite;
  std::vector<int32_t> picks = solution.picks;
  for (int round = 0;; ++round) {
    double cost = 0;
    for (size_t i = 0; i < given_factors_; ++i) cost += CostAt(factors_[i], picks);
    if (cost < solution.cost * (1 - kTie)) {
      std::tie(solution.picks, solution.cost) = std::pair(picks, cost);
    } else if (round > 1) {
      break;
    }
    if (round == kMaxRounds || cost <= solution.bound * (1 + kCloseEnough)) break;
    Eliminate(picks);
    Pick(picks);
  }
  return solution;
}

}  // namespace spmd::planning

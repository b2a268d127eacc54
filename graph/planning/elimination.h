// Picks one value for each variable so that a sum of costs, each of one or two variables, is least.
//
// Variables are eliminated one by one, chains first: the costs that touch one become a single table
// over its neighbours. Equal steps are done once, so all repeats of a layer cost as much as one.
#pragma once

#include <cstdint>
#include <deque>
#include <functional>
#include <limits>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "absl/types/span.h"

namespace spmd::planning {

inline constexpr double kInfinite = std::numeric_limits<double>::infinity();

// Costs in row-major order over some variables. A cost may be infinite.
using Table = std::vector<double>;

// The cost of a pair of values: `table` has a row for each value of `first`.
struct Coupling {
  int32_t first;
  int32_t second;
  const Table* table;
};

struct Solution {
  std::vector<int32_t> picks;
  double cost = 0;
  // No picks cost less. It is below `cost` only where the variables are too entangled to be
  // eliminated exactly.
  double bound = 0;
};

class Eliminator {
 public:
  // `sizes` gives each variable's number of values. Tables must outlive this, and equal ones
  // should be one object. A step may visit `max_work` entries, or more if it ends a chain.
  Eliminator(std::vector<int32_t> sizes, absl::Span<const Coupling> couplings, double max_work);

  // `own` has each variable's table of its own. Ties go to the earlier value.
  Solution Solve(absl::Span<const Table* const> own);

  // How many entries all calls of Solve have visited.
  double effort() const { return effort_; }

  // Once this holds, Solve hurries to a meaningless end.
  std::function<bool()> is_over = [] { return false; };

 private:
  using Scope = absl::InlinedVector<int32_t, 4>;

  // The first factors are the variables' own.
  struct Factor {
    Scope scope;
    const Table* table;
  };

  // Sums `factors`, and takes the least over `variable` into the factor `result`.
  struct Step {
    int32_t variable;
    int32_t result;
    absl::InlinedVector<int32_t, 6> factors;
    bool only_loosens = false;  // the variable stays, and this factor no longer binds it
  };

  class Orderer;

  // Eliminates every variable, and returns the least cost. A variable that has been set aside
  // has the value in `held` or, if that is empty, whichever suits each of its factors.
  double Eliminate(absl::Span<const int32_t> held);
  void Pick(std::vector<int32_t>& picks) const;
  void PickBest(int32_t variable, absl::Span<const int32_t> factors,
                std::vector<int32_t>& picks) const;
  double CostAt(const Factor& factor, absl::Span<const int32_t> picks) const;
  Table Combine(const Step& step, int32_t only);

  std::vector<int32_t> sizes_;
  std::vector<Factor> factors_;
  size_t given_factors_ = 0;
  std::vector<Step> steps_;
  std::vector<bool> set_aside_;  // by variable; it has a step for each factor
  bool is_exact_ = true;
  std::deque<Table> made_;
  double effort_ = 0;
};

}  // namespace spmd::planning

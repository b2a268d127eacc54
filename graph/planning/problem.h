// The choice among all sites' menus, as tables of costs.
#pragma once

#include <deque>
#include <optional>
#include <vector>

#include "spmd/graph/planning/elimination.h"
#include "spmd/graph/planning/menus.h"

namespace spmd::planning {

// What the tables count.
struct Pricing {
  // Latency, and the work of light ops, only decide among plans of equal traffic.
  bool least_traffic = false;
  // A light op takes its main input in the cuts that it comes in, if it can.
  bool merges_chains = false;
  // A gradient's all-reduce that a bucket could take pays only its share of the latency. If this is
  // set, only one over exactly these axes does.
  std::optional<AxisSet> bucketed_axes;
};

// The menus must not change while it lasts.
class Problem {
 public:
  Problem(Menus& menus, Pricing pricing);

  // By site, the seconds that each of its choices takes, without the reshards around it.
  const std::vector<const Table*>& own_costs() const { return own_; }

  // Picks from every menu for the least sum of `own` and of the reshards' seconds.
  Solution Solve(absl::Span<const Table* const> own) { return eliminator_->Solve(own); }
  double effort() const { return eliminator_->effort(); }

 private:
  double Weigh(Price price, bool heavy = false) const;
  double Reshard(const SiteLink& link, LayoutId from, LayoutId to, bool gradient);
  void AddCosts(const SiteLink& link, bool gradient, Table& table);
  void ForbidOtherCuts(const SiteLink& link, Table& table);

  Menus& menus_;
  Pricing pricing_;
  std::deque<Table> tables_;
  std::vector<const Table*> own_;
  std::optional<Eliminator> eliminator_;
};

}  // namespace spmd::planning

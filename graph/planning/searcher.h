// Finds the fastest plan that fits, among all the choices of the menus.
#pragma once

#include <chrono>
#include <optional>
#include <vector>

#include "spmd/graph/planning/burdens.h"
#include "spmd/graph/planning/stages.h"
#include "spmd/graph/search.h"
#include "spmd/graph/summary.h"

namespace spmd::planning {

// What the smallest plan needs, by the error of a search in which nothing fits; else INT64_MAX.
int64_t SmallestBytes(const absl::Status& error);

// The tables price each choice alone, and so only propose: a plan counts with the time and the peak
// that Summarize finds for it.
class Searcher {
 public:
  // The arguments must outlive it.
  Searcher(Prepared& prepared, const PlanSpec& spec, const SearchOptions& options);

  absl::StatusOr<SearchResult> Run();
  // Whether the fastest plan did not fit.
  bool was_limited() const { return was_limited_; }

 private:
  // A solution of the tables at some price of memory.
  struct Proposal {
    std::vector<int32_t> picks;
    double seconds;  // these two are the tables'
    double bytes;
    bool fits;
  };

  struct Tables {
    Tables(Menus& menus, Pricing pricing)
        : problem(menus, pricing), burdens(menus, problem), bounds(!pricing.bucketed_axes) {}

    Problem problem;
    Burdens burdens;
    bool bounds;  // they never overstate a plan's time
  };

  // Keeps the plan of `picks` if it is the best so far, and returns whether it fits.
  bool Try(absl::Span<const int32_t> picks);
  Proposal Propose(Tables& tables, double rate, Charged charged);
  // Finds the price of memory at which the plans start to fit.
  void Balance(Tables& tables, const Proposal& fastest, Charged charged);
  // The proposal of least memory, with charges added for as long as new peaks turn up.
  Proposal Smallest(Tables& tables, Charged charged);
  // Gives as many layers as fit the faster choices, and the others the smaller ones.
  void Blend(const Proposal& fast, const Proposal& small);
  // Tries every value of each site from `site` on that the bounds leave a chance. Returns false if
  // it had to give up.
  bool Branch(Tables& tables, size_t site, std::vector<int32_t>& fixed);

  // The search on the full menus.
  void SearchAll();
  // A bucket pays one latency, however few gradients it has. On a small model that may be more than
  // all else, so this tries no bucket, and a bucket over each set of axes alone.
  void TryBuckets(bool merges_chains);
  // With no plan that fits, tries prices of memory at which temporaries may happen to be smaller.
  void Scan(Tables& tables, const Proposal& fastest);

  // Whether time is up, or the search has failed.
  bool IsOver();
  // The same, or the best plan is within `gap` of the bound.
  bool IsDone(double gap);

  Prepared& prepared_;
  const PlanSpec& spec_;
  const SearchOptions& options_;
  const std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
  const double limit_;
  Context context_;
  Sites sites_;
  std::optional<Menus> menus_;
  absl::Status status_;

  std::optional<GraphPlan> best_;  // without its graph
  double best_seconds_ = kInfinite;
  double bound_ = 0;
  double best_rate_ = 0;  // the price of memory that gave the bound
  std::optional<Memory> smallest_;
  Ids peak_sites_;  // of the last plan that did not fit
  bool was_limited_ = false;
  double next_poll_ = 0;
  double branch_effort_ = 0;
};

}  // namespace spmd::planning

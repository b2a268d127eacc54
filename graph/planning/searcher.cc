#include "spmd/graph/planning/searcher.h"

#include <algorithm>
#include <utility>

#include "absl/strings/cord.h"
#include "absl/strings/numbers.h"

#include "spmd/error.h"
#include "spmd/graph/planning/completion.h"
#include "spmd/graph/planning/partition.h"
#include "spmd/units.h"

namespace spmd::planning {
namespace {

// The share by which a plan may lie above the bound for no further method to be tried, and for a
// method to stop; and the share that is only rounding.
constexpr double kGoodGap = 0.01;
constexpr double kCloseGap = 0.002;
constexpr double kRounding = 1e-9;
// Seconds per byte: at this price only memory counts.
constexpr double kDearMemory = 1e-3;
constexpr int kMaxRates = 16;
constexpr char kSmallestBytes[] = "spmd/smallest_bytes";
// Branching is for small graphs, and visits at most so many entries of tables.
constexpr size_t kMaxSitesToBranch = 48;
constexpr double kMaxBranchEffort = 5e7;
constexpr double kEffortOfTrying = 5e3;  // for each site

// Those of the ops around the action during which the most is held.
Ids SitesAtPeak(const GraphPlan& plan, const Summary& summary, const Sites& sites) {
  constexpr int64_t kReach = 3;
  const int64_t peak = std::ranges::max_element(summary.held) - summary.held.begin();
  Ids found;
  for (int64_t i = std::max<int64_t>(peak - kReach, 0);
       i < std::min(peak + kReach, std::ssize(plan.actions)); ++i) {
    const int32_t index = plan.actions[i].node;
    if (index == kNone) continue;
    const GraphNode& node = plan.graph.nodes[index];
    AddDistinct(sites.site_of[node.kind == GraphNode::kGradient ? node.partner : index], found);
  }
  return found;
}

}  // namespace

int64_t SmallestBytes(const absl::Status& error) {
  int64_t bytes = 0;
  const bool known = absl::SimpleAtoi(
      std::string(error.GetPayload(kSmallestBytes).value_or(absl::Cord())), &bytes);
  return known ? bytes : INT64_MAX;
}

Searcher::Searcher(Prepared& prepared, const PlanSpec& spec, const SearchOptions& options)
    : prepared_(prepared),
      spec_(spec),
      options_(options),
      limit_(spec.memory_limit ? static_cast<double>(*spec.memory_limit) : kInfinite),
      context_(prepared.graph, spec) {}

// The clock is read often, and the caller's poll at most once in a while.
bool Searcher::IsOver() {
  constexpr double kPollSeconds = 0.01;
  const double taken =
      std::chrono::duration<double>(std::chrono::steady_clock::now() - start_).count();
  if (options_.poll && status_.ok() && taken >= next_poll_) {
    status_ = options_.poll();
    next_poll_ = taken + kPollSeconds;
  }
  return !status_.ok() || (best_ && taken >= options_.time_limit.value_or(kInfinite));
}

bool Searcher::IsDone(double gap) { return IsOver() || best_seconds_ <= bound_ * (1 + gap); }

bool Searcher::Try(absl::Span<const int32_t> picks) {
  absl::StatusOr<GraphPlan> partitioned = Partition(*menus_, picks);
  if (!partitioned.ok()) {
    status_.Update(partitioned.status());
    return false;
  }
  // The plan borrows the graph.
  GraphPlan plan =
      Finish(*std::move(partitioned), {std::move(prepared_.graph), prepared_.rewrites}, spec_);
  const Summary summary = Summarize(plan);
  if (static_cast<double>(summary.peak.total()) > limit_)
    peak_sites_ = SitesAtPeak(plan, summary, sites_);
  prepared_.graph = std::move(plan.graph);
  if (!smallest_ || summary.peak.total() < smallest_->total()) smallest_ = summary.peak;
  if (static_cast<double>(summary.peak.total()) > limit_) return false;
  if (summary.seconds < best_seconds_) {
    best_seconds_ = summary.seconds;
    best_ = std::move(plan);
  }
  return true;
}

// Whatever fits takes at least the least of seconds + rate * (bytes - limit).
Searcher::Proposal Searcher::Propose(Tables& tables, double rate, Charged charged) {
  Solution solution = tables.problem.Solve(tables.burdens.Costs(rate, charged));
  if (IsOver()) return {std::move(solution.picks), 0, 0, false};
  const double bound = solution.bound - (rate > 0 ? rate * limit_ : 0);
  if (tables.bounds && charged == Charged::kHeld && bound > bound_)
    std::tie(bound_, best_rate_) = std::pair(bound, rate);
  const double bytes = tables.burdens.Bytes(solution.picks, charged);
  const bool fits = Try(solution.picks);
  return {std::move(solution.picks), solution.cost - rate * bytes, bytes, fits};
}

Searcher::Proposal Searcher::Smallest(Tables& tables, Charged charged) {
  const auto note_peaks = [&] {
    bool news = false;
    for (int32_t site : peak_sites_) news |= tables.burdens.NotePeak(site);
    return news;
  };
  note_peaks();
  for (int round = 1;; ++round) {
    Proposal small = Propose(tables, kDearMemory, charged);
    if (small.fits || charged == Charged::kHeld || round == kMaxRates || !note_peaks() ||
        IsDone(kCloseGap))
      return small;
  }
}

// Each price is that at which the two nearest proposals cost the same.
void Searcher::Balance(Tables& tables, const Proposal& fastest, Charged charged) {
  if (fastest.fits || IsDone(kCloseGap)) return;
  Proposal small = Smallest(tables, charged);
  // Even where no plan comes of it, the price at which the tables' own bytes fit gives a bound.
  const bool for_bound = !small.fits;
  if (for_bound && (charged != Charged::kHeld || fastest.bytes <= limit_ || small.bytes > limit_))
    return;
  Proposal fast = fastest;
  fast.bytes = tables.burdens.Bytes(fast.picks, charged);
  for (int round = 0; round < kMaxRates && fast.bytes > small.bytes && !IsDone(kCloseGap);
       ++round) {
    const double rate = std::max(0.0, (small.seconds - fast.seconds) / (fast.bytes - small.bytes));
    Proposal next = Propose(tables, rate, charged);
    if (next.seconds + rate * next.bytes >=
        (fast.seconds + rate * fast.bytes) * (1 - kCloseGap / 4))
      break;
    ((for_bound ? next.bytes <= limit_ : next.fits) ? small : fast) = std::move(next);
  }
  if (!for_bound) Blend(fast, small);
}

void Searcher::Blend(const Proposal& fast, const Proposal& small) {
  std::vector<int32_t> borders;  // the nodes at which the two start to differ
  for (size_t site = 0; site < fast.picks.size(); ++site) {
    if (fast.picks[site] != small.picks[site]) borders.push_back(sites_.sites[site].node);
  }
  std::sort(borders.begin(), borders.end());
  borders.erase(std::unique(borders.begin(), borders.end()), borders.end());
  std::vector<int32_t> picks = small.picks;
  for (size_t fitting = 0, too_many = borders.size();
       fitting + 1 < too_many && !IsDone(kCloseGap);) {
    const size_t middle = (fitting + too_many) / 2;
    for (size_t site = 0; site < picks.size(); ++site) {
      picks[site] = (sites_.sites[site].node < borders[middle] ? fast : small).picks[site];
    }
    (Try(picks) ? fitting : too_many) = middle;
  }
}

bool Searcher::Branch(Tables& tables, size_t site, std::vector<int32_t>& fixed) {
  if (branch_effort_ > kMaxBranchEffort || IsDone(kRounding)) return false;
  for (const double rate : {0.0, best_rate_, kDearMemory}) {
    std::vector<const Table*> costs = tables.burdens.Costs(rate, Charged::kHeld);
    std::vector<Table> narrowed(fixed.size());
    for (size_t i = 0; i < fixed.size(); ++i) {
      narrowed[i].assign(costs[i]->size(), kInfinite);
      narrowed[i][fixed[i]] = (*costs[i])[fixed[i]];
      costs[i] = &narrowed[i];
    }
    const double before = tables.problem.effort();
    const Solution solution = tables.problem.Solve(costs);
    branch_effort_ += tables.problem.effort() - before;
    if (IsOver()) return false;
    const double bound = solution.bound - (rate > 0 ? rate * limit_ : 0);
    if (bound >= best_seconds_ * (1 - kRounding) || solution.bound == kInfinite) return true;
    if (rate == 0) {
      Try(solution.picks);
      branch_effort_ += kEffortOfTrying * static_cast<double>(costs.size());
    }
    if (limit_ == kInfinite) break;
  }
  if (site == sites_.sites.size()) return true;
  bool complete = true;
  for (size_t value = 0; complete && value < menus_->list(menus_->of_site[site]).size(); ++value) {
    fixed.push_back(static_cast<int32_t>(value));
    complete = Branch(tables, site + 1, fixed);
    fixed.pop_back();
  }
  return complete;
}

void Searcher::Scan(Tables& tables, const Proposal& fastest) {
  for (const Charged charged : {Charged::kHeld, Charged::kAtPeaks}) {
    for (const double share : {0.1, 0.3, 1.0, 3.0, 10.0, 100.0}) {
      if (best_ || IsOver()) return;
      Propose(tables, share * fastest.seconds / std::max(fastest.bytes, 1.0), charged);
    }
  }
}

void Searcher::TryBuckets(bool merges_chains) {
  constexpr AxisSet kMaxSets = 8;
  double latency = 0;
  AxisSet long_axes = 0;
  for (int axis = 0; axis < spec_.mesh.rank(); ++axis) {
    if (spec_.mesh.shape()[axis] == 1) continue;
    long_axes |= AxisSet{1} << axis;
    latency = std::max(latency, spec_.network.Along(axis).latency);
  }
  if (latency < kCloseGap * best_seconds_) return;
  AxisSet axes = 0;
  for (AxisSet tried = 0; tried < kMaxSets && !IsDone(kGoodGap); ++tried) {
    Tables tables(*menus_, {.merges_chains = merges_chains, .bucketed_axes = axes});
    const Proposal fastest = Propose(tables, 0, Charged::kHeld);
    Balance(tables, fastest, Charged::kHeld);
    Balance(tables, fastest, Charged::kAtPeaks);
    axes = (axes - long_axes) & long_axes;  // the next subset
    if (axes == 0) break;
  }
}

void Searcher::SearchAll() {
  Widen(*menus_);
  if (IsOver()) return;
  const bool large = sites_.sites.size() > kMaxSitesToBranch;
  Tables tables(*menus_, {.merges_chains = large});
  if (IsOver()) return;
  const Proposal fastest = Propose(tables, 0, Charged::kHeld);
  was_limited_ = !fastest.fits;
  Balance(tables, fastest, Charged::kHeld);
  if (!IsDone(kGoodGap)) Balance(tables, fastest, Charged::kAtPeaks);
  Scan(tables, fastest);
  if (best_ && spec_.bucket_bytes > 0) TryBuckets(large);
  std::vector<int32_t> fixed;
  if (!large && Branch(tables, 0, fixed)) bound_ = best_seconds_;
}

absl::StatusOr<SearchResult> Searcher::Run() {
  SPMD_ASSIGN_OR_RETURN(context_.annotated, Annotate(prepared_.graph, spec_, context_.layouts));
  sites_ = FindSites(context_);
  Menus& menus = menus_.emplace(context_, sites_);
  SPMD_RETURN_IF_ERROR(Complete(menus));
  Problem annotated(menus, {.least_traffic = true});
  Try(annotated.Solve(annotated.own_costs()).picks);
  context_.is_over = [this] { return IsOver(); };
  if (!IsDone(kRounding)) SearchAll();
  SPMD_RETURN_IF_ERROR(status_);
  if (!best_) {
    absl::Status error = Invalid("memory_limit", "is ", BytesText(limit_),
                                 ", but the smallest plan found needs ", ToText(*smallest_));
    const std::string bytes = absl::StrCat(smallest_->total());
    error.SetPayload(kSmallestBytes, absl::Cord(absl::string_view(bytes)));
    return error;
  }
  best_->graph = std::move(prepared_.graph);
  // Two streams can at best halve the time.
  return SearchResult{*std::move(best_),
                      std::min(best_seconds_, spec_.overlap ? bound_ / 2 : bound_)};
}

}  // namespace spmd::planning

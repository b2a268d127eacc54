#include "spmd/reshard/within.h"

#include <algorithm>
#include <optional>
#include <utility>
#include <vector>

#include "spmd/pieces.h"
#include "spmd/reshard/alignment.h"
#include "spmd/reshard/atoms.h"
#include "spmd/reshard/direct.h"
#include "spmd/reshard/search.h"
#include "spmd/reshard/traffic.h"

namespace spmd {
namespace {

// No waypoint is tried once the searches for a request have taken this much effort.
constexpr int64_t kEffortForWaypoints = 400;
// Nor on a larger mesh, where pricing a step between uneven cuts may look at too many devices.
constexpr int64_t kMaxDevicesForWaypoints = 1024;

// The direct plan where it meets the lower bound, and otherwise the better of it and the search's.
Searched PlanLeg(const Problem& problem, int64_t limit) {
  const Objective objective = problem.options.objective;
  const Link best = problem.options.cost_model.Best(problem.mesh);
  std::optional<Plan> direct = DirectPlan(problem);
  const bool partial = problem.from.layout.is_partial() || problem.to.is_partial();
  const double bound =
      direct && !partial ? direct->bytes : LeastBytes(problem.mesh, problem.from, problem.to);
  if (direct) {
    direct->lower_bound_bytes = bound;
    if (MeetsBound(*direct, best, objective)) return {*std::move(direct)};
  }
  Searched searched = SearchPlan(problem, limit);
  Plan& plan = searched.plan;
  const bool searched_all = plan.cheapest;
  if (direct && !Better(plan, *direct, limit, objective)) plan = *std::move(direct);
  plan.lower_bound_bytes = bound;
  plan.cheapest = searched_all || MeetsBound(plan, best, objective);
  return searched;
}

// `layout` with the uneven cuts that keep an axis whole moved to dimensions that they cut evenly.
Layout Eased(const Shape& shape, const Layout& layout) {
  std::vector<CutList> cuts(shape.size());
  for (int dim = 0; dim < shape.size(); ++dim) {
    cuts[dim].assign(layout.cuts(dim).begin(), layout.cuts(dim).end());
  }
  const auto park = [&](const Cut& cut) {
    for (int dim = 0; dim < shape.size(); ++dim) {
      cuts[dim].push_back(cut);
      if (IsEven(shape[dim], cuts[dim])) return true;
      cuts[dim].pop_back();
    }
    return false;
  };
  for (int dim = 0; dim < shape.size(); ++dim) {
    const Cuts given = layout.cuts(dim);
    if (IsEven(shape[dim], given)) continue;
    for (size_t i = 0; i < given.size(); ++i) {
      if (given[i].is_axis() && !IsPrime(given[i].part().size) && park(given[i])) {
        cuts[dim][i] = KeepingAll(given[i]);
      }
    }
  }
  Layout eased;
  for (int dim = 0; dim < shape.size(); ++dim) AddSimplified(eased, dim, shape[dim], cuts[dim]);
  eased.SetPartial(layout.partial(), layout.reduce());
  return eased;
}

// A search knows only the digits and atoms that its two ends allow. Searches to and from a layout
// on the way have others, so this tries the layouts of the best plan so far, and the eased ends.
void TryWaypoints(const Problem& problem, int64_t limit, Searched& best) {
  const TensorSpec& from = problem.from;
  std::vector<Layout> waypoints = {from.layout, problem.to};
  const auto add = [&](const Layout& layout) {
    if (!std::ranges::contains(waypoints, layout)) waypoints.push_back(layout);
  };
  add(Eased(from.shape, from.layout));
  add(Eased(from.shape, problem.to));
  for (size_t next = 2; best.effort < kEffortForWaypoints; ++next) {
    for (const Step& step : best.plan.steps) add(step.to);
    if (next == waypoints.size()) return;
    const TensorSpec middle = {from.shape, from.dtype, waypoints[next]};
    Searched first = PlanLeg({problem.mesh, from, middle.layout, problem.options}, limit);
    const Searched last = PlanLeg({problem.mesh, middle, problem.to, problem.options}, limit);
    best.effort += first.effort + last.effort;
    Append(last.plan, first.plan);
    if (Better(first.plan, best.plan, limit, problem.options.objective)) {
      first.plan.lower_bound_bytes = best.plan.lower_bound_bytes;
      best.plan = std::move(first.plan);
    }
  }
}

}  // namespace

Plan PlanWithin(const Problem& problem, int64_t limit) {
  Searched best = PlanLeg(problem, limit);
  if (best.coarse && !best.plan.cheapest && problem.mesh.size() <= kMaxDevicesForWaypoints) {
    TryWaypoints(problem, limit, best);
    const Link link = problem.options.cost_model.Best(problem.mesh);
    best.plan.cheapest = MeetsBound(best.plan, link, problem.options.objective);
  }
  return std::move(best.plan);
}

}  // namespace spmd

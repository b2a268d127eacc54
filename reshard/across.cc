#include "spmd/reshard/across.h"

#include <algorithm>
#include <optional>
#include <utility>
#include <vector>

#include "spmd/pieces.h"
#include "spmd/region.h"
#include "spmd/reshard/traffic.h"
#include "spmd/reshard/within.h"

namespace spmd {
namespace {

// A layout at one end of the crossing, and the plan between it and that end of the request.
struct Leg {
  Layout layout;
  Plan plan;
};

Layout WithoutPartial(Layout layout) {
  layout.SetPartial({}, Reduce::kSum);
  return layout;
}

// `layout`, cut by each of `parts` too, wherever that leaves the smallest shards.
Layout CutFurther(const Shape& shape, Layout layout, const AxisParts& parts) {
  for (AxisPart part : parts) {
    std::optional<Layout> best;
    for (int dim = 0; dim < shape.size(); ++dim) {
      CutList cuts(layout.cuts(dim).begin(), layout.cuts(dim).end());
      cuts.push_back(Cut::By(part));
      SimplifyCuts(shape[dim], cuts);
      Layout cut = layout;
      cut.SetCuts(dim, cuts);
      if (!best || LargestShard(shape, cut) < LargestShard(shape, *best)) best = std::move(cut);
    }
    if (best) layout = *std::move(best);
  }
  return layout;
}

// The parts of `mesh` along which `layout` is replicated.
AxisParts ReplicatedParts(const Mesh& mesh, const Layout& layout) {
  AxisParts used = PartsOf(layout.all_cuts());
  used.insert(used.end(), layout.partial().begin(), layout.partial().end());
  for (int axis = 0; axis < mesh.rank(); ++axis) used.push_back({axis, mesh.Axis(axis).size, 1});
  std::ranges::sort(used);
  AxisParts unused;
  int32_t pre = 1;
  for (AxisPart part : used) {
    if (part.pre > pre) unused.push_back({part.axis, pre, part.pre / pre});
    pre = part.size == 1 ? 1 : part.pre * part.size;
  }
  return unused;
}

// Whether terms can cross as they are: each has a counterpart, and no device must swap its own.
bool TermsCanCross(const Reshard& reshard) {
  const AxisParts& from = reshard.from.layout.partial();
  const AxisParts& to = reshard.to.partial();
  if (from.empty() || GroupSize(from) != GroupSize(to) ||
      !TermsCanStay(reshard.from.layout, reshard.to)) {
    return false;
  }
  const Mesh& to_mesh = reshard.target_mesh();
  const DeviceIndex sources(reshard.mesh);
  for (int64_t position = 0; position < to_mesh.size(); ++position) {
    const std::optional<int64_t> source = sources.Find(to_mesh.DeviceAt(position));
    if (source && reshard.mesh.IndexInGroup(*source, from) != to_mesh.IndexInGroup(position, to)) {
      return false;
    }
  }
  return true;
}

class Crossing {
 public:
  Crossing(const Reshard& reshard, const ReshardOptions& options, int64_t limit)
      : reshard_(reshard), shape_(reshard.from.shape), options_(options), limit_(limit) {}

  // Tries each way of leaving with each way of arriving.
  void Try(const std::vector<Layout>& departures, const std::vector<Layout>& arrivals) {
    ReshardOptions behind = options_;
    behind.cost_model = options_.to_cost_model;
    std::vector<Leg> firsts;
    firsts.reserve(departures.size());
    for (const Layout& layout : departures) {
      firsts.push_back(
          {layout, PlanWithin({reshard_.mesh, reshard_.from, layout, options_}, limit_)});
    }
    for (const Layout& layout : arrivals) {
      const TensorSpec arrived = {shape_, reshard_.from.dtype, layout};
      const Leg last = {layout,
                        PlanWithin({reshard_.target_mesh(), arrived, reshard_.to, behind}, limit_)};
      for (const Leg& first : firsts) {
        Plan plan = Join(first, last);
        if (!best_ || Better(plan, *best_, limit_, options_.objective)) best_ = std::move(plan);
      }
    }
  }

  // The layouts in which a source without terms to carry may leave: reduced, in larger or smaller
  // shards.
  std::vector<Layout> Departures() const {
    const Layout& from = reshard_.from.layout;
    if (!from.is_partial()) return {from};
    const Layout scattered = CutFurther(shape_, WithoutPartial(from), from.partial());
    std::vector<Layout> layouts = {
        scattered, WithoutPartial(from),
        CutFurther(shape_, scattered, ReplicatedParts(reshard_.mesh, from))};
    if (reshard_.mesh.shape() == reshard_.target_mesh().shape()) {
      layouts.push_back(WithoutPartial(reshard_.to));
    }
    return layouts;
  }

  // `layout`, and the same cut along its replicas up to each pace, to be gathered behind the link.
  std::vector<Layout> Arrivals(const Layout& layout) const {
    std::vector<Layout> layouts = {layout};
    const AxisParts replicas = ReplicatedParts(reshard_.target_mesh(), reshard_.to);
    const auto pace = [&](AxisPart part) {
      return options_.to_cost_model.Along(part.axis).bandwidth;
    };
    for (AxisPart slowest : replicas) {
      AxisParts parts;
      for (AxisPart part : replicas) {
        if (pace(part) >= pace(slowest)) parts.push_back(part);
      }
      Layout cut = CutFurther(shape_, layout, parts);
      if (!std::ranges::contains(layouts, cut)) layouts.push_back(std::move(cut));
    }
    return layouts;
  }

  double MissingBytes(const Layout& from, const Layout& to) const {
    return ItemBytes(reshard_.from.dtype) *
           MostMissing(shape_, from, reshard_.mesh, to, reshard_.target_mesh());
  }

  Plan Best() && { return *std::move(best_); }

 private:
  Plan Join(const Leg& first, const Leg& last) const {
    const double bytes = MissingBytes(first.layout, last.layout);
    // A few senders that serve many receivers are the bottleneck.
    const double fan_out =
        std::max(1.0, 1.0 * reshard_.target_mesh().size() / reshard_.mesh.size());
    const double seconds = bytes == 0 ? 0 : options_.cost_model.other.Seconds(bytes * fan_out);
    Plan plan = first.plan;
    plan.steps.push_back({bytes == 0 ? StepKind::kSlice : StepKind::kExchange,
                          {},
                          last.layout,
                          true,
                          bytes,
                          seconds});
    plan.bytes += bytes;
    plan.seconds += seconds;
    Append(last.plan, plan);
    for (size_t i = first.plan.steps.size(); i < plan.steps.size(); ++i) {
      plan.steps[i].on_to_mesh = true;
    }
    return plan;
  }

  const Reshard& reshard_;
  const Shape& shape_;
  const ReshardOptions& options_;
  const int64_t limit_;
  std::optional<Plan> best_;
};

}  // namespace

Plan PlanAcross(const Reshard& reshard, const ReshardOptions& options, int64_t limit) {
  const Layout& from = reshard.from.layout;
  const Layout& to = reshard.to;
  Crossing crossing(reshard, options, limit);
  if (TermsCanCross(reshard)) {
    Layout arrival = to;
    arrival.SetPartial(to.partial(), from.reduce());
    crossing.Try({from}, crossing.Arrivals(arrival));
  }
  // Along the target's partial axes, each element need reach only one device.
  const Layout whole = WithoutPartial(to);
  const std::vector<Layout> departures = crossing.Departures();
  crossing.Try(departures, crossing.Arrivals(CutFurther(reshard.from.shape, whole, to.partial())));
  if (to.is_partial()) crossing.Try(departures, {whole});

  const double bound = to.is_partial() ? 0 : crossing.MissingBytes(from, to);
  Plan plan = std::move(crossing).Best();
  plan.lower_bound_bytes = bound;
  plan.cheapest = MeetsBound(plan, options.cost_model.other, options.objective) &&
                  (options.objective == Objective::kBytes || bound == 0 ||
                   options.to_cost_model.Best(reshard.target_mesh()) == options.cost_model.other);
  return plan;
}

}  // namespace spmd

#include "spmd/reshard/costs.h"

#include <algorithm>
#include <utility>

#include "spmd/region.h"
#include "spmd/reshard/traffic.h"

namespace spmd {

Costs::Costs(const Problem& problem, const Space& space)
    : problem_(problem), space_(space), share_(space.ShardBytes(0) / problem.mesh.size()) {
  const CostModel& model = problem.options.cost_model;
  const bool timed = problem.options.objective == Objective::kTime;
  constexpr Link kCountBytes = {.latency = 0, .bandwidth = 1};
  best_ = timed ? model.Best(problem.mesh) : kCountBytes;
  toll_ = 0x1p-24 * best_.Seconds(std::max(share_, 1.0));
  for (AxisPart atom : space.atoms().parts) {
    links_.push_back(timed ? model.Along(atom.axis) : kCountBytes);
  }
  const auto order = [](Link link) { return std::pair(-link.bandwidth, link.latency); };
  for (Link link : links_) {
    AtomSet tier = 0;
    for (int atom : Members{space.all_atoms()}) {
      if (order(links_[atom]) <= order(link)) tier |= AtomBit(atom);
    }
    if (!std::ranges::contains(tiers_, tier)) tiers_.push_back(tier);
  }
  std::ranges::sort(tiers_);
}

double Costs::Of(const State& from, const Move& move, double held) const {
  if (IsLocal(move.kind)) return local();
  const double toll = move.kind == StepKind::kExchange ? 1.25 * toll_ : toll_;
  return LinkOf(move.group).Seconds(Bytes(from, move, held)) + toll;
}

double Costs::Bound(const State& state, const Roles& roles) const {
  // Every atom that is astray or unreduced is in some group, and a reduction moves no other atom.
  const bool both = roles.unreduced != 0 && roles.astray != 0 && space_.goal().partial == 0;
  double bound = LinkOf(roles.astray | roles.unreduced).latency + toll_;
  if (both) bound += best_.latency + toll_;
  // What must cross a tier's links, or slower ones, pays for the pace that the tier loses.
  AtomSet slow = space_.all_atoms();
  double pace = 0;
  for (AtomSet tier : tiers_) {
    const double next = 1 / links_[std::countr_zero(tier & slow)].bandwidth;
    bound += (next - pace) * share_ * LeastShares(state, roles, slow);
    pace = next;
    slow &= ~tier;
  }
  return bound;
}

// What the busiest device must receive in steps that span any of `atoms`, even if devices that
// differ only along the other atoms pool what they hold for free. The unit is `share_`.
double Costs::LeastShares(const State& state, const Roles& roles, AtomSet atoms) const {
  const State& goal = space_.goal();
  const auto size = [&](AtomSet set) { return space_.GroupSize(set & atoms); };
  const AtomSet loose = ~goal.placed & ~goal.partial;
  const double wanted = size(loose);
  const double reducing = size(roles.unreduced) - 1;
  if ((goal.partial & atoms) != 0) {
    return reducing + std::max(0.0, wanted - (reducing > 0 ? 1 : size(~state.placed)));
  }
  // A device keeps nothing if it disagrees with the atom that takes over one of its digits.
  SlotSet needed = 0;
  for (int atom : Members{goal.placed & atoms}) needed |= SlotBit(goal.slot[atom]);
  for (int atom : Members{roles.blocking & atoms}) {
    if (needed & SlotBit(state.slot[atom])) return reducing + wanted;
  }
  const double spread = reducing > 0 ? 1 : size(roles.replicated & loose);
  // An exchange between the sides of a fork may find nearly everything in place.
  AtomSet forked = problem_.options.portable ? 0 : state.AtomsOn(space_.Clashing(goal.used));
  if (space_.GroupSize(forked) > kMaxComparedPieces) forked = 0;
  return reducing + wanted - spread / size(roles.astray & goal.placed & ~forked);
}

Link Costs::LinkOf(AtomSet group) const {
  Link link = best_;
  if (tiers_.size() == 1) return link;
  for (int atom : Members{group}) link = Slowest(link, links_[atom]);
  return link;
}

double Costs::Bytes(const State& from, const Move& move, double held) const {
  const double devices = space_.GroupSize(move.group);
  if (move.kind == StepKind::kAllReduce) return AllReduceBytes(held, devices);
  if (move.kind == StepKind::kPermute) return held;
  if (move.kind != StepKind::kExchange) {
    const bool recuts = (space_.Clashing(from.used) & move.to.used) != 0;
    return (devices - 1) * (recuts ? held / devices : space_.ShardBytes(from.used | move.to.used));
  }
  bool contested = from.partial != move.to.partial;
  for (int atom : Members{from.placed & move.group}) {
    contested |= (move.to.used & SlotBit(from.slot[atom])) != 0;
  }
  return contested ? held : held - Kept(from, move.to, held);
}

// The least that a device already has of its `held` bytes, where no slot passes between atoms.
double Costs::Kept(const State& from, const State& to, double held) const {
  const SlotSet left = from.used & space_.Clashing(to.used);
  const double common = space_.ShardBytes((from.used & ~left) | to.used);
  if (left == 0 || held == 0) return common;
  // The sides of a fork have no digits in common, so only their elements can tell.
  const auto only = [&](State state, SlotSet slots) {
    state.Lift(~state.AtomsOn(slots));
    return space_.LayoutOf(state, Reduce::kSum);
  };
  const Layout before = only(from, left);
  const Layout after = only(to, space_.Clashing(left));
  const Shape& shape = problem_.from.shape;
  for (const Layout* layout : {&before, &after}) {
    int64_t pieces = 1;
    for (int dim = 0; dim < layout->cut_rank(); ++dim) {
      pieces *= MostPieces(shape[dim], layout->cuts(dim));
    }
    if (pieces > kMaxComparedPieces) return 0;
  }
  const double missing = MostMissing(shape, before, after, problem_.mesh);
  return common * (1 - missing / LargestShard(shape, after));
}

}  // namespace spmd

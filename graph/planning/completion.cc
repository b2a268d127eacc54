#include "spmd/graph/planning/completion.h"

#include <algorithm>
#include <utility>

#include "spmd/error.h"
#include "spmd/graph/planning/proposals.h"
#include "spmd/graph/planning/written.h"

namespace spmd::planning {
namespace {

class Completer {
 public:
  Completer(Menus& menus, Breadth breadth)
      : menus_(menus),
        sites_(menus.sites),
        breadth_(breadth),
        proposals_(menus, breadth),
        wished_(sites_.wires.size(), {kEmpty, kEmpty, kEmpty}) {
    while (end_ < sites_.sites.size() && sites_.task(end_).kind != Task::kFork) ++end_;
  }

  void Run() && {
    // A forward sweep has more to do only after a backward one has, or around a loop.
    const bool loops = sites_.region_trips.size() > 1;
    Forward(kFollowCuts, &Menus::Offer::cuts);
    while ((Backward(kRefine, &Menus::Offer::cuts) || loops) &&
           Forward(kFollowCuts, &Menus::Offer::cuts)) {
    }
    Backward(kReshardEarlier, &Menus::Offer::cuts);
    while (Forward(kPassPartials, &Menus::Offer::values) && loops) {
    }
    Backward(kPassGradients, &Menus::Offer::grads);
    for (int32_t site = end_; site < sites_.sites.size(); ++site) {
      const WireId wire = sites_.sites[site].inputs[0];
      Grow(kShare, site, {menus_.From(wire).values, wished_[wire].values, wished_[wire].grads});
    }
  }

 private:
  enum Growth { kFollowCuts, kRefine, kReshardEarlier, kPassPartials, kPassGradients, kShare };
  using Part = ListId Menus::Offer::*;

  // Returns whether the menu has changed.
  bool Grow(Growth growth, int32_t site, Ids lists) {
    static constexpr decltype(&Proposals::Share) kProposers[] = {
        &Proposals::FollowCuts,   &Proposals::Refine,        &Proposals::ReshardEarlier,
        &Proposals::PassPartials, &Proposals::PassGradients, &Proposals::Share};
    // Slicing a constant is free, and choices for it would tie all its readers together.
    if (breadth_ == Breadth::kAll && (sites_.task(site).flags & Task::kIsConstant) != 0)
      return false;
    const int32_t task = sites_.sites[site].task;
    ListId& menu = menus_.of_site[site];
    lists.insert(lists.end(), {growth, task, menu});
    const ListId grown = Remembered(grown_, lists, [&] {
      if (menus_.context.is_over()) return menu;
      Ids choices = menus_.list(menu);
      (proposals_.*kProposers[growth])(task, {lists.data(), lists.size() - 3}, choices);
      return menus_.ListOf(choices);
    });
    return std::exchange(menu, grown) != grown;
  }

  bool Forward(Growth growth, Part part) {
    bool changed = false;
    for (int32_t site = 0; site < end_; ++site) {
      Ids offered;
      for (WireId wire : sites_.sites[site].inputs) offered.push_back(menus_.From(wire).*part);
      changed |= Grow(growth, site, std::move(offered));
    }
    return changed;
  }

  bool Backward(Growth growth, Part part) {
    bool changed = false;
    for (int32_t site = end_; site-- > 0;) {
      Ids wished;
      for (WireId wire : sites_.sites[site].outputs)
        wished.push_back(wire == kNone ? kEmpty : wished_[wire].*part);
      changed |= Grow(growth, site, std::move(wished));
      Wish(site, part);
    }
    return changed;
  }

  // Tells the wires that `site` reads what it could take from them.
  void Wish(int32_t index, Part part) {
    const Site& site = sites_.sites[index];
    const Task::Kind kind = sites_.task(index).kind;
    for (int32_t port = 0; port < site.inputs.size(); ++port) {
      if (site.inputs[port] == kNone) continue;
      Menus::Offer taken = menus_.At({index, port});
      if (kind == Task::kPin || kind == Task::kWritten)
        taken.grads = wished_[site.outputs[0]].grads;
      Menus::Offer& wished = wished_[site.inputs[port]];
      wished.*part = menus_.Union(wished.*part, taken.*part);
      if (part == &Menus::Offer::grads) wished.values = menus_.Union(wished.values, taken.values);
    }
  }

  Menus& menus_;
  const Sites& sites_;
  Breadth breadth_;
  Proposals proposals_;
  int32_t end_ = 0;                   // the first fork
  std::vector<Menus::Offer> wished_;  // by wire, from all its readers
  absl::flat_hash_map<Ids, ListId> grown_;
};

absl::Status CheckWritten(Menus& menus) {
  const Sites& sites = menus.sites;
  for (const Site& site : sites.sites) {
    const Task& task = sites.tasks[site.task];
    if (task.kind != Task::kWritten) continue;
    const Ring ring(menus.context, task.call, task.type);
    const Ids& offered = menus.list(menus.From(site.inputs[0]).values);
    if (std::ranges::any_of(offered, [&](LayoutId layout) { return ring.Suits(layout); })) continue;
    return ring.Mismatch(sites.wires[site.inputs[0]].tensor, offered[0]);
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status Complete(Menus& menus) {
  SPMD_RETURN_IF_ERROR(CheckRings(menus.context.graph, menus.context.spec.mesh));
  Completer(menus, Breadth::kAnnotated).Run();
  return CheckWritten(menus);
}

void Widen(Menus& menus) { Completer(menus, Breadth::kAll).Run(); }

}  // namespace spmd::planning

#include "spmd/graph/planning/menus.h"

namespace spmd::planning {

ListId Menus::Union(ListId a, ListId b) {
  if (a == kEmpty || a == b) return b;
  if (b == kEmpty) return a;
  return Remembered(unions_, {a, b}, [&] {
    Ids both = list(a);
    for (int32_t id : list(b)) AddDistinct(id, both);
    return ListOf(both);
  });
}

Menus::Offer Menus::At(End end) {
  const ListId menu = of_site[end.site];
  if (menu >= offers_.size()) offers_.resize(choices.lists.size());
  auto& offers = offers_[menu];
  if (!offers.empty()) return offers[end.port];
  for (size_t port = 0; port < choices[list(menu)[0]].ports.size(); ++port) {
    Ids values;
    Ids cuts;
    Ids grads;
    for (ChoiceId choice : list(menu)) {
      const Port laid = choices[choice].ports[port];
      if (laid.value == kNone) continue;
      AddDistinct(laid.value, values);
      AddDistinct(context.layouts.cuts(laid.value), cuts);
      AddDistinct(laid.grad, grads);
    }
    offers.push_back({ListOf(values), ListOf(cuts), ListOf(grads)});
  }
  return offers[end.port];
}

Menus::Offer Menus::From(WireId wire) {
  if (wire == kNone || of_site[sites.wires[wire].writer.site] == kEmpty)
    return {kEmpty, kEmpty, kEmpty};
  return At(sites.wires[wire].writer);
}

}  // namespace spmd::planning

// What each site may choose from.
#pragma once

#include <algorithm>
#include <vector>

#include "spmd/graph/planning/choices.h"

namespace spmd::planning {

// Lists only grow, so every spreading of layouts from site to site ends.
class Menus {
 public:
  // The distinct layouts that a menu has at one port.
  struct Offer {
    ListId values;
    ListId cuts;  // the values with their reductions finished
    ListId grads;
  };

  Menus(Context& context, const Sites& sites)
      : context(context),
        sites(sites),
        choices(context, sites),
        of_site(sites.sites.size(), kEmpty) {}

  const Ids& list(ListId id) const { return choices.lists[id]; }
  ListId ListOf(const Ids& ids) { return choices.lists.Id(ids); }
  ListId Union(ListId a, ListId b);

  // Requires that the site has a menu.
  Offer At(End end);
  // What the writer of `wire` offers; nothing if it has no menu yet, or the wire is kNone.
  Offer From(WireId wire);

  const Choice& Picked(int32_t site, int32_t pick) const {
    return choices[list(of_site[site])[pick]];
  }

  Context& context;
  const Sites& sites;
  Choices choices;
  std::vector<ListId> of_site;

 private:
  std::vector<absl::InlinedVector<Offer, 4>> offers_;  // by menu and port
  absl::flat_hash_map<std::pair<ListId, ListId>, ListId> unions_;
};

// Appends `id` unless it is kNone or there already.
inline void AddDistinct(int32_t id, Ids& ids) {
  if (id != kNone && !std::ranges::contains(ids, id)) ids.push_back(id);
}

}  // namespace spmd::planning

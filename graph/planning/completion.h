// Spreads the annotations through a graph, forward and backward, to a fixed point.
#pragma once

#include "absl/status/status.h"

#include "spmd/graph/planning/menus.h"

namespace spmd::planning {

// Gives every site the choices that the annotations lead to. Where they agree that is one set of
// cuts, with and without the reductions that could stay pending. Nothing is chosen here: costs do
// that afterwards, for the whole graph at once.
//
// Fails if the annotations do not suit a written-in collective.
absl::Status Complete(Menus& menus);

// Adds every other strategy to menus that are complete.
void Widen(Menus& menus);

}  // namespace spmd::planning

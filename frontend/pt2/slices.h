// Finds the slices with which a model takes a packed projection apart.
#pragma once

#include "spmd/frontend/pt2/model.h"
#include "spmd/frontend/pt2/sizes.h"

namespace spmd::pt2 {

// Replaces slices that together take a dimension apart into unequal parts by one split. A slice
// alone knows nothing of the other parts, so a cut in sized blocks could not pass through it.
void JoinSlices(const Sizes& sizes, ExportedGraph& graph);

}  // namespace spmd::pt2

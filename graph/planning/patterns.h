// Writes a plan's layouts as a few annotations.
#pragma once

#include <vector>

#include "spmd/graph/plan.h"

namespace spmd::planning {

// They give every source its layout in `plan`, and keep the plan's annotations of other tensors.
std::vector<Annotation> PatternsOf(const GraphPlan& plan);

}  // namespace spmd::planning

// When, and on which stream, gradients are reduced. docs/rewrites.md describes it.
#pragma once

#include "spmd/graph/plan.h"

namespace spmd {

// Joins small all-reduces of gradients into buckets and, with `spec.overlap`, moves the gradients'
// reductions to the communication stream. Call it once, on a plan that has neither buckets nor
// events. It reorders the actions, in time linear in their number.
void ScheduleGradients(GraphPlan& plan);

}  // namespace spmd

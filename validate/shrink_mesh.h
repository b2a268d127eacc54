// Moves one decision or reshard to a mesh that is small enough to run.
//
// Axes that it does not use go. If more than `devices` remain, the longest axes and parts of axes
// are shortened, and sizes follow so that each device holds about what it held. There is no result
// if the cuts cannot be made to behave as before.
#pragma once

#include <cstdint>
#include <optional>
#include <utility>

#include "spmd/graph/plan.h"
#include "spmd/validate/trial.h"

namespace spmd {

std::optional<std::pair<Mesh, Trial>> OnSmallerMesh(const Mesh& mesh, Trial trial, int64_t devices);

std::optional<std::pair<Mesh, Transition>> OnSmallerMesh(const Mesh& mesh, Transition transition,
                                                         int64_t devices);

}  // namespace spmd

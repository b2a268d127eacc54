// Plays the devices' collectives against each other.
#pragma once

#include <vector>

#include "absl/status/statusor.h"

#include "spmd/executor/transport.h"
#include "spmd/program.h"

namespace spmd::executor {

// The groups of a program's collectives, in an order in which all devices can run them, taking
// each loop's body and each branch once. A predicate counts as a collective of all devices.
using Schedule = std::vector<Group>;

// Fails if the members of a collective disagree, one would wait forever, or the devices' markers
// differ. Each instruction must be well formed by itself.
absl::StatusOr<Schedule> ScheduleCollectives(const Program& program);

}  // namespace spmd::executor

// Finds all that can be wrong with a program before it runs, so that no device crashes or hangs.
#pragma once

#include "absl/status/statusor.h"

#include "spmd/executor/backend.h"
#include "spmd/executor/schedule.h"

namespace spmd::executor {

// Only the lengths of buffers, and predicates, are left to be checked as the program runs.
absl::StatusOr<Schedule> CheckProgram(const Program& program, const ProgramInputs& inputs);

}  // namespace spmd::executor

// The commands on whole plans: their files, their progress and their answers.
#pragma once

#include <string>

#include "absl/status/statusor.h"

#include "spmd/frontend/commands.h"

namespace spmd {

// Appends the answer of `spmd plan`, and writes the files that the options ask for. It validates
// if there is a `backend`.
absl::StatusOr<Outcome> AnswerPlan(const CommandOptions& options, const Registry& registry,
                                   Backend* backend, std::string& out);

// Appends the answer of `spmd validate` for a saved plan.
absl::StatusOr<Outcome> ValidateSavedPlan(Json json, const CommandOptions& options,
                                          const Registry& registry, Backend& backend,
                                          std::string& out);

}  // namespace spmd

// Plans and models for a terminal, with repeated layers folded.
#pragma once

#include <string>

#include "spmd/frontend/plan/job.h"

namespace spmd {

void AppendPlanText(const PlanResult& result, std::string& out);

// The tensors that a spec can name.
void AppendModelText(const Graph& model, std::string& out);

}  // namespace spmd

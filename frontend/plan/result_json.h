// Plans and models as JSON results. docs/cli.md lists the keys.
#pragma once

#include "spmd/frontend/json_writer.h"
#include "spmd/frontend/plan/job.h"

namespace spmd {

// Writes the members of the result of `spmd plan` into an object that is open.
void WritePlanMembers(const PlanResult& result, JsonWriter& json);

// The same without "collectives" and "tensors".
void WriteOverviewMembers(const PlanResult& result, JsonWriter& json);

// Writes an object with the model's inputs, parameters, buffers, named activations and outputs.
void WriteModel(const Graph& model, JsonWriter& json);

}  // namespace spmd

// Writes requests about ops, their answers and their values as JSON. docs/cli.md has the formats.
#pragma once

#include "spmd/frontend/json_writer.h"
#include "spmd/frontend/op_request.h"
#include "spmd/validate/reference.h"

namespace spmd {

// The inverse of ReadAttrs.
void WriteAttrs(const Query& query, bool with_defaults, JsonWriter& json);

// The inverse of ReadOpRequest.
void WriteRequest(const OpRequest& request, JsonWriter& json);

// Requires that `decision` answers `query`.
void WriteDecision(const Query& query, const Decision& decision, const Mesh& mesh,
                   JsonWriter& json);

// The call with all its attributes, and each tensor of `decision` with its values in `reference`.
void WriteReference(const Query& query, const Decision& decision, const Reference& reference,
                    JsonWriter& json);

}  // namespace spmd

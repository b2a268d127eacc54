// Requests about one op, from JSON or from words. docs/cli.md has both forms.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"

#include "spmd/frontend/json.h"
#include "spmd/rules/infer.h"
#include "spmd/rules/registry.h"

namespace spmd {

inline constexpr Direction kDirections[] = {Direction::kForward, Direction::kBackward,
                                            Direction::kGrad};

struct OpRequest {
  Mesh mesh;
  Query query;
  std::optional<Decision> claim;  // as ValidateClaim takes it
};

// An object of attributes, or null. Errors in binding them are placed at "attrs.NAME".
absl::StatusOr<Attrs> ReadAttrs(Json json, const Op& op);

absl::StatusOr<OpRequest> ReadOpRequest(Json json, const Registry& registry);

// The claim that the inputs of `query`, as they lie, give its `outputs`, which this takes from it.
absl::StatusOr<Decision> ClaimOfCall(Query& query);

// How the tensors after the word `to` are meant.
struct CallMode {
  // Without one, they are wanted outputs, and the direction is backward if there are any.
  std::optional<Direction> direction;
  bool claim = false;  // all tensors are a claim
};

// `words` are an op's name and then a call, as ParseCall reads it.
absl::StatusOr<OpRequest> ParseOpRequest(const std::vector<std::string>& words, CallMode mode,
                                         const Mesh& mesh, const Registry& registry);

}  // namespace spmd

// One op's answer, in the form in which it is run: with known sizes, and small enough.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"

#include "spmd/rules/infer.h"
#include "spmd/validate/reference.h"

namespace spmd {

struct Trial {
  // What runs: the claim if there is one, else the rule's answer.
  const Decision& decision() const { return claim ? *claim : answer; }

  Query query;
  Decision answer;  // the rule's answer to `query`
  std::optional<Decision> claim;
};

// The trial of a claim about `query`, as ValidateClaim takes it.
absl::StatusOr<Trial> Claimed(const Query& query, const Decision& claim);

// The trial of a decision from outside: the rule's answer if that is the same, and else a claim.
absl::StatusOr<Trial> AsItStands(const Query& query, const Decision& decision);

// `query` with the layouts that `decision` needs in place of those given.
Query AskAgain(const Query& query, const Decision& decision);

// Whether both decisions have the same tensors.
bool SameTensors(const Decision& a, const Decision& b);

// Gives the cuts of a dimension at its new size, if they can follow it there.
using FollowCuts = absl::FunctionRef<std::optional<CutList>(int64_t, Cuts, int64_t)>;

// The same trial with `values` for its free sizes, if the rule gives the same answer there.
std::optional<Trial> AtSizes(Trial trial, const std::vector<int64_t>& values, FollowCuts follow);

// The same trial with every float in float64. Nothing if it has none, or the layouts would change.
std::optional<Trial> Widened(Trial trial);

// The same trial with a value for each input size that is unknown, uneven where the answer allows.
absl::StatusOr<Trial> WithKnownSizes(Trial trial);

// The same trial with its sizes shrunk one by one, the largest first, until the op's work on one
// device is at most `work` or no size can shrink. A size shrinks only if all cuts behave as before
// (shrink_cuts.h) and the rule gives the same answer. Requires known input sizes. Sets `size` to
// that of the result.
absl::StatusOr<Trial> Shrunk(Trial trial, double work, RunSize& size);

}  // namespace spmd

// The checks of structure.h that look at one action's ruling or transition. Each fails as Wrong.
#pragma once

#include <string>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"

#include "spmd/graph/plan.h"

namespace spmd {

template <typename... Pieces>
[[gnu::cold]] absl::Status Wrong(const Pieces&... pieces) {
  return absl::FailedPreconditionError(absl::StrCat(pieces...));
}

// "h as bf16[8@dp,4]".
std::string Describe(const GraphPlan& plan, VersionId version);

// The ruling is for `call`, and declares the bytes that the op moves.
absl::Status CheckRuling(const Ruling& ruling, const Call& call);

// The steps end in the transition's layout, and declare the bytes that they move.
absl::Status CheckSteps(const Transition& transition, const Mesh& mesh);

// The bucket's all-reduce turns each input into its output. Requires as many of both.
absl::Status CheckBucket(const GraphPlan& plan, const Action& action);

}  // namespace spmd

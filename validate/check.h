// Checks an op's rule as a whole: is all that it claims right, and does it claim all that is?
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/types/span.h"

#include "spmd/validate/cases.h"
#include "spmd/validate/missed.h"

namespace spmd {

struct CheckOptions {
  int64_t cases = 100;  // random requests for each op
  int64_t seed = 0;
  int threads = 0;  // 0 is one for each core. The findings do not depend on it.
  // Called before each request, on any of those threads. An error ends the check with that error.
  std::function<absl::Status()> poll = absl::OkStatus;
};

// A request for which the rule's answer does not give the numbers of one device.
struct WrongRule {
  Case request;      // as simple as it could be made
  int64_t seed = 0;  // with which ValidateOp shows it
  std::string reason;
};

struct Findings {
  // Whether there is nothing to report.
  bool empty() const { return !wrong && missed.empty() && stale.empty(); }

  // The op has no meaning, so nothing could be tried.
  bool skipped = false;
  int64_t strategies = 0;    // how many were run
  int64_t cases = 0;         // how many random requests were
  int64_t inconclusive = 0;  // those of both that gave only NaN

  std::optional<WrongRule> wrong;  // the first; the search stops there
  std::vector<Miss> missed;        // those that the spec does not state
  int64_t stated = 0;              // how many it does
  std::vector<std::string> stale;  // what it states, but was not found
};

// The findings for each op, in order. An op that cannot be checked, as one without examples, has an
// error.
std::vector<absl::StatusOr<Findings>> CheckOps(absl::Span<const Op* const> ops,
                                               const CheckOptions& options = {});

}  // namespace spmd

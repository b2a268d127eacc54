// Checks the plan of a whole graph by running it. docs/validation.md explains the method.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/status/statusor.h"

#include "spmd/executor/backend.h"
#include "spmd/graph/plan.h"
#include "spmd/validate/verdict.h"

namespace spmd {

enum class CheckKind : uint8_t {
  kWhole,      // the plan runs as it is, beside the graph on one device
  kPiecewise,  // each distinct decision and reshard runs by itself, shrunk
};

constexpr const char* Name(CheckKind kind) {
  return kind == CheckKind::kWhole ? "whole" : "piecewise";
}

// `draws` and `work` apply to each piece; a whole run is made once.
struct GraphValidateOptions : ValidateOptions {
  // By default the plan runs whole if it is small enough, or if `values` or `keep_outputs` is set.
  std::optional<CheckKind> kind;
  // Whole values for sources, by name, in place of their contents or of random ones.
  absl::flat_hash_map<std::string, Literal> values;
  // Fills GraphVerdict::outputs.
  bool keep_outputs = false;
  // Called now and then, on the caller's thread. An error stops the work, and is returned.
  std::function<absl::Status(int64_t done, int64_t total)> progress;
  // For the pieces, on the CPU back end; 0 is one for each core. The verdict does not depend on it.
  int threads = 0;
};

struct GraphVerdict : Verdict {
  struct Output {
    std::string name;  // as NameOf gives it
    TensorId tensor;
    Literal elements;
  };

  CheckKind kind = CheckKind::kWhole;
  // The distinct ones that ran.
  int64_t decisions = 0;
  int64_t reshards = 0;
  // What could not be run, each with the reason: "my_op: it has no rule". The rest was.
  std::vector<std::string> unchecked;
  // Graph::outputs as the sharded run left them, each put together from its shards.
  std::vector<Output> outputs;
};

// Checks the structure of `plan`, then runs it on `backend` and compares it with one CPU device. A
// wrong plan is a verdict. A plan with an index out of range, a bad option, a run that is too large
// and a failed back end are errors. The plan's graph must come from a GraphBuilder.
absl::StatusOr<GraphVerdict> ValidateGraphPlan(const GraphPlan& plan, Backend& backend,
                                               const GraphValidateOptions& options = {});

}  // namespace spmd

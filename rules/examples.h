// The examples of an op's spec, as queries.
#pragma once

#include <vector>

#include "absl/status/statusor.h"

#include "spmd/rules/op.h"

namespace spmd {

// Forward queries that the op accepts, with replicated inputs. Errors are placed at "examples[i]".
absl::StatusOr<std::vector<Query>> ExampleCalls(const Op& op);

// Also expands the op's meaning and samples for each example, which finds the faults that only a
// call can show. Errors are placed at the key of the spec.
absl::Status TryExamples(const Op& op);

// The first half of ParseCall, which needs no op: gives `query` its tensors, and returns the
// attributes.
absl::StatusOr<NamedAttrs> ParseOperands(const std::vector<std::string>& words, const Mesh& mesh,
                                         Query& query);

}  // namespace spmd

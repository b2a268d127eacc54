// The lines of a native graph, such as `h = matmul(x, w, transpose_y=true)`.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"

#include "spmd/frontend/plan/graph_json.h"

namespace spmd {

// A tensor's name, or a call of an op.
struct GraphTerm {
  std::string name;
  bool is_call = false;
  std::vector<GraphTerm> operands;  // with lists flattened; an absent one has no name
  NamedAttrs attrs;
};

struct GraphStatement {
  struct Target {
    std::string name;  // "_" drops the output
    std::optional<TensorSpec> type;
  };

  std::vector<Target> targets;  // none if the line is only a term
  GraphTerm value;
};

// Sums and products of whole numbers and named sizes, such as "3*hidden/heads".
absl::StatusOr<int64_t> ParseSize(absl::string_view text, const NamedSizes& sizes);
// "bf16[batch,2*hidden]".
absl::StatusOr<TensorSpec> ParseType(absl::string_view text, const NamedSizes& sizes);
absl::StatusOr<GraphStatement> ParseStatement(absl::string_view text, const NamedSizes& sizes);

// Whether a statement can spell `name`.
bool IsPlainName(absl::string_view name);

// The cause for a name that `sizes` lacks.
std::string UnknownSize(absl::string_view name, const NamedSizes& sizes);

}  // namespace spmd

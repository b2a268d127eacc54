// Requests about one op that name it as ATen does, such as "aten.linear.default" or "aten::mm".
#pragma once

#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/match.h"

#include "spmd/rules/registry.h"

namespace spmd {

inline bool IsAtenName(absl::string_view name) {
  return absl::StartsWith(name, "aten.") || absl::StartsWith(name, "aten::") ||
         absl::StartsWith(name, "torch.ops.");
}

// The forward query of the catalogue op that an ATen call is. `inputs` fill, in order, the
// arguments that `attrs` do not name. With no overload in `name`, the first that fits is meant.
// Fails, naming them, if the call is several ops.
absl::StatusOr<Query> AtenQuery(absl::string_view name, const Operands& inputs,
                                const NamedAttrs& attrs, const Registry& registry);

// The catalogue ops that calls of an ATen op can become, leaving out casts and constants.
absl::StatusOr<std::vector<const Op*>> AtenParts(absl::string_view name, const Registry& registry);

}  // namespace spmd

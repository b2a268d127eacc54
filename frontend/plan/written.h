// The collectives that a graph's author can write in, by their names in Paddle.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "absl/status/statusor.h"

#include "spmd/graph/graph.h"

namespace spmd {

// For each ring_id, its mesh axes by name or index.
using Rings = std::map<std::string, std::vector<std::string>>;

std::vector<std::string> CollectiveNames();
bool IsCollective(absl::string_view op);

// Requires IsCollective(op). Errors are placed at "attrs.NAME".
absl::StatusOr<WrittenCollective> BindCollective(absl::string_view op, const NamedAttrs& attrs,
                                                 const Rings& rings);

}  // namespace spmd

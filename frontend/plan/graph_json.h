// The native graph format. docs/graphs.md describes it.
#pragma once

#include <cstdint>
#include <map>
#include <string>

#include "absl/status/statusor.h"

#include "spmd/frontend/json.h"
#include "spmd/graph/graph.h"
#include "spmd/rules/registry.h"

namespace spmd {

inline constexpr int kGraphVersion = 1;

// Values for a model's named sizes.
using NamedSizes = std::map<std::string, int64_t>;

// `sizes` take the place of the graph's own.
absl::StatusOr<Graph> ReadGraph(Json json, const NamedSizes& sizes = {},
                                const Registry& registry = Registry::Builtin());

}  // namespace spmd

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

// Fails unless `json` is an object whose member `key` is `version`. `what` names such files.
absl::Status CheckVersion(Json json, absl::string_view key, int version, absl::string_view what);

// `sizes` take the place of the graph's own.
absl::StatusOr<Graph> ReadGraph(Json json, const NamedSizes& sizes = {},
                                const Registry& registry = Registry::Builtin());

}  // namespace spmd

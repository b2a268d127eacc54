// Values for the sources of a graph.
#pragma once

#include <cstdint>
#include <string>

#include "absl/container/flat_hash_map.h"
#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"

#include "spmd/graph/graph.h"
#include "spmd/validate/reference.h"

namespace spmd {

// Runs the graph on values for its sources, and tells whether its outputs are free of NaN. Fails
// with OutOfRange if an index is past the end.
using TrySources = absl::FunctionRef<absl::StatusOr<bool>(const Values&)>;

// A value for each source, by tensor: the one `given` under its name, else its contents, else a
// random one. Those are drawn again, more tamely, if `run` does not take them.
absl::StatusOr<Values> ChooseSources(const Graph& graph,
                                     const absl::flat_hash_map<std::string, Literal>& given,
                                     Random& random, TrySources run);

}  // namespace spmd

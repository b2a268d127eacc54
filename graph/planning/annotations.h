// Finds the tensors that a spec's patterns name.
#pragma once

#include <string>
#include <vector>

#include "absl/status/statusor.h"

#include "spmd/graph/graph.h"
#include "spmd/graph/planning/layouts.h"
#include "spmd/graph/spec.h"

namespace spmd::planning {

// The place of an annotation in errors: `shard["*.weight"]`.
std::string PlaceOf(const Annotation& annotation);

// By tensor, the last annotation that matches one of its names, or kNone. Sets `matched` for each
// annotation that matches some name.
std::vector<int32_t> MatchPatterns(const Graph& graph, const std::vector<Annotation>& annotations,
                                   std::vector<bool>& matched);

// By tensor; kNone where no pattern matches.
struct Annotated {
  std::vector<int32_t> annotations;
  std::vector<LayoutId> layouts;
};

// Fails if a pattern matches nothing, or its layout does not suit a tensor for which it wins.
absl::StatusOr<Annotated> Annotate(const Graph& graph, const PlanSpec& spec, Layouts& layouts);

}  // namespace spmd::planning

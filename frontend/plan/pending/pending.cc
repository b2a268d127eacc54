// Refusals in the place of functions that are not yet written. A real definition wins.
#include "spmd/frontend/pt2/import.h"
#include "spmd/graph/search.h"
#include "spmd/validate/graph.h"

#define PENDING \
  { return absl::Status(absl::StatusCode::kUnimplemented, __func__); }

namespace spmd {

[[gnu::weak]] absl::StatusOr<Graph> ImportArchive(const std::string&, const ImportOptions&, const Registry&) PENDING
[[gnu::weak]] absl::StatusOr<SearchResult> SearchGraph(Graph, PlanSpec, const SearchOptions&, const Registry&) PENDING
[[gnu::weak]] absl::StatusOr<MeshSearchResult> SearchMeshes(const Graph&, const PlanSpec&, int64_t, int64_t, const SearchOptions&, const Registry&) PENDING
[[gnu::weak]] absl::StatusOr<PlanSpec> SpecOf(const GraphPlan&, const Graph&, bool, const Registry&) PENDING
[[gnu::weak]] absl::StatusOr<GraphVerdict> ValidateGraphPlan(const GraphPlan&, Backend&, const GraphValidateOptions&) PENDING

}  // namespace spmd

#include "spmd/graph/search.h"

#include <algorithm>
#include <chrono>
#include <utility>

#include "spmd/error.h"
#include "spmd/graph/planning/searcher.h"

namespace spmd {
namespace {

// One axis, and two in every proportion. The inner axis has neighbouring devices.
absl::StatusOr<std::vector<Mesh>> MeshesOf(int64_t devices, int64_t node_size) {
  if (devices < 1 || devices > kMaxDevices)
    return Invalid("devices", "must be from 1 to ", kMaxDevices);
  if (node_size < 1) return Invalid("node_size", "must be at least 1");
  std::vector<Mesh> meshes = {*Mesh::Make({devices}, {"all"})};
  for (int64_t inner = 2; inner <= devices / 2; ++inner) {
    if (devices % inner == 0)
      meshes.push_back(*Mesh::Make({devices / inner, inner}, {"outer", "inner"}));
  }
  // The shape that follows the nodes is most often the best, so a time limit should not miss it.
  std::ranges::stable_partition(meshes,
                                [&](const Mesh& mesh) { return mesh.shape().back() == node_size; });
  return meshes;
}

}  // namespace

absl::StatusOr<SearchResult> SearchGraph(Graph model, PlanSpec spec, const SearchOptions& options,
                                         const Registry& registry) {
  spec.search_activations = false;
  SPMD_ASSIGN_OR_RETURN(planning::Prepared prepared,
                        planning::Prepare(std::move(model), spec, options.train, registry));
  return planning::Searcher(prepared, spec, options).Run();
}

absl::StatusOr<MeshSearchResult> SearchMeshes(const Graph& model, const PlanSpec& spec,
                                              int64_t devices, int64_t node_size,
                                              const SearchOptions& options,
                                              const Registry& registry) {
  for (const Annotation& annotation : spec.shard) {
    if (annotation.layout.is_replicated()) continue;
    return Invalid(planning::PlaceOf(annotation),
                   "names an axis, but the mesh is yet to be chosen");
  }
  SPMD_ASSIGN_OR_RETURN(const std::vector<Mesh> meshes, MeshesOf(devices, node_size));
  const auto start = std::chrono::steady_clock::now();
  MeshSearchResult result;
  absl::Status too_large;
  double least = 0;
  double bound = 0;
  for (const Mesh& mesh : meshes) {
    SearchOptions left = options;
    if (left.time_limit)
      *left.time_limit -=
          std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
    if (left.time_limit.value_or(1) <= 0 && !result.trials.empty()) {
      bound = 0;
      break;
    }
    PlanSpec own = spec;
    own.mesh = mesh;
    own.network = CostModel::Cluster(mesh, node_size);
    absl::StatusOr<SearchResult> found = SearchGraph(model, std::move(own), left, registry);
    if (!found.ok()) {
      if (ErrorPath(found.status()) != "memory_limit") return found.status();
      too_large.Update(found.status());
      continue;
    }
    const Summary summary = Summarize(found->plan);
    const bool first = result.trials.empty();
    bound = first ? found->lower_bound_seconds : std::min(bound, found->lower_bound_seconds);
    result.trials.push_back({mesh, summary.seconds, summary.peak.total()});
    if (!first && summary.seconds >= least) continue;
    least = summary.seconds;
    result.best = *std::move(found);
  }
  if (result.trials.empty()) return too_large;
  result.best.lower_bound_seconds = bound;
  std::ranges::stable_sort(result.trials, {}, &MeshTrial::seconds);
  return result;
}

}  // namespace spmd

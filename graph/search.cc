#include "spmd/graph/search.h"

#include <algorithm>
#include <chrono>
#include <cmath>
#include <tuple>
#include <utility>

#include "absl/container/flat_hash_set.h"

#include "spmd/error.h"
#include "spmd/graph/planner.h"
#include "spmd/graph/planning/patterns.h"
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

bool CostsTheSame(const Summary& a, const Summary& b) {
  const auto same = [](double x, double y) { return std::abs(x - y) <= 1e-9 * std::max(x, y); };
  return same(a.seconds, b.seconds) && same(a.bytes, b.bytes);
}

// Annotates the named activations that lie otherwise in `again`, or all if it is null. Returns
// whether there were any.
bool PinActivations(const GraphPlan& plan, const GraphPlan* again, PlanSpec& spec) {
  const size_t before = spec.shard.size();
  absl::flat_hash_set<std::string> pinned;
  for (const Annotation& annotation : spec.shard) pinned.insert(annotation.pattern);
  for (TensorId t = 0; t < plan.homes.size(); ++t) {
    const Tensor& tensor = plan.graph.tensors[t];
    if (tensor.role != Role::kActivation || tensor.name.empty() || plan.homes[t] == kNone ||
        pinned.contains(tensor.name))
      continue;
    const Layout& layout = plan.layout(plan.homes[t]);
    if (again != nullptr && t < again->homes.size() && again->homes[t] != kNone &&
        again->layout(again->homes[t]) == layout)
      continue;
    spec.shard.push_back({tensor.name, layout, plan.graph.type(t).rank()});
  }
  return spec.shard.size() > before;
}

// `options` with the time that is left of a search that began at `start`.
SearchOptions Left(SearchOptions options, std::chrono::steady_clock::time_point start) {
  const std::chrono::duration<double> taken = std::chrono::steady_clock::now() - start;
  if (options.time_limit) *options.time_limit -= taken.count();
  return options;
}

// Under a memory limit the search is not exact, and may do better once the sources are settled. It
// is also what a saved spec will run, so its plan is preferred even if it is a little slower.
absl::Status SearchActivationsAgain(const SearchOptions& options, std::vector<Rewrite> rewrites,
                                    SearchResult& found) {
  constexpr double kAsGood = 1.002;
  PlanSpec settled = found.plan.spec;
  settled.shard = planning::PatternsOf(found.plan);
  settled.search_activations = true;
  settled.strict = false;  // these patterns are not the user's, so they cannot conflict
  planning::Prepared prepared{found.plan.graph, std::move(rewrites)};
  absl::StatusOr<SearchResult> again = planning::Searcher(prepared, settled, options).Run();
  if (!again.ok())
    return ErrorPath(again.status()) == "memory_limit" ? absl::OkStatus() : again.status();
  const double seconds = Summarize(again->plan).seconds;
  if (seconds > kAsGood * Summarize(found.plan).seconds) return absl::OkStatus();
  const std::vector<Annotation>& given = found.plan.spec.shard;
  for (Action& action : again->plan.actions) {
    for (int32_t cause : std::exchange(action.causes, {})) {
      const auto own = std::ranges::find(given, settled.shard[cause].pattern, &Annotation::pattern);
      if (own != given.end()) action.causes.push_back(static_cast<int32_t>(own - given.begin()));
    }
    if (action.purpose == Purpose::kConflict && action.causes.size() < 2)
      action.purpose = Purpose::kActivation;
  }
  again->plan.spec = std::move(found.plan.spec);
  found = {std::move(again->plan), std::min(found.lower_bound_seconds, seconds)};
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<SearchResult> SearchGraph(Graph model, PlanSpec spec, const SearchOptions& options,
                                         const Registry& registry) {
  const auto start = std::chrono::steady_clock::now();
  spec.search_activations = false;
  SPMD_ASSIGN_OR_RETURN(planning::Prepared prepared,
                        planning::Prepare(std::move(model), spec, options.train, registry));
  planning::Searcher searcher(prepared, spec, options);
  SPMD_ASSIGN_OR_RETURN(SearchResult found, searcher.Run());
  if (const SearchOptions left = Left(options, start);
      searcher.was_limited() && left.time_limit.value_or(1) > 0) {
    SPMD_RETURN_IF_ERROR(SearchActivationsAgain(left, prepared.rewrites, found));
  }
  return found;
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
    const SearchOptions left = Left(options, start);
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
      if (planning::SmallestBytes(found.status()) < planning::SmallestBytes(too_large))
        too_large = found.status();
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

absl::StatusOr<PlanSpec> SpecOf(const GraphPlan& plan, const Graph& model, bool train,
                                const Registry& registry) {
  constexpr int kMaxTries = 6;
  constexpr double kSlowestSaved = 1.01;
  const Summary wanted = Summarize(plan);
  PlanSpec spec = plan.spec;
  spec.shard = planning::PatternsOf(plan);
  spec.strict = false;
  std::optional<PlanSpec> nearest;
  double least = kSlowestSaved * wanted.seconds;
  for (int tries = 0; tries < kMaxTries; ++tries) {
    spec.search_activations = tries > 0;
    const absl::StatusOr<GraphPlan> again = PlanGraph(model, spec, train, registry);
    if (again.ok()) {
      const Summary summary = Summarize(*again);
      if (CostsTheSame(summary, wanted)) return spec;
      if (summary.seconds < least) std::tie(nearest, least) = std::pair(spec, summary.seconds);
    }
    if (tries > 0 && !PinActivations(plan, again.ok() ? &*again : nullptr, spec)) break;
  }
  if (nearest) return *nearest;
  return Invalid("", "no spec was found that leads to this plan; save the plan itself instead");
}

}  // namespace spmd

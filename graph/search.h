// Chooses the layouts that a spec leaves open, for the least estimated time. docs/search.md says
// which strategies are searched.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <vector>

#include "absl/status/statusor.h"

#include "spmd/graph/plan.h"

namespace spmd {

struct SearchOptions {
  bool train = false;
  // In seconds. Past it, the search gives the best plan that it has, as soon as it has one.
  std::optional<double> time_limit;
  // Called now and then. An error ends the search with that error.
  std::function<absl::Status()> poll;
};

struct SearchResult {
  GraphPlan plan;
  // No plan among the strategies searched fits the memory limit and takes less.
  double lower_bound_seconds = 0;
};

// As PlanGraph, but parameters and optimizer state that no pattern names are open too. If nothing
// fits, the error at "memory_limit" says what the smallest plan needs.
absl::StatusOr<SearchResult> SearchGraph(Graph model, PlanSpec spec, const SearchOptions& options,
                                         const Registry& registry = Registry::Builtin());

// One shape of mesh, and how its best plan does.
struct MeshTrial {
  Mesh mesh;
  double seconds = 0;
  int64_t peak_bytes = 0;
};

struct MeshSearchResult {
  SearchResult best;
  std::vector<MeshTrial> trials;  // those that fit, the fastest first
};

// Also chooses the mesh, for `devices` in nodes of `node_size`. The mesh and network of `spec` are
// not read, and its annotations may name no axis.
absl::StatusOr<MeshSearchResult> SearchMeshes(const Graph& model, const PlanSpec& spec,
                                              int64_t devices, int64_t node_size,
                                              const SearchOptions& options,
                                              const Registry& registry = Registry::Builtin());

// A short spec from which PlanGraph makes a plan of the same layouts and costs. `model` is what
// `plan` was made from.
absl::StatusOr<PlanSpec> SpecOf(const GraphPlan& plan, const Graph& model, bool train,
                                const Registry& registry = Registry::Builtin());

}  // namespace spmd

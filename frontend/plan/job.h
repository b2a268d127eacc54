// What `spmd plan` does, as functions of values.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"

#include "spmd/frontend/plan/spec_json.h"
#include "spmd/graph/search.h"
#include "spmd/graph/summary.h"

namespace spmd {

// Reads a native graph or a torch.export archive. Errors name the file.
absl::StatusOr<Graph> LoadModel(const std::string& path, const ModelSizes& sizes = {},
                                const Registry& registry = Registry::Builtin());

// Reads a spec file. Errors name the file.
absl::StatusOr<SpecFile> LoadSpec(const std::string& path, const Cluster& cluster = {});

struct PlanResult {
  GraphPlan plan;
  Summary summary;
  std::optional<double> lower_bound_seconds;  // if layouts were searched
  std::vector<MeshTrial> trials;              // if meshes were
};

// Plans `model`. It searches for layouts if `search` is set, and for the mesh too if the spec
// leaves that open. Without a search, only `options.train` is read.
absl::StatusOr<PlanResult> MakePlan(Graph model, const SpecFile& file, bool search,
                                    const SearchOptions& options,
                                    const Registry& registry = Registry::Builtin());

}  // namespace spmd

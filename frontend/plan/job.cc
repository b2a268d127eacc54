#include "spmd/frontend/plan/job.h"

#include <filesystem>
#include <utility>

#include "spmd/frontend/files.h"
#include "spmd/frontend/pt2/import.h"
#include "spmd/graph/planner.h"

namespace spmd {
namespace {

constexpr int64_t kUsualNodeSize = 8;

// A pipe can be read only once, so it counts as JSON.
bool IsArchiveFile(const std::string& path) {
  std::error_code ignored;
  char start[2] = {};
  if (std::filesystem::is_regular_file(path, ignored)) std::ifstream(path).read(start, 2);
  return IsArchive({start, 2});
}

absl::StatusOr<Graph> LoadArchive(const std::string& path, const ModelSizes& sizes,
                                  const Registry& registry) {
  if (!sizes.named.empty()) {
    return Invalid("sizes." + sizes.named.begin()->first,
                   R"(an archive takes a shape for each input, as in {"input_ids": [8, 2048]})");
  }
  absl::StatusOr<Graph> model =
      ImportArchive(path, {{sizes.inputs.begin(), sizes.inputs.end()}}, registry);
  if (!model.ok()) return InFile(path, model.status());
  return model;
}

absl::Status Choose(Graph model, const SpecFile& file, bool search, const SearchOptions& options,
                    const Registry& registry, PlanResult& result) {
  if (!search && !file.cluster.devices) {
    SPMD_ASSIGN_OR_RETURN(result.plan,
                          PlanGraph(std::move(model), file.spec, options.train, registry));
    return absl::OkStatus();
  }
  MeshSearchResult found;
  if (const auto& [devices, node_size] = file.cluster; devices) {
    SPMD_ASSIGN_OR_RETURN(
        found, SearchMeshes(model, file.spec, *devices, node_size.value_or(kUsualNodeSize), options,
                            registry));
  } else {
    SPMD_ASSIGN_OR_RETURN(found.best, SearchGraph(std::move(model), file.spec, options, registry));
  }
  result.plan = std::move(found.best.plan);
  result.lower_bound_seconds = found.best.lower_bound_seconds;
  result.trials = std::move(found.trials);
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<Graph> LoadModel(const std::string& path, const ModelSizes& sizes,
                                const Registry& registry) {
  if (IsArchiveFile(path) || path.ends_with(".pt2")) return LoadArchive(path, sizes, registry);
  if (!sizes.inputs.empty()) {
    return Invalid("sizes." + sizes.inputs.begin()->first,
                   R"(a graph takes a number for each of its named sizes, as in {"batch": 8})");
  }
  Graph model;
  SPMD_RETURN_IF_ERROR(ReadJsonFile(path, [&](Json json) -> absl::Status {
    SPMD_ASSIGN_OR_RETURN(model, ReadGraph(json, sizes.named, registry));
    return absl::OkStatus();
  }));
  return model;
}

absl::StatusOr<SpecFile> LoadSpec(const std::string& path, const Cluster& cluster) {
  SpecFile file;
  SPMD_RETURN_IF_ERROR(ReadJsonFile(path, [&](Json json) -> absl::Status {
    SPMD_ASSIGN_OR_RETURN(file, ReadSpec(json, cluster));
    return absl::OkStatus();
  }));
  return file;
}

absl::StatusOr<PlanResult> MakePlan(Graph model, const SpecFile& file, bool search,
                                    const SearchOptions& options, const Registry& registry) {
  PlanResult result;
  SPMD_RETURN_IF_ERROR(Choose(std::move(model), file, search, options, registry, result));
  result.summary = Summarize(result.plan);
  return result;
}

}  // namespace spmd

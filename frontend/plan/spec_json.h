// Specs in JSON. docs/graphs.md lists their keys.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>

#include "absl/status/statusor.h"

#include "spmd/frontend/json.h"
#include "spmd/frontend/json_writer.h"
#include "spmd/frontend/plan/graph_json.h"
#include "spmd/graph/spec.h"

namespace spmd {

// Devices for which a mesh is to be chosen.
struct Cluster {
  std::optional<int64_t> devices;
  std::optional<int64_t> node_size;
};

// Other sizes than a model's own.
struct ModelSizes {
  NamedSizes named;                     // for a native graph
  std::map<std::string, Shape> inputs;  // for an archive
};

// All that a spec file says.
struct SpecFile {
  PlanSpec spec;    // with no mesh if `cluster` has devices
  Cluster cluster;  // empty if there is a mesh
  ModelSizes sizes;
};

// What `cluster` gives takes the place of the spec's "devices" and "node_size".
absl::StatusOr<SpecFile> ReadSpec(Json json, const Cluster& cluster = {});

// The inverse of ReadSpec, over several lines at the indent `depth`. Defaults are left out.
void WriteSpec(const PlanSpec& spec, const ModelSizes& sizes, int depth, JsonWriter& json);

// The same as the text of a file.
std::string SpecText(const PlanSpec& spec, const ModelSizes& sizes = {});

}  // namespace spmd

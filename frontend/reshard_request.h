// Reshard requests, from JSON or from words. docs/reshard.md has the format.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"

#include "spmd/frontend/json.h"
#include "spmd/frontend/json_writer.h"
#include "spmd/reshard/plan.h"

namespace spmd {

// What the command line says about reshards. A request's own keys come first.
struct ReshardFlags {
  std::string objective = "time";
  bool portable = false;
  std::string memory_limit;        // as ParseBytes reads it, or empty
  std::string network = "nvlink";  // a preset, or JSON
  // For a request in words.
  std::string to_mesh;
  std::vector<int64_t> to_devices;
  // What to add to the answer.
  bool transfers = false;
  bool draw = false;
};

struct ReshardRequest {
  Reshard reshard;
  ReshardOptions options;
};

// A number, or a string as ParseBytes reads it.
absl::StatusOr<int64_t> ReadBytes(Json json);

// Sets the options of `request`, which has its meshes.
absl::Status ApplyFlags(const ReshardFlags& flags, ReshardRequest& request);

// Whether the request asks for a reshard, rather than about an op.
bool IsReshard(Json json);
bool IsReshard(const std::vector<std::string>& words);

absl::StatusOr<ReshardRequest> ReadReshard(Json json, const ReshardFlags& flags = {});

// `words` are the source and the target in the short notation. The target may leave out the dtype.
absl::StatusOr<ReshardRequest> ParseReshard(const std::vector<std::string>& words, const Mesh& mesh,
                                            const ReshardFlags& flags = {});

// The value of a request's "network".
absl::StatusOr<CostModel> ReadNetwork(Json json, const Mesh& mesh);
void WriteNetwork(const CostModel& model, JsonWriter& json);

}  // namespace spmd

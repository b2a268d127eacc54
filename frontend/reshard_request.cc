#include "spmd/frontend/reshard_request.h"

#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"

#include "spmd/frontend/tensor_json.h"
#include "spmd/text.h"
#include "spmd/units.h"

namespace spmd {
namespace {

absl::StatusOr<Objective> ParseObjective(absl::string_view name) {
  if (absl::EqualsIgnoreCase(name, "time")) return Objective::kTime;
  if (absl::EqualsIgnoreCase(name, "bytes")) return Objective::kBytes;
  return Invalid("", UnknownName("objective", name, {"time", "bytes"}));
}

absl::StatusOr<Link> NamedLink(absl::string_view name) {
  if (absl::EqualsIgnoreCase(name, "nvlink")) return kNvLink;
  if (absl::EqualsIgnoreCase(name, "infiniband")) return kInfiniBand;
  return Invalid("", UnknownName("link", name, {"nvlink", "infiniband"}));
}

absl::StatusOr<Link> ReadLink(Json json) {
  if (json.type() == Json::kString) return json.Place(NamedLink(*json.String()));
  SPMD_RETURN_IF_ERROR(json.CheckObject({"latency", "bandwidth"}));
  Link link;
  SPMD_ASSIGN_OR_RETURN(link.latency, json["latency"].Number());
  SPMD_ASSIGN_OR_RETURN(link.bandwidth, json["bandwidth"].Number());
  SPMD_RETURN_IF_ERROR(json.Place(link.Check()));
  return link;
}

absl::StatusOr<CostModel> Preset(absl::string_view name, const Mesh& mesh) {
  if (absl::EqualsIgnoreCase(name, "nvlink")) return CostModel();
  if (absl::EqualsIgnoreCase(name, "infiniband")) return CostModel::Cluster(mesh);
  return Invalid("", UnknownName("network", name, {"nvlink", "infiniband"}));
}

// The network that `json` gives, or if it is null the flag.
absl::StatusOr<CostModel> NetworkOf(std::optional<Json> json, const ReshardFlags& flags,
                                    const Mesh& mesh) {
  if (json && !json->is_null()) return ReadNetwork(*json, mesh);
  const auto read_flag = [&]() -> absl::StatusOr<CostModel> {
    if (!absl::StrContains(flags.network, '{')) return Preset(flags.network, mesh);
    JsonDocument document;
    SPMD_ASSIGN_OR_RETURN(const Json root, document.Parse(flags.network));
    return ReadNetwork(root, mesh);
  };
  absl::StatusOr<CostModel> model = read_flag();
  return model.ok() ? model : Within("--network", model.status());
}

// Sets the options from the flags, and from the networks of the two meshes where they are given.
absl::Status ApplyFlags(const ReshardFlags& flags, std::optional<Json> network,
                        std::optional<Json> to_network, ReshardRequest& request) {
  ReshardOptions& options = request.options;
  const absl::StatusOr<Objective> objective = ParseObjective(flags.objective);
  SPMD_RETURN_IF_ERROR(Within("--objective", objective.status()));
  options = {*objective, flags.portable};
  if (!flags.memory_limit.empty()) {
    const absl::StatusOr<int64_t> limit = ParseBytes(flags.memory_limit);
    SPMD_RETURN_IF_ERROR(Within("--memory-limit", limit.status()));
    options.memory_limit = *limit;
  }
  SPMD_ASSIGN_OR_RETURN(options.cost_model, NetworkOf(network, flags, request.reshard.mesh));
  if (const std::optional<Mesh>& mesh = request.reshard.to_mesh) {
    const bool has_own = to_network && !to_network->is_null();
    SPMD_ASSIGN_OR_RETURN(options.to_cost_model,
                          NetworkOf(has_own ? to_network : network, flags, *mesh));
  }
  return absl::OkStatus();
}

absl::Status ReadOptions(Json json, ReshardOptions& options) {
  if (const Json objective = json["objective"]; !objective.is_null()) {
    SPMD_ASSIGN_OR_RETURN(const absl::string_view name, objective.String());
    SPMD_ASSIGN_OR_RETURN(options.objective, objective.Place(ParseObjective(name)));
  }
  if (!json["portable"].is_null()) {
    SPMD_ASSIGN_OR_RETURN(options.portable, json["portable"].Bool());
  }
  if (!json["memory_limit"].is_null()) {
    SPMD_ASSIGN_OR_RETURN(options.memory_limit, ReadBytes(json["memory_limit"]));
  }
  return absl::OkStatus();
}

absl::StatusOr<Mesh> ParseToMesh(const ReshardFlags& flags, const Mesh& mesh) {
  const absl::StatusOr<Mesh> grid = flags.to_mesh.empty() ? mesh : ParseMesh(flags.to_mesh);
  SPMD_RETURN_IF_ERROR(Within("--to-mesh", grid.status()));
  absl::StatusOr<Mesh> listed = Mesh::Make(grid->shape(), grid->names(), flags.to_devices);
  return listed.ok() ? listed : Invalid("--to-devices", ErrorCause(listed.status()));
}

}  // namespace

absl::StatusOr<int64_t> ReadBytes(Json json) {
  if (json.type() == Json::kString) return json.Place(ParseBytes(*json.String()));
  const double bytes = json.Number().value_or(-1);
  if (bytes >= 0 && bytes < 0x1p63) return json.Integer().value_or(static_cast<int64_t>(bytes));
  return json.Expected(R"(a number of bytes, or a size such as "80GB" or "80GiB")");
}

absl::Status ApplyFlags(const ReshardFlags& flags, ReshardRequest& request) {
  return ApplyFlags(flags, std::nullopt, std::nullopt, request);
}

bool IsReshard(Json json) {
  return json.type() == Json::kObject && json["op"].is_null() &&
         !(json["from"].is_null() && json["to"].is_null());
}

bool IsReshard(const std::vector<std::string>& words) {
  return !words.empty() && absl::StrContains(words[0], '[');
}

absl::StatusOr<ReshardRequest> ReadReshard(Json json, const ReshardFlags& flags) {
  SPMD_RETURN_IF_ERROR(json.CheckObject({"mesh", "shape", "dtype", "from", "to", "objective",
                                         "portable", "memory_limit", "network"}));
  if (!flags.to_mesh.empty() || !flags.to_devices.empty()) {
    return Invalid("",
                   "--to-mesh and --to-devices go with --mesh; in JSON, give \"to\" a \"mesh\"");
  }
  const Json from = json["from"];
  const Json to = json["to"];
  ReshardRequest request;
  Reshard& reshard = request.reshard;
  SPMD_ASSIGN_OR_RETURN(reshard.mesh, ReadMesh(json["mesh"]));
  SPMD_RETURN_IF_ERROR(ReadShapeAndDType(json, reshard.from));
  SPMD_RETURN_IF_ERROR(from.CheckObject({"dims_mapping", "partial", "reduce"}));
  SPMD_RETURN_IF_ERROR(to.CheckObject({"dims_mapping", "partial", "reduce", "mesh", "network"}));
  if (!to["mesh"].is_null()) {
    SPMD_ASSIGN_OR_RETURN(reshard.to_mesh, ReadMesh(to["mesh"]));
  } else if (!to["network"].is_null()) {
    return to["network"].Error(
        "needs a \"mesh\" beside it; one mesh has the request's \"network\"");
  }
  TensorSpec target = reshard.from;
  SPMD_RETURN_IF_ERROR(ReadLayout(from, reshard.mesh, reshard.from));
  SPMD_RETURN_IF_ERROR(ReadLayout(to, reshard.target_mesh(), target));
  reshard.to = std::move(target.layout);
  SPMD_RETURN_IF_ERROR(ApplyFlags(flags, json["network"], to["network"], request));
  SPMD_RETURN_IF_ERROR(ReadOptions(json, request.options));
  return request;
}

absl::StatusOr<ReshardRequest> ParseReshard(const std::vector<std::string>& words, const Mesh& mesh,
                                            const ReshardFlags& flags) {
  if (words.size() != 2) {
    return Invalid(
        "", "give the tensor as it is and as it is wanted, as in 'f32[64@dp,32]' '[64,32@dp]'");
  }
  ReshardRequest request = {{mesh}};
  Reshard& reshard = request.reshard;
  if (!flags.to_mesh.empty() || !flags.to_devices.empty()) {
    SPMD_ASSIGN_OR_RETURN(reshard.to_mesh, ParseToMesh(flags, mesh));
  }
  const absl::StatusOr<TensorSpec> from = ParseTensor(words[0], mesh);
  SPMD_RETURN_IF_ERROR(Within("from", from.status()));
  const bool has_dtype = !absl::StartsWith(absl::StripLeadingAsciiWhitespace(words[1]), "[");
  const absl::StatusOr<TensorSpec> to = ParseTensor(
      absl::StrCat(has_dtype ? "" : Name(from->dtype), words[1]), reshard.target_mesh());
  SPMD_RETURN_IF_ERROR(Within("to", to.status()));
  if (to->shape != from->shape || to->dtype != from->dtype) {
    return Invalid("to", "is ", Name(to->dtype), ToText(to->shape), ", but a reshard keeps ",
                   Name(from->dtype), ToText(from->shape));
  }
  reshard.from = *from;
  reshard.to = to->layout;
  SPMD_RETURN_IF_ERROR(ApplyFlags(flags, request));
  return request;
}

absl::StatusOr<CostModel> ReadNetwork(Json json, const Mesh& mesh) {
  if (json.type() == Json::kString) return json.Place(Preset(*json.String(), mesh));
  SPMD_RETURN_IF_ERROR(json.CheckObject({"node_size", "axes", "other"}));
  CostModel model;
  if (const Json size = json["node_size"]; !size.is_null()) {
    SPMD_ASSIGN_OR_RETURN(const int64_t devices, size.Integer());
    if (devices < 1) return size.Expected("a positive number of devices");
    model = CostModel::Cluster(mesh, devices);
  }
  if (const Json axes = json["axes"]; !axes.is_null()) {
    SPMD_RETURN_IF_ERROR(axes.CheckArray());
    if (axes.size() != mesh.rank()) {
      return axes.Error("has ", axes.size(), " links for the ", mesh.rank(), " axes of the mesh");
    }
    model.axes.clear();
    for (const Json link : axes) {
      SPMD_ASSIGN_OR_RETURN(model.axes.emplace_back(), ReadLink(link));
    }
  }
  if (!json["other"].is_null()) {
    SPMD_ASSIGN_OR_RETURN(model.other, ReadLink(json["other"]));
  }
  return model;
}

void WriteNetwork(const CostModel& model, JsonWriter& json) {
  const auto write = [&](Link link) {
    json.BeginObject().Key("latency").Number(link.latency);
    json.Key("bandwidth").Number(link.bandwidth).EndObject();
  };
  json.BeginObject().Key("axes").BeginArray();
  for (Link link : model.axes) write(link);
  json.EndArray().Key("other");
  write(model.other);
  json.EndObject();
}

}  // namespace spmd

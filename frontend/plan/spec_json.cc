#include "spmd/frontend/plan/spec_json.h"

#include <algorithm>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"

#include "spmd/frontend/reshard_request.h"
#include "spmd/frontend/tensor_json.h"

namespace spmd {
namespace {

constexpr const char* kOptimizerNames[] = {"none", "sgd", "adamw"};
constexpr char kReplicated[] = "replicated";

template <typename Settings>
struct NumberKey {
  const char* key;
  double Settings::* member;
};

constexpr NumberKey<Training> kOptimizerKeys[] = {{"learning_rate", &Training::learning_rate},
                                                  {"beta1", &Training::beta1},
                                                  {"beta2", &Training::beta2},
                                                  {"epsilon", &Training::epsilon},
                                                  {"weight_decay", &Training::weight_decay}};
constexpr NumberKey<DeviceModel> kDeviceKeys[] = {{"half_flops", &DeviceModel::half_flops},
                                                  {"flops", &DeviceModel::flops},
                                                  {"bandwidth", &DeviceModel::bandwidth}};
constexpr std::pair<const char*, bool PlanSpec::*> kSwitches[] = {
    {"strict", &PlanSpec::strict},
    {"rewrite", &PlanSpec::rewrite},
    {"overlap", &PlanSpec::overlap},
    {"search_activations", &PlanSpec::search_activations}};

// Leaves `target` as it is if `json` is null.
template <typename Target, typename Read>
absl::Status ReadIfGiven(Json json, Read read, Target& target) {
  if (!json.is_null()) {
    SPMD_ASSIGN_OR_RETURN(target, std::invoke(read, json));
  }
  return absl::OkStatus();
}

absl::StatusOr<double> ReadPositive(Json json) {
  SPMD_ASSIGN_OR_RETURN(const double value, json.Number());
  if (value > 0) return value;
  return json.Expected("a number above 0");
}

absl::StatusOr<int64_t> ReadDeviceCount(Json json) {
  SPMD_ASSIGN_OR_RETURN(const int64_t count, json.Integer());
  if (count >= 1 && count <= kMaxDevices) return count;
  return json.Error("must be from 1 to ", kMaxDevices);
}

absl::StatusOr<Annotation> ReadAnnotation(Json json, const Mesh& mesh) {
  Annotation annotation{std::string(json.key())};
  if (absl::EqualsIgnoreCase(json.String().value_or(""), kReplicated)) return annotation;
  if (json.type() == Json::kArray) {
    SPMD_ASSIGN_OR_RETURN(annotation.rank, ReadOpenCuts(json, mesh, annotation.layout));
    return annotation;
  }
  if (json.type() != Json::kObject) {
    return json.Expected(R"(a list with an entry for each dimension, such as ["tp", null])");
  }
  SPMD_RETURN_IF_ERROR(json.CheckObject({"dims_mapping", "partial", "reduce"}));
  SPMD_ASSIGN_OR_RETURN(annotation.rank,
                        ReadOpenCuts(json["dims_mapping"], mesh, annotation.layout));
  SPMD_RETURN_IF_ERROR(ReadPartial(json, mesh, annotation.layout));
  return annotation;
}

absl::Status ReadShard(Json json, PlanSpec& spec) {
  if (!json.is_null() && json.type() != Json::kObject) return json.Expected("an object");
  for (const Json member : json) {
    SPMD_ASSIGN_OR_RETURN(spec.shard.emplace_back(), ReadAnnotation(member, spec.mesh));
  }
  return absl::OkStatus();
}

absl::StatusOr<Optimizer> ReadOptimizerName(Json json) {
  SPMD_ASSIGN_OR_RETURN(const absl::string_view name, json.String());
  for (size_t i = 0; i < std::size(kOptimizerNames); ++i) {
    if (absl::EqualsIgnoreCase(name, kOptimizerNames[i])) return static_cast<Optimizer>(i);
  }
  return json.Error(
      UnknownName("optimizer", name, {std::begin(kOptimizerNames), std::end(kOptimizerNames)}));
}

absl::Status ReadOptimizer(Json json, Training& training) {
  if (json.type() != Json::kObject) return ReadIfGiven(json, ReadOptimizerName, training.optimizer);
  SPMD_ASSIGN_OR_RETURN(training.optimizer, ReadOptimizerName(json["name"]));
  SPMD_RETURN_IF_ERROR(
      training.optimizer == Optimizer::kAdamW
          ? json.CheckObject({"name", "learning_rate", "beta1", "beta2", "epsilon", "weight_decay"})
          : json.CheckObject({"name", "learning_rate"}));
  for (const auto& [key, member] : kOptimizerKeys) {
    SPMD_RETURN_IF_ERROR(ReadIfGiven(json[key], &Json::Number, training.*member));
    if (training.*member < 0) return json[key].Error("cannot be negative");
  }
  return absl::OkStatus();
}

absl::StatusOr<DeviceModel> ReadDevice(Json json) {
  SPMD_RETURN_IF_ERROR(json.CheckObject({"half_flops", "flops", "bandwidth"}));
  DeviceModel device;
  for (const auto& [key, member] : kDeviceKeys) {
    SPMD_RETURN_IF_ERROR(ReadIfGiven(json[key], ReadPositive, device.*member));
  }
  return device;
}

absl::Status ReadMachines(Json json, const Cluster& given, SpecFile& file) {
  Cluster cluster = given;
  if (!given.devices) {
    SPMD_RETURN_IF_ERROR(ReadIfGiven(json["devices"], ReadDeviceCount, cluster.devices));
  }
  if (!given.node_size) {
    SPMD_RETURN_IF_ERROR(ReadIfGiven(json["node_size"], ReadDeviceCount, cluster.node_size));
  }
  const Json network = json["network"];
  if (!network.is_null() && (cluster.devices || cluster.node_size)) {
    return network.Error("follows from the devices and the node size; keep it or those");
  }
  if (cluster.devices) {
    if (!json["mesh"].is_null()) {
      return json["mesh"].Error("is chosen when a number of devices is given; keep one of them");
    }
    file.cluster = cluster;
    return absl::OkStatus();
  }
  PlanSpec& spec = file.spec;
  SPMD_ASSIGN_OR_RETURN(spec.mesh, ReadMesh(json["mesh"]));
  if (cluster.node_size) spec.network = CostModel::Cluster(spec.mesh, *cluster.node_size);
  const auto read = [&](Json value) { return ReadNetwork(value, spec.mesh); };
  return ReadIfGiven(network, read, spec.network);
}

absl::Status ReadSizes(Json json, ModelSizes& sizes) {
  if (!json.is_null() && json.type() != Json::kObject) return json.Expected("an object");
  for (const Json size : json) {
    const std::string name(size.key());
    if (size.type() == Json::kArray) {
      SPMD_ASSIGN_OR_RETURN(const std::vector<int64_t> shape, size.Integers());
      sizes.inputs[name].assign(shape.begin(), shape.end());
    } else {
      SPMD_ASSIGN_OR_RETURN(sizes.named[name], size.Integer());
    }
  }
  return absl::OkStatus();
}

void WriteAnnotation(const Annotation& annotation, const Mesh& mesh, JsonWriter& json) {
  const Layout& layout = annotation.layout;
  if (layout.is_replicated() && !annotation.rank) {
    json.String(kReplicated);
  } else if (!layout.is_partial()) {
    WriteOpenCuts(layout, annotation.rank, mesh, json);
  } else {
    WriteOpenCuts(layout, annotation.rank, mesh, json.BeginObject().Key("dims_mapping"));
    WritePartial(layout, mesh, json);
    json.EndObject();
  }
}

// Of equal patterns only the last can win, and JSON allows only one.
void WriteShard(const PlanSpec& spec, int depth, JsonWriter& json) {
  std::map<absl::string_view, const Annotation*> last;
  for (const Annotation& annotation : spec.shard) last[annotation.pattern] = &annotation;
  json.BeginObject();
  for (const Annotation& annotation : spec.shard) {
    if (last[annotation.pattern] != &annotation) continue;
    WriteAnnotation(annotation, spec.mesh, json.Line(depth + 1).Key(annotation.pattern));
  }
  json.LastLine(depth).EndObject();
}

template <typename Settings, size_t kCount>
bool Differ(const Settings& settings, const NumberKey<Settings> (&keys)[kCount]) {
  return std::ranges::any_of(
      keys, [&](const auto& key) { return settings.*key.member != Settings().*key.member; });
}

void WriteOptimizer(const Training& training, JsonWriter& json) {
  const char* name = kOptimizerNames[static_cast<int>(training.optimizer)];
  if (!Differ(training, kOptimizerKeys)) {
    json.String(name);
    return;
  }
  json.BeginObject().Key("name").String(name);
  const size_t count = training.optimizer == Optimizer::kAdamW ? std::size(kOptimizerKeys) : 1;
  for (const auto& [key, member] : absl::MakeSpan(kOptimizerKeys, count)) {
    json.Key(key).Number(training.*member);
  }
  json.EndObject();
}

}  // namespace

absl::StatusOr<SpecFile> ReadSpec(Json json, const Cluster& cluster) {
  SPMD_RETURN_IF_ERROR(
      json.CheckObject({"mesh", "devices", "node_size", "network", "device", "shard",
                        "memory_limit", "optimizer", "clip_norm", "loss_scale", "bucket_bytes",
                        "overlap", "rewrite", "strict", "search_activations", "sizes"}));
  SpecFile file;
  PlanSpec& spec = file.spec;
  SPMD_RETURN_IF_ERROR(ReadMachines(json, cluster, file));
  SPMD_RETURN_IF_ERROR(ReadIfGiven(json["device"], ReadDevice, spec.device));
  SPMD_RETURN_IF_ERROR(ReadShard(json["shard"], spec));
  SPMD_RETURN_IF_ERROR(ReadIfGiven(json["memory_limit"], ReadBytes, spec.memory_limit));
  SPMD_RETURN_IF_ERROR(ReadOptimizer(json["optimizer"], spec.training));
  SPMD_RETURN_IF_ERROR(ReadIfGiven(json["clip_norm"], ReadPositive, spec.training.clip_norm));
  SPMD_RETURN_IF_ERROR(ReadIfGiven(json["loss_scale"], ReadPositive, spec.training.loss_scale));
  SPMD_RETURN_IF_ERROR(ReadIfGiven(json["bucket_bytes"], ReadBytes, spec.bucket_bytes));
  for (const auto& [key, member] : kSwitches) {
    SPMD_RETURN_IF_ERROR(ReadIfGiven(json[key], &Json::Bool, spec.*member));
  }
  SPMD_RETURN_IF_ERROR(ReadSizes(json["sizes"], file.sizes));
  return file;
}

void WriteSpec(const PlanSpec& spec, const ModelSizes& sizes, int depth, JsonWriter& json) {
  const PlanSpec defaults;
  const Training& training = spec.training;
  const auto member = [&](const char* key) -> JsonWriter& { return json.Line(depth + 1).Key(key); };
  json.BeginObject();
  WriteMesh(spec.mesh, member("mesh"));
  if (!spec.network.axes.empty() || spec.network.other != defaults.network.other) {
    CostModel network = {{}, spec.network.other};
    for (int i = 0; i < spec.mesh.rank(); ++i) network.axes.push_back(spec.network.Along(i));
    WriteNetwork(network, member("network"));
  }
  if (Differ(spec.device, kDeviceKeys)) {
    member("device").BeginObject();
    for (const auto& [key, rate] : kDeviceKeys) json.Key(key).Number(spec.device.*rate);
    json.EndObject();
  }
  if (!sizes.named.empty() || !sizes.inputs.empty()) {
    member("sizes").BeginObject();
    for (const auto& [name, size] : sizes.named) json.Key(name).Integer(size);
    for (const auto& [name, shape] : sizes.inputs) json.Key(name).Integers(shape);
    json.EndObject();
  }
  if (spec.memory_limit) member("memory_limit").Integer(*spec.memory_limit);
  if (training.optimizer != Optimizer::kNone) WriteOptimizer(training, member("optimizer"));
  if (training.clip_norm) member("clip_norm").Number(*training.clip_norm);
  if (training.loss_scale) member("loss_scale").Number(*training.loss_scale);
  if (spec.bucket_bytes != defaults.bucket_bytes) member("bucket_bytes").Integer(spec.bucket_bytes);
  for (const auto& [key, on] : kSwitches) {
    if (spec.*on != defaults.*on) member(key).Bool(spec.*on);
  }
  WriteShard(spec, depth + 1, member("shard"));
  json.LastLine(depth).EndObject();
}

std::string SpecText(const PlanSpec& spec, const ModelSizes& sizes) {
  std::string text;
  JsonWriter json(text);
  WriteSpec(spec, sizes, 0, json);
  return text + '\n';
}

}  // namespace spmd

#include "spmd/frontend/tensor_json.h"

#include <algorithm>
#include <string>
#include <utility>
#include <vector>

#include "spmd/text.h"

namespace spmd {
namespace {

constexpr char kMoreDimensions[] = "...";

absl::StatusOr<int> ReadAxis(Json json, const Mesh& mesh) {
  if (json.type() == Json::kString) return json.Place(mesh.FindAxis(*json.String()));
  const absl::StatusOr<int64_t> axis = json.Integer();
  if (!axis.ok()) return json.Expected("a mesh axis, by index or name");
  if (*axis >= 0 && *axis < mesh.rank()) return static_cast<int>(*axis);
  return json.Error("the mesh has no axis ", *axis, "; its shape is ",
                    ToText(Shape(mesh.shape().begin(), mesh.shape().end())),
                    ", and axes count from 0");
}

absl::Status ReadPartSize(Json json, int32_t& size) {
  if (json.is_null()) return absl::OkStatus();
  SPMD_ASSIGN_OR_RETURN(const int64_t value, json.Integer());
  if (value < 1 || value > kMaxDevices) return json.Expected("a divisor of the axis's size");
  size = static_cast<int32_t>(value);
  return absl::OkStatus();
}

absl::Status ReadBlocks(Json json, int dim, Layout& layout) {
  if (json.type() != Json::kArray) {
    SPMD_ASSIGN_OR_RETURN(const int64_t count, json.Integer());
    layout.AddCut(dim, Cut::Blocks(count));
    return absl::OkStatus();
  }
  if (json.size() == 0) return json.Error("lists no block; give their sizes, or their number");
  if (!layout.cuts(dim).empty()) {
    return json.Error("blocks with given sizes can only be a dimension's first cut");
  }
  if (layout.all_cuts().size() + json.size() > kMaxCuts) {
    return json.Error("has more than the limit of ", kMaxCuts, " cuts and blocks");
  }
  for (const Json block : json) {
    SPMD_ASSIGN_OR_RETURN(const int64_t size, block.Integer());
    layout.AddCut(dim, Cut::Segment(size));
  }
  return absl::OkStatus();
}

// Paddle writes -1 for no cut, and JAX null.
bool IsWhole(Json json) {
  return json.is_null() || (json.type() != Json::kObject && json.type() != Json::kString &&
                            json.Number().value_or(0) == -1);
}

absl::Status ReadCut(Json json, const Mesh& mesh, int dim, Layout& layout) {
  if (layout.all_cuts().size() >= kMaxCuts) {
    return json.Error("is past the limit of ", kMaxCuts, " cuts and blocks");
  }
  if (json.type() == Json::kObject) {
    SPMD_RETURN_IF_ERROR(json.CheckObject({"axis", "pre", "size", "blocks"}));
    if (const Json blocks = json["blocks"]; !blocks.is_null()) {
      if (json.size() > 1) return json.Error("is blocks or an axis, not both; list two cuts");
      return ReadBlocks(blocks, dim, layout);
    }
  }
  SPMD_ASSIGN_OR_RETURN(const AxisPart part, ReadAxisPart(json, mesh));
  layout.AddCut(dim, Cut::By(part));
  return absl::OkStatus();
}

absl::Status ReadCuts(Json json, const Mesh& mesh, int dim, Layout& layout) {
  if (json.type() != Json::kArray) {
    return IsWhole(json) ? absl::OkStatus() : ReadCut(json, mesh, dim, layout);
  }
  if (json.size() == 1 && IsWhole(*json.begin())) return absl::OkStatus();
  for (const Json cut : json) SPMD_RETURN_IF_ERROR(ReadCut(cut, mesh, dim, layout));
  return absl::OkStatus();
}

absl::Status ReadDimsMapping(Json json, const Mesh& mesh, TensorSpec& tensor) {
  if (json.is_null()) return absl::OkStatus();
  SPMD_RETURN_IF_ERROR(json.CheckArray());
  if (json.size() != tensor.shape.size()) {
    return json.Error("has ", json.size(), json.size() == 1 ? " entry" : " entries",
                      ", but the shape ", ToText(tensor.shape), " has ", tensor.rank(),
                      " dimensions; give -1 for one that is whole");
  }
  int dim = 0;
  for (const Json entry : json) SPMD_RETURN_IF_ERROR(ReadCuts(entry, mesh, dim++, tensor.layout));
  return absl::OkStatus();
}

void WriteAxisPart(AxisPart part, const Mesh& mesh, JsonWriter& json, bool by_name = false) {
  const bool whole = mesh.IsWholeAxis(part);
  if (!whole) json.BeginObject().Key("axis");
  by_name && !mesh.names().empty() ? json.String(mesh.names()[part.axis]) : json.Integer(part.axis);
  if (!whole) json.Key("pre").Integer(part.pre).Key("size").Integer(part.size).EndObject();
}

void WriteCuts(Cuts cuts, const Mesh& mesh, JsonWriter& json, bool by_name = false) {
  json.BeginArray();
  if (!cuts.empty() && cuts[0].kind == Cut::kSegment) {
    json.BeginObject().Key("blocks").BeginArray();
    for (; !cuts.empty() && cuts[0].kind == Cut::kSegment; cuts.remove_prefix(1)) {
      json.Integer(cuts[0].size);
    }
    json.EndArray().EndObject();
  }
  for (const Cut& cut : cuts) {
    if (cut.is_axis()) {
      WriteAxisPart(cut.part(), mesh, json, by_name);
    } else {
      json.BeginObject().Key("blocks").Integer(cut.size).EndObject();
    }
  }
  json.EndArray();
}

}  // namespace

absl::StatusOr<Mesh> ReadMesh(Json json) {
  if (json.type() == Json::kString) return json.Place(ParseMesh(*json.String()));
  if (json.type() != Json::kObject) return json.Expected(R"(a mesh, such as {"shape": [2, 4]})");
  SPMD_RETURN_IF_ERROR(json.CheckObject({"shape", "axes", "devices"}));
  SPMD_ASSIGN_OR_RETURN(std::vector<int64_t> shape, json["shape"].Integers());
  std::vector<std::string> names;
  if (const Json axes = json["axes"]; !axes.is_null()) {
    SPMD_RETURN_IF_ERROR(axes.CheckArray());
    for (const Json axis : axes) {
      SPMD_ASSIGN_OR_RETURN(const absl::string_view name, axis.String());
      names.emplace_back(name);
    }
  }
  std::vector<int64_t> devices;
  if (const Json ids = json["devices"]; !ids.is_null()) {
    SPMD_ASSIGN_OR_RETURN(devices, ids.Integers());
  }
  return json.Place(Mesh::Make(std::move(shape), std::move(names), std::move(devices)));
}

absl::StatusOr<TensorSpec> ReadTensor(Json json, const Mesh& mesh) {
  if (json.type() == Json::kString) return json.Place(ParseTensor(*json.String(), mesh));
  SPMD_RETURN_IF_ERROR(json.CheckObject({"shape", "dtype", "dims_mapping", "partial", "reduce"}));
  TensorSpec tensor;
  SPMD_RETURN_IF_ERROR(ReadShapeAndDType(json, tensor));
  SPMD_RETURN_IF_ERROR(ReadLayout(json, mesh, tensor));
  return tensor;
}

absl::Status ReadShapeAndDType(Json json, TensorSpec& tensor) {
  const Json shape = json["shape"];
  if (shape.type() != Json::kArray) return shape.Expected("a list of sizes");
  tensor.shape.clear();
  for (const Json size : shape) {
    SPMD_ASSIGN_OR_RETURN(tensor.shape.emplace_back(), size.is_null() ? kUnknown : size.Integer());
  }
  if (const Json dtype = json["dtype"]; !dtype.is_null()) {
    SPMD_ASSIGN_OR_RETURN(const absl::string_view name, dtype.String());
    SPMD_ASSIGN_OR_RETURN(tensor.dtype, dtype.Place(ParseDType(name)));
  }
  return json.Place(CheckShape(tensor.shape));
}

absl::Status ReadLayout(Json json, const Mesh& mesh, TensorSpec& tensor) {
  SPMD_RETURN_IF_ERROR(ReadDimsMapping(json["dims_mapping"], mesh, tensor));
  SPMD_RETURN_IF_ERROR(ReadPartial(json, mesh, tensor.layout));
  return json.Place(Normalize(mesh, tensor));
}

absl::StatusOr<std::optional<int>> ReadOpenCuts(Json json, const Mesh& mesh, Layout& layout) {
  if (json.is_null()) return std::nullopt;
  SPMD_RETURN_IF_ERROR(json.CheckArray());
  int dim = 0;
  for (const Json entry : json) {
    if (entry.type() == Json::kString && *entry.String() == kMoreDimensions) {
      if (dim + 1 == json.size()) return std::nullopt;
      return entry.Error("\"...\" can only come last");
    }
    if (dim == kMaxRank) return json.Error("has more than the limit of ", kMaxRank, " dimensions");
    SPMD_RETURN_IF_ERROR(ReadCuts(entry, mesh, dim++, layout));
  }
  return dim;
}

absl::Status ReadPartial(Json json, const Mesh& mesh, Layout& layout) {
  Reduce reduce = Reduce::kSum;
  if (const Json name = json["reduce"]; !name.is_null()) {
    SPMD_ASSIGN_OR_RETURN(const absl::string_view text, name.String());
    SPMD_ASSIGN_OR_RETURN(reduce, name.Place(ParseReduce(text)));
  }
  const Json partial = json["partial"];
  if (partial.is_null()) return absl::OkStatus();
  if (partial.type() != Json::kArray) return partial.Expected("a list of mesh axes");
  for (const Json axis : partial) {
    SPMD_ASSIGN_OR_RETURN(const AxisPart part, ReadAxisPart(axis, mesh));
    layout.AddPartial(part, reduce);
  }
  return absl::OkStatus();
}

absl::StatusOr<AxisPart> ReadAxisPart(Json json, const Mesh& mesh) {
  const bool whole = json.type() != Json::kObject;
  SPMD_ASSIGN_OR_RETURN(const int axis, ReadAxis(whole ? json : json["axis"], mesh));
  AxisPart part = mesh.Axis(axis);
  if (whole) return part;
  SPMD_RETURN_IF_ERROR(json.CheckObject({"axis", "pre", "size"}));
  SPMD_RETURN_IF_ERROR(ReadPartSize(json["pre"], part.pre));
  part.size = std::max(part.size / part.pre, 1);
  SPMD_RETURN_IF_ERROR(ReadPartSize(json["size"], part.size));
  SPMD_RETURN_IF_ERROR(json.Place(mesh.CheckPart(part)));
  return part;
}

void WriteMesh(const Mesh& mesh, JsonWriter& json) {
  json.BeginObject().Key("shape").Integers(mesh.shape());
  if (!mesh.names().empty()) json.Key("axes").Strings(mesh.names());
  if (!mesh.devices().empty()) json.Key("devices").Integers(mesh.devices());
  json.EndObject();
}

void WriteAxisParts(const AxisParts& parts, const Mesh& mesh, JsonWriter& json) {
  json.BeginArray();
  for (AxisPart part : parts) WriteAxisPart(part, mesh, json);
  json.EndArray();
}

void WriteTensor(const TensorSpec& tensor, const Mesh& mesh, JsonWriter& json) {
  WriteTypeMembers(tensor, json.BeginObject());
  WriteLayoutMembers(tensor.layout, tensor.rank(), mesh, json);
  json.EndObject();
}

void WriteTypeMembers(const TensorSpec& tensor, JsonWriter& json) {
  json.Key("shape").Integers(tensor.shape).Key("dtype").String(Name(tensor.dtype));
}

void WriteLayoutMembers(const Layout& layout, int rank, const Mesh& mesh, JsonWriter& json) {
  json.Key("dims_mapping").BeginArray();
  for (int dim = 0; dim < rank; ++dim) WriteCuts(layout.cuts(dim), mesh, json);
  WritePartial(layout, mesh, json.EndArray());
}

void WriteOpenCuts(const Layout& layout, std::optional<int> rank, const Mesh& mesh,
                   JsonWriter& json) {
  json.BeginArray();
  for (int dim = 0; dim < rank.value_or(layout.cut_rank()); ++dim) {
    const Cuts cuts = layout.cuts(dim);
    if (cuts.empty()) {
      json.Null();
    } else if (cuts.size() == 1 && cuts[0].is_axis()) {
      WriteAxisPart(cuts[0].part(), mesh, json, /*by_name=*/true);
    } else {
      WriteCuts(cuts, mesh, json, /*by_name=*/true);
    }
  }
  if (!rank) json.String(kMoreDimensions);
  json.EndArray();
}

void WritePartial(const Layout& layout, const Mesh& mesh, JsonWriter& json) {
  WriteAxisParts(layout.partial(), mesh, json.Key("partial"));
  if (layout.is_partial()) json.Key("reduce").String(Name(layout.reduce()));
}

}  // namespace spmd

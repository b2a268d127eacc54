#include "spmd/frontend/plan/values_json.h"

#include <algorithm>
#include <memory>
#include <utility>

#include "absl/container/flat_hash_set.h"
#include "absl/strings/numbers.h"

#include "spmd/frontend/plan/notes.h"
#include "spmd/frontend/plan/statement.h"
#include "spmd/frontend/tensor_json.h"
#include "spmd/text.h"

namespace spmd {
namespace {

absl::Status AppendElement(Json json, DType, std::vector<double>& elements) {
  double& value = elements.emplace_back();
  if (json.type() == Json::kString && absl::SimpleAtod(*json.String(), &value)) {
    return absl::OkStatus();
  }
  SPMD_ASSIGN_OR_RETURN(value, json.Number());
  return absl::OkStatus();
}

bool Fits(int64_t value, DType dtype) {
  if (dtype == DType::kInt64) return true;
  if (dtype == DType::kBool) return value == 0 || value == 1;
  const int64_t half = int64_t{1} << (8 * ItemBytes(dtype) - 1);
  return dtype == DType::kUint8 ? value >= 0 && value < 2 * half : value >= -half && value < half;
}

absl::Status AppendElement(Json json, DType dtype, std::vector<int64_t>& elements) {
  SPMD_ASSIGN_OR_RETURN(const int64_t value,
                        json.type() == Json::kBool ? int64_t{*json.Bool()} : json.Integer());
  elements.push_back(value);
  return Fits(value, dtype) ? absl::OkStatus() : json.Error(value, " is no ", Name(dtype));
}

template <typename T>
absl::Status AppendNested(Json json, absl::Span<const int64_t> shape, DType dtype,
                          std::vector<T>& elements) {
  if (shape.empty()) return AppendElement(json, dtype, elements);
  SPMD_RETURN_IF_ERROR(json.CheckArray());
  if (json.size() != shape[0]) {
    return json.Error("has ", json.size(), " entries, but the tensor needs ", shape[0]);
  }
  for (const Json entry : json) {
    SPMD_RETURN_IF_ERROR(AppendNested(entry, shape.subspan(1), dtype, elements));
  }
  return absl::OkStatus();
}

template <typename T>
absl::StatusOr<Literal> ReadElements(Json json, const TensorSpec& type) {
  Shape shape;
  if (json.type() == Json::kArray) {
    const bool nested = json.size() > 0 && (*json.begin()).type() == Json::kArray;
    shape = nested ? type.shape : Shape{json.size() == 1 ? 1 : Elements(type.shape)};
  }
  std::vector<T> elements;
  SPMD_RETURN_IF_ERROR(AppendNested(json, shape, type.dtype, elements));
  return Literal(std::move(elements));
}

absl::StatusOr<std::pair<double, double>> ReadRange(Json json, const NamedSizes& sizes) {
  if (json.type() != Json::kArray || json.size() != 2) {
    return json.Expected("the least value and the first that is too large, such as [0, 1000]");
  }
  std::vector<double> ends;
  for (const Json end : json) {
    if (end.type() == Json::kString) {
      SPMD_ASSIGN_OR_RETURN(ends.emplace_back(), ReadSize(end, sizes));
    } else {
      SPMD_ASSIGN_OR_RETURN(ends.emplace_back(), end.Number());
    }
  }
  if (ends[0] >= ends[1]) return json.Error("is empty; its end is not part of it");
  return std::pair(ends[0], ends[1]);
}

}  // namespace

absl::StatusOr<Literal> ReadLiteral(Json json, const TensorSpec& type) {
  return IsFloat(type.dtype) ? ReadElements<double>(json, type) : ReadElements<int64_t>(json, type);
}

void WriteLiteral(const Literal& literal, JsonWriter& json) {
  if (const auto* integers = std::get_if<std::vector<int64_t>>(&literal)) {
    json.Integers(*integers);
    return;
  }
  json.BeginArray();
  for (double value : std::get<std::vector<double>>(literal)) json.Float(value);
  json.EndArray();
}

absl::StatusOr<int64_t> ReadSize(Json json, const NamedSizes& sizes) {
  if (json.type() != Json::kString) return json.Integer();
  return json.Place(ParseSize(*json.String(), sizes));
}

absl::StatusOr<Contents> ReadContents(Json json, const TensorSpec& type, const NamedSizes& sizes) {
  Contents contents;
  if (!json["values"].is_null()) {
    if (!json["range"].is_null()) return json.Error("has values and a range; keep one");
    SPMD_ASSIGN_OR_RETURN(Literal values, ReadLiteral(json["values"], type));
    contents.read = [kept = std::make_shared<Literal>(std::move(values))] { return *kept; };
  } else if (!json["range"].is_null()) {
    SPMD_ASSIGN_OR_RETURN(contents.range, ReadRange(json["range"], sizes));
  }
  return contents;
}

absl::Status ReadSourceValues(Json json, const Graph& graph,
                              absl::flat_hash_map<std::string, Literal>& values) {
  if (json.type() != Json::kObject) return json.Expected("an object with values by name");
  absl::flat_hash_map<absl::string_view, TensorId> sources;
  ForEachName(graph, [&](const std::string& name, TensorId tensor) {
    if (IsSource(graph.tensors[tensor].role)) sources.emplace(name, tensor);
  });
  for (Json member : json) {
    const auto source = sources.find(member.key());
    if (source == sources.end()) {
      std::vector<std::string> known;
      for (const auto& entry : sources) known.emplace_back(entry.first);
      std::ranges::sort(known);
      return member.Error(UnknownName("input or parameter", member.key(), known));
    }
    if (member.type() == Json::kObject) {
      SPMD_RETURN_IF_ERROR(member.CheckObject({"shape", "dtype", "values"}));
      const Shape& shape = graph.type(source->second).shape;
      const auto given = member["shape"].Integers();
      if (given.ok() && !std::ranges::equal(*given, shape)) {
        return member["shape"].Error("the tensor's shape is ", ToText(shape));
      }
      member = member["values"];
    }
    SPMD_ASSIGN_OR_RETURN(values[graph.tensors[source->second].name],
                          ReadLiteral(member, graph.type(source->second)));
  }
  return absl::OkStatus();
}

std::string OutputsText(const Graph& graph, const std::vector<GraphVerdict::Output>& outputs) {
  std::string text;
  JsonWriter json(text);
  json.BeginObject();
  absl::flat_hash_set<absl::string_view> written;
  for (const auto& [name, tensor, elements] : outputs) {
    if (!written.insert(name).second) continue;
    WriteTypeMembers(graph.type(tensor), json.Line(1).Key(name).BeginObject());
    WriteLiteral(elements, json.Key("values"));
    json.EndObject();
  }
  json.LastLine(0).EndObject();
  return text + '\n';
}

}  // namespace spmd

#include "spmd/frontend/op_json.h"

#include "spmd/frontend/tensor_json.h"
#include "spmd/text.h"

namespace spmd {
namespace {

void WriteOperands(absl::string_view key, const Operands& tensors, const Mesh& mesh,
                   JsonWriter& json) {
  json.Key(key).BeginArray();
  for (const std::optional<TensorSpec>& tensor : tensors) {
    if (tensor) {
      WriteTensor(*tensor, mesh, json);
    } else {
      json.Null();
    }
  }
  json.EndArray();
}

JsonWriter& WriteValue(const AttrValue& value, JsonWriter& json) {
  if (const auto* flag = std::get_if<bool>(&value)) return json.Bool(*flag);
  if (const auto* integer = std::get_if<int64_t>(&value)) return json.Integer(*integer);
  if (const auto* number = std::get_if<double>(&value)) return json.Float(*number);
  if (const auto* text = std::get_if<std::string>(&value)) return json.String(*text);
  const auto* list = std::get_if<std::vector<int64_t>>(&value);
  return list == nullptr ? json.Null() : json.Integers(*list);
}

void WriteCall(const Query& query, bool with_defaults, JsonWriter& json) {
  json.Key("op").String(query.op->name()).Key("direction").String(Name(query.direction));
  WriteAttrs(query, with_defaults, json.Key("attrs"));
}

void WriteValues(absl::string_view key, const Operands& tensors, const Values& values,
                 JsonWriter& json) {
  json.Key(key).BeginArray();
  for (size_t slot = 0; slot < tensors.size(); ++slot) {
    if (!tensors[slot] || slot >= values.size() || !values[slot]) {
      json.Null();
      continue;
    }
    const Buffer& buffer = *values[slot];
    json.BeginObject().Key("shape").Integers(tensors[slot]->shape);
    json.Key("dtype").String(Name(buffer.dtype())).Key("values").BeginArray();
    for (int64_t i = 0; i < buffer.size(); ++i) {
      IsFloat(buffer.dtype()) ? json.Float(buffer.Get(i)) : json.Integer(buffer.GetInteger(i));
    }
    json.EndArray().EndObject();
  }
  json.EndArray();
}

}  // namespace

void WriteAttrs(const Query& query, bool with_defaults, JsonWriter& json) {
  json.BeginObject();
  for (size_t i = 0; i < query.attrs.size(); ++i) {
    const AttrSpec& spec = query.op->attrs()[i];
    if (spec.type == AttrSpec::kUnused || (!with_defaults && query.attrs[i] == spec.fallback)) {
      continue;
    }
    WriteValue(spec.ValueOf(query.attrs[i]), json.Key(spec.name()));
  }
  json.EndObject();
}

void WriteRequest(const OpRequest& request, JsonWriter& json) {
  const Query& query = request.query;
  const Mesh& mesh = request.mesh;
  WriteCall(query, /*with_defaults=*/false, json.BeginObject());
  WriteMesh(mesh, json.Key("mesh"));
  WriteOperands("inputs", query.inputs, mesh, json);
  if (!query.outputs.empty()) WriteOperands("outputs", query.outputs, mesh, json);
  if (!query.output_grads.empty()) WriteOperands("output_grads", query.output_grads, mesh, json);
  if (request.claim) {
    WriteOperands("inputs", request.claim->inputs, mesh, json.Key("claim").BeginObject());
    WriteOperands("outputs", request.claim->outputs, mesh, json);
    if (query.direction == Direction::kGrad) {
      WriteOperands("output_grads", request.claim->output_grads, mesh, json);
      WriteOperands("input_grads", request.claim->input_grads, mesh, json);
    }
    json.EndObject();
  }
  json.EndObject();
}

void WriteDecision(const Query& query, const Decision& decision, const Mesh& mesh,
                   JsonWriter& json) {
  json.BeginObject();
  WriteOperands("inputs", decision.inputs, mesh, json);
  WriteOperands("outputs", decision.outputs, mesh, json);
  if (query.direction == Direction::kGrad) {
    WriteOperands("output_grads", decision.output_grads, mesh, json);
    WriteOperands("input_grads", decision.input_grads, mesh, json);
  }
  json.Key("bytes").Number(decision.bytes).Key("cooperative").Bool(decision.cooperative);
  json.EndObject();
}

void WriteReference(const Query& query, const Decision& decision, const Reference& reference,
                    JsonWriter& json) {
  WriteCall(query, /*with_defaults=*/true, json.BeginObject());
  WriteValues("inputs", decision.inputs, reference.inputs, json);
  WriteValues("outputs", decision.outputs, reference.outputs, json);
  if (query.direction == Direction::kGrad) {
    WriteValues("output_grads", decision.output_grads, reference.output_grads, json);
    WriteValues("input_grads", decision.input_grads, reference.input_grads, json);
  }
  json.EndObject();
}

}  // namespace spmd

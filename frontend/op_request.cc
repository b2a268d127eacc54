#include "spmd/frontend/op_request.h"

#include <algorithm>
#include <utility>

#include "absl/strings/match.h"

#include "spmd/frontend/pt2/aten_names.h"
#include "spmd/frontend/tensor_json.h"
#include "spmd/rules/examples.h"
#include "spmd/rules/resize.h"
#include "spmd/text.h"

namespace spmd {
namespace {

absl::StatusOr<Direction> ReadDirection(Json json) {
  if (json.is_null()) return Direction::kForward;
  SPMD_ASSIGN_OR_RETURN(const absl::string_view name, json.String());
  std::vector<std::string> known;
  for (Direction direction : kDirections) {
    if (absl::EqualsIgnoreCase(name, Name(direction))) return direction;
    known.emplace_back(Name(direction));
  }
  return json.Error(UnknownName("direction", name, known));
}

absl::StatusOr<AttrValue> ReadAttrValue(Json json) {
  switch (json.type()) {
    case Json::kNull:
      return AttrValue();
    case Json::kBool:
      return AttrValue(*json.Bool());
    case Json::kInteger:
      return AttrValue(*json.Integer());
    case Json::kFloat:
      return AttrValue(*json.Number());
    case Json::kString:
      return AttrValue(std::string(*json.String()));
    case Json::kArray:
      return json.Integers();
    case Json::kObject:
      break;
  }
  return json.Expected("a number, a string, true, false or a list of integers");
}

// A tensor for which the shape and dtype of `known` stand where they are left out.
absl::StatusOr<TensorSpec> ReadTensorLike(Json json, const TensorSpec& known, const Mesh& mesh) {
  if (json.type() != Json::kObject) return ReadTensor(json, mesh);
  SPMD_RETURN_IF_ERROR(json.CheckObject({"shape", "dtype", "dims_mapping", "partial", "reduce"}));
  TensorSpec tensor{known.shape, known.dtype};
  if (!json["shape"].is_null()) SPMD_RETURN_IF_ERROR(ReadShapeAndDType(json, tensor));
  SPMD_RETURN_IF_ERROR(ReadLayout(json, mesh, tensor));
  return tensor;
}

absl::Status ReadOperands(Json json, const Operands& known, const Mesh& mesh, Operands& operands) {
  if (json.is_null()) return absl::OkStatus();
  if (json.type() != Json::kArray) return json.Expected("a list of tensors");
  if (json.size() > kMaxOperands) {
    return json.Error("has more than the limit of ", kMaxOperands, " tensors");
  }
  for (const Json element : json) {
    const size_t slot = operands.size();
    std::optional<TensorSpec>& tensor = operands.emplace_back();
    if (element.is_null()) continue;
    SPMD_ASSIGN_OR_RETURN(tensor, slot < known.size() && known[slot]
                                      ? ReadTensorLike(element, *known[slot], mesh)
                                      : ReadTensor(element, mesh));
  }
  return absl::OkStatus();
}

// Outputs and their gradients may leave out their shapes and dtypes, which are then inferred.
absl::Status ReadOutputs(Json json, const Mesh& mesh, Query& query) {
  const Json outputs = json["outputs"];
  const Json grads = json["output_grads"];
  if (query.direction == Direction::kBackward && outputs.is_null()) {
    return outputs.Expected("the wanted layouts, from which the direction backward starts");
  }
  if (query.direction == Direction::kGrad && grads.is_null()) {
    return grads.Expected("the outputs' gradients, from which the direction grad starts");
  }
  if (query.direction != Direction::kGrad && grads.size() > 0) {
    return grads.Error(R"(is read only with "direction": "grad")");
  }
  if (outputs.size() + grads.size() == 0) return absl::OkStatus();
  Decision forward;
  if (query.op->has_meaning()) {
    const Direction direction = std::exchange(query.direction, Direction::kForward);
    SPMD_RETURN_IF_ERROR(Infer(query, forward));
    query.direction = direction;
  }
  SPMD_RETURN_IF_ERROR(ReadOperands(outputs, forward.outputs, mesh, query.outputs));
  return ReadOperands(grads, forward.outputs, mesh, query.output_grads);
}

// Gives `actual`, one side of the rule's answer, the layouts of `claimed`. An input that is not
// claimed keeps its layout in `given`; with no `given`, the slot is emptied.
absl::Status Claim(absl::string_view side, const Operands& claimed, const Operands* given,
                   Operands& actual) {
  for (size_t i = 0; i < actual.size(); ++i) {
    if (!actual[i]) continue;
    if (i >= claimed.size() || !claimed[i]) {
      actual[i] = given != nullptr && i < given->size() ? (*given)[i] : std::nullopt;
    } else if (claimed[i]->shape != actual[i]->shape || claimed[i]->dtype != actual[i]->dtype) {
      return Invalid(Indexed(side, i), "the op has ", Name(actual[i]->dtype),
                     ToText(actual[i]->shape), " here, not ", Name(claimed[i]->dtype),
                     ToText(claimed[i]->shape));
    } else {
      actual[i] = claimed[i];
    }
  }
  return absl::OkStatus();
}

bool IsEmpty(const Operands& tensors) {
  return std::ranges::none_of(tensors, &std::optional<TensorSpec>::has_value);
}

absl::Status ReadClaimSide(Json json, const Operands* given, const Mesh& mesh, Operands& actual) {
  if (!json.is_null()) SPMD_RETURN_IF_ERROR(json.CheckArray());
  Operands claimed;
  for (const Json element : json) {
    const size_t slot = claimed.size();
    claimed.emplace_back();
    const bool absent = slot >= actual.size() || !actual[slot];
    const bool blank = element.type() == Json::kObject && element.size() == 0;
    if (element.is_null() || (absent && blank)) continue;
    if (absent) return element.Error("the op has no tensor here");
    SPMD_ASSIGN_OR_RETURN(claimed.back(), ReadTensorLike(element, *actual[slot], mesh));
  }
  return Claim(json.Path(), claimed, given, actual);
}

absl::StatusOr<Decision> ReadClaim(Json json, const Query& query, const Mesh& mesh) {
  SPMD_RETURN_IF_ERROR(json.CheckObject({"inputs", "outputs", "output_grads", "input_grads"}));
  Decision claim;
  SPMD_RETURN_IF_ERROR(Infer(query, claim));
  SPMD_RETURN_IF_ERROR(ReadClaimSide(json["inputs"], &query.inputs, mesh, claim.inputs));
  SPMD_RETURN_IF_ERROR(ReadClaimSide(json["outputs"], nullptr, mesh, claim.outputs));
  SPMD_RETURN_IF_ERROR(
      ReadClaimSide(json["output_grads"], &query.output_grads, mesh, claim.output_grads));
  SPMD_RETURN_IF_ERROR(ReadClaimSide(json["input_grads"], nullptr, mesh, claim.input_grads));
  if (IsEmpty(claim.outputs)) {
    return json["outputs"].Error("claims nothing; give the layout of an output");
  }
  return claim;
}

absl::StatusOr<NamedAttrs> ReadNamedAttrs(Json json) {
  if (!json.is_null() && json.type() != Json::kObject) return json.Expected("an object");
  NamedAttrs attrs;
  attrs.reserve(json.size());
  for (const Json member : json) {
    SPMD_ASSIGN_OR_RETURN(AttrValue value, ReadAttrValue(member));
    attrs.emplace_back(std::string(member.key()), std::move(value));
  }
  return attrs;
}

// The attributes and the inputs. An ATen name has no op until they are known.
absl::Status ReadCall(Json json, absl::string_view name, const Mesh& mesh, const Registry& registry,
                      Query& query) {
  if (query.op != nullptr) {
    SPMD_ASSIGN_OR_RETURN(query.attrs, ReadAttrs(json["attrs"], *query.op));
    return ReadOperands(json["inputs"], {}, mesh, query.inputs);
  }
  SPMD_ASSIGN_OR_RETURN(const NamedAttrs attrs, ReadNamedAttrs(json["attrs"]));
  SPMD_RETURN_IF_ERROR(ReadOperands(json["inputs"], {}, mesh, query.inputs));
  const Direction direction = query.direction;
  SPMD_ASSIGN_OR_RETURN(query, AtenQuery(name, query.inputs, attrs, registry));
  query.direction = direction;
  return absl::OkStatus();
}

absl::StatusOr<Query> ParseNamedCall(absl::string_view name, const std::vector<std::string>& words,
                                     const Mesh& mesh, const Registry& registry) {
  if (!IsAtenName(name)) {
    SPMD_ASSIGN_OR_RETURN(const Op* op, registry.Find(name));
    return ParseCall(*op, words, mesh);
  }
  Query given;
  SPMD_ASSIGN_OR_RETURN(const NamedAttrs attrs, ParseOperands(words, mesh, given));
  SPMD_ASSIGN_OR_RETURN(Query query, AtenQuery(name, given.inputs, attrs, registry));
  query.outputs = std::move(given.outputs);
  return query;
}

}  // namespace

absl::StatusOr<Decision> ClaimOfCall(Query& query) {
  const Operands claimed = std::exchange(query.outputs, {});
  if (IsEmpty(claimed)) return Invalid("", "a claim needs outputs, after the word `to`");
  Decision claim;
  SPMD_RETURN_IF_ERROR(Infer(query, claim));
  if (claimed.size() > claim.outputs.size()) {
    return Invalid(Indexed("outputs", claim.outputs.size()), "the op has no tensor here");
  }
  SPMD_RETURN_IF_ERROR(Claim("inputs", {}, &query.inputs, claim.inputs));
  SPMD_RETURN_IF_ERROR(Claim("outputs", claimed, nullptr, claim.outputs));
  return claim;
}

absl::StatusOr<Attrs> ReadAttrs(Json json, const Op& op) {
  SPMD_ASSIGN_OR_RETURN(const NamedAttrs attrs, ReadNamedAttrs(json));
  return op.Bind(attrs);
}

absl::StatusOr<OpRequest> ReadOpRequest(Json json, const Registry& registry) {
  SPMD_RETURN_IF_ERROR(json.CheckObject(
      {"op", "direction", "mesh", "inputs", "outputs", "output_grads", "attrs", "claim"}));
  OpRequest request;
  Query& query = request.query;
  SPMD_ASSIGN_OR_RETURN(const absl::string_view name, json["op"].String());
  if (!IsAtenName(name)) {
    SPMD_ASSIGN_OR_RETURN(query.op, json["op"].Place(registry.Find(name)));
  }
  SPMD_ASSIGN_OR_RETURN(query.direction, ReadDirection(json["direction"]));
  SPMD_ASSIGN_OR_RETURN(request.mesh, ReadMesh(json["mesh"]));
  SPMD_RETURN_IF_ERROR(ReadCall(json, name, request.mesh, registry, query));
  SPMD_RETURN_IF_ERROR(ReadOutputs(json, request.mesh, query));
  InferUnknownSizes(query);
  if (const Json claim = json["claim"]; !claim.is_null()) {
    SPMD_ASSIGN_OR_RETURN(request.claim, ReadClaim(claim, query, request.mesh));
  }
  return request;
}

absl::StatusOr<OpRequest> ParseOpRequest(const std::vector<std::string>& words, CallMode mode,
                                         const Mesh& mesh, const Registry& registry) {
  if (words.empty()) return Invalid("", "name an op and its inputs; `spmd ops` lists the ops");
  OpRequest request{mesh};
  Query& query = request.query;
  SPMD_ASSIGN_OR_RETURN(query,
                        ParseNamedCall(words[0], {words.begin() + 1, words.end()}, mesh, registry));
  if (mode.claim) {
    SPMD_ASSIGN_OR_RETURN(request.claim, ClaimOfCall(query));
    return request;
  }
  const bool wants_outputs = !query.outputs.empty() && query.op->has_meaning();
  query.direction =
      mode.direction.value_or(wants_outputs ? Direction::kBackward : Direction::kForward);
  if (query.direction != Direction::kForward && query.outputs.empty()) {
    return Invalid("", "--", Name(query.direction), " needs the outputs' ",
                   query.direction == Direction::kGrad ? "gradients" : "wanted layouts",
                   ", after the word `to`");
  }
  if (query.direction == Direction::kGrad) {
    query.output_grads = query.outputs;
    if (query.op->has_meaning()) query.outputs.clear();
  }
  InferUnknownSizes(query);
  return request;
}

}  // namespace spmd

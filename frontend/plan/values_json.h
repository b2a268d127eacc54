// The elements of whole tensors in JSON.
#pragma once

#include "absl/status/statusor.h"

#include "spmd/frontend/json.h"
#include "spmd/frontend/json_writer.h"
#include "spmd/frontend/plan/graph_json.h"
#include "spmd/validate/graph.h"

namespace spmd {

// One value that fills the tensor, or all of them in row-major order: in one list, or in lists
// nested as the shape is. "inf", "-inf" and "nan" are strings.
absl::StatusOr<Literal> ReadLiteral(Json json, const TensorSpec& type);
void WriteLiteral(const Literal& literal, JsonWriter& json);

// An integer, or a string that ParseSize reads.
absl::StatusOr<int64_t> ReadSize(Json json, const NamedSizes& sizes);

// Reads the members "values" and "range" of an object.
absl::StatusOr<Contents> ReadContents(Json json, const TensorSpec& type, const NamedSizes& sizes);

// Reads an object with values for some of the graph's sources, by name. Each is what ReadLiteral
// reads, or an object with such "values".
absl::Status ReadSourceValues(Json json, const Graph& graph,
                              absl::flat_hash_map<std::string, Literal>& values);

// A file with the "shape", "dtype" and "values" of each output, by name.
std::string OutputsText(const Graph& graph, const std::vector<GraphVerdict::Output>& outputs);

}  // namespace spmd

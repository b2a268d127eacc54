// Meshes, layouts and tensors in JSON. docs/cli.md has the format.
#pragma once

#include <optional>

#include "absl/status/statusor.h"

#include "spmd/frontend/json.h"
#include "spmd/frontend/json_writer.h"
#include "spmd/tensor_spec.h"

namespace spmd {

// An object, or a string in the short notation.
absl::StatusOr<Mesh> ReadMesh(Json json);

// The same, and the result is normalised.
absl::StatusOr<TensorSpec> ReadTensor(Json json, const Mesh& mesh);

// Reads the members "shape" and "dtype" of an object into `tensor`.
absl::Status ReadShapeAndDType(Json json, TensorSpec& tensor);

// Reads the members "dims_mapping", "partial" and "reduce" of an object into `tensor`, which has
// its shape and dtype and is replicated, and normalises it. The caller checks the object's keys.
absl::Status ReadLayout(Json json, const Mesh& mesh, TensorSpec& tensor);

// Reads a "dims_mapping" for tensors whose shapes are not yet known, and gives the rank that they
// must have. There is none if it is null, or ends with "...", which stands for whole dimensions.
absl::StatusOr<std::optional<int>> ReadOpenCuts(Json json, const Mesh& mesh, Layout& layout);

// Reads the members "partial" and "reduce" of an object.
absl::Status ReadPartial(Json json, const Mesh& mesh, Layout& layout);

// An axis by index or name, or a part of one.
absl::StatusOr<AxisPart> ReadAxisPart(Json json, const Mesh& mesh);

void WriteMesh(const Mesh& mesh, JsonWriter& json);
void WriteAxisParts(const AxisParts& parts, const Mesh& mesh, JsonWriter& json);
void WriteTensor(const TensorSpec& tensor, const Mesh& mesh, JsonWriter& json);

// Writes the members that ReadShapeAndDType reads into an object that is open.
void WriteTypeMembers(const TensorSpec& tensor, JsonWriter& json);

// Writes the members that ReadLayout reads into an object that is open.
void WriteLayoutMembers(const Layout& layout, int rank, const Mesh& mesh, JsonWriter& json);
void WritePartial(const Layout& layout, const Mesh& mesh, JsonWriter& json);

// The inverse of ReadOpenCuts, spelled for people: axes by name, and null for a whole dimension.
void WriteOpenCuts(const Layout& layout, std::optional<int> rank, const Mesh& mesh,
                   JsonWriter& json);

}  // namespace spmd

// Gives the symbolic sizes of a model their values.
#pragma once

#include <cstdint>

#include "absl/container/flat_hash_map.h"
#include "absl/status/statusor.h"

#include "spmd/frontend/pt2/import.h"
#include "spmd/frontend/pt2/model.h"

namespace spmd::pt2 {

class Sizes {
 public:
  // Symbols take the values that give the inputs the shapes in `options`, or else those of the
  // example. `model` must outlive the result.
  static absl::StatusOr<Sizes> Solve(const Model& model, const ImportOptions& options);

  // These fail on what depends on the data.
  absl::StatusOr<double> NumberOf(const Symbolic& symbolic) const;
  absl::StatusOr<int64_t> IntegerOf(const Symbolic& symbolic) const;
  absl::StatusOr<Shape> ShapeOf(const Symbolics& sizes) const;
  absl::StatusOr<TensorSpec> TypeOf(const TensorMeta& meta) const;

  // Whether two tensors have one dtype, and their elements, in row-major order, the same places in
  // their storage.
  bool SameMemory(const TensorMeta& a, const TensorMeta& b) const;

 private:
  // Gives a value to the symbol in `size` that has none, if there is one.
  void Fit(const Symbolic& size, double wanted);
  absl::Status Resize(const Model& model, const std::string& input, const Shape& shape);

  absl::flat_hash_map<absl::string_view, double> symbols_;
  bool resized_ = false;
};

}  // namespace spmd::pt2

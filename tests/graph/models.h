// Small graphs and specs for the planner's tests.
#pragma once

#include <string>
#include <utility>
#include <vector>

#include "spmd/graph/builder.h"
#include "spmd/graph/spec.h"
#include "spmd/text.h"
#include "tests/status_matchers.h"

namespace spmd {

// A builder on which an error fails the test, and which takes the short notation.
class Model : public GraphBuilder {
 public:
  TensorId Input(std::string name, absl::string_view type) {
    return Source(std::move(name), Role::kInput, type);
  }
  TensorId Weight(std::string name, absl::string_view type) {
    return Source(std::move(name), Role::kParameter, type);
  }
  TensorId Op(absl::string_view op, TensorIds inputs, const NamedAttrs& attrs = {}) {
    return Ok(Apply(op, std::move(inputs), attrs));
  }
  TensorId Named(std::string name, TensorId tensor) {
    Ok(Name(tensor, std::move(name)));
    return tensor;
  }
  Graph Done(std::vector<TensorId> outputs) {
    return Ok(std::move(*this).Finish(std::move(outputs)));
  }

 private:
  TensorId Source(std::string name, Role role, absl::string_view text) {
    const TensorSpec type = Ok(ParseTensor(text, {}));
    return Ok(AddSource(std::move(name), role, type.shape, type.dtype));
  }
};

// Residual layers `x + gelu(x up) down` on the input x, and the mean of the result.
inline Graph Mlp(int layers, int64_t batch, int64_t width, absl::string_view dtype = "f32") {
  Model model;
  const auto type = [&](int64_t rows, int64_t columns) {
    return absl::StrCat(dtype, "[", rows, ",", columns, "]");
  };
  TensorId x = model.Input("x", type(batch, width));
  for (int layer = 0; layer < layers; ++layer) {
    const std::string path = absl::StrCat("layers.", layer, ".");
    const TensorId up = model.Weight(path + "up", type(width, 4 * width));
    const TensorId down = model.Weight(path + "down", type(4 * width, width));
    const TensorId wide = model.Op("gelu", {model.Op("matmul", {x, up})});
    x = model.Named(path + "out", model.Op("add", {x, model.Op("matmul", {wide, down})}));
  }
  return model.Done({model.Op("mean_all", {model.Op("tanh", {x})})});
}

// Layouts are written as tensors of unknown sizes, such as "[?@dp,?]".
inline PlanSpec SpecOn(absl::string_view mesh,
                       const std::vector<std::pair<std::string, std::string>>& shard = {}) {
  PlanSpec spec{Ok(ParseMesh(mesh))};
  for (const auto& [pattern, text] : shard) {
    const TensorSpec tensor = Ok(ParseTensor(text, spec.mesh));
    spec.shard.push_back({pattern, tensor.layout, tensor.rank()});
  }
  return spec;
}

}  // namespace spmd

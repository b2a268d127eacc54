#include "spmd/rules/resize.h"

#include <algorithm>

#include "spmd/error.h"
#include "spmd/rules/signature.h"

namespace spmd {
namespace {

// The factors come first, by index. The ragged one has no place: each operand that is not packed
// has sizes of its own for it, or, where nothing is packed, shares those of the input at its slot.
std::vector<FreeSize> SizesOf(const Signature& signature) {
  std::vector<FreeSize> sizes;
  sizes.reserve(signature.factor_count());
  for (int factor = 0; factor < signature.factor_count(); ++factor) {
    sizes.push_back({factor == signature.ragged() ? 1 : signature.size(factor)});
  }
  const Operand* packed = signature.packed();
  std::vector<size_t> own_size(signature.inputs.size());
  for (const bool output : {false, true}) {
    const absl::Span<const Operand> operands = output ? signature.outputs : signature.inputs;
    for (int slot = 0; slot < operands.size(); ++slot) {
      if (!output) own_size[slot] = sizes.size();
      for (Term term : operands[slot].terms()) {
        const FreeSize::Place place = {output, slot, term.dim};
        if (term.factor != signature.ragged()) {
          sizes[term.factor].places.push_back(place);
        } else if (packed == nullptr && output && slot < own_size.size()) {
          sizes[own_size[slot]++].places.push_back(place);
        } else if (&operands[slot] != packed) {
          sizes.push_back({operands[slot].sizes[term.dim], {place}});
          if (packed != nullptr) sizes.back().places.push_back({!output, 0, term.dim});
        }
      }
    }
  }
  return sizes;
}

CallShapes ShapesAt(const Signature& signature, const std::vector<FreeSize>& sizes,
                    absl::Span<const int64_t> values) {
  CallShapes shapes;
  for (const bool output : {false, true}) {
    for (const Operand& operand : output ? signature.outputs : signature.inputs) {
      Shape shape(operand.shape().begin(), operand.shape().end());
      if (!output && signature.form().has_meaning())
        std::ranges::replace(shape, kUnknown, 1);  // if it has no term
      for (Term term : operand.terms()) {
        shape[term.dim] =
            &operand == signature.packed() && term.factor == signature.ragged() ? 0 : 1;
      }
      (output ? shapes.outputs : shapes.inputs).push_back(shape);
    }
  }
  for (size_t i = 0; i < sizes.size(); ++i) {
    for (const FreeSize::Place& place : sizes[i].places) {
      int64_t& size = (place.output ? shapes.outputs : shapes.inputs)[place.operand][place.dim];
      const Operand& operand = (place.output ? signature.outputs : signature.inputs)[place.operand];
      if (&operand != signature.packed() || i < signature.factor_count()) {
        size = SizeProduct(size, values[i]);
      } else {
        size = SizeSum(size, values[i]);
      }
    }
  }
  return shapes;
}

void Reshape(Operands& tensors, const std::vector<Shape>& shapes) {
  for (size_t i = 0; i < std::min(tensors.size(), shapes.size()); ++i) {
    if (tensors[i]) tensors[i] = TensorSpec{shapes[i], tensors[i]->dtype};
  }
}

// The value of unknown size `index` that the shape of one of `given` outputs implies.
int64_t ImpliedSize(const std::vector<FreeSize>& sizes, size_t index, const Operands& given) {
  for (const FreeSize::Place& place : sizes[index].places) {
    if (!place.output || place.operand >= given.size() || !given[place.operand]) continue;
    const Shape& shape = given[place.operand]->shape;
    int64_t others = 1;
    for (size_t other = 0; other < sizes.size(); ++other) {
      if (other != index && std::ranges::contains(sizes[other].places, place)) {
        others = SizeProduct(others, sizes[other].value);
      }
    }
    if (place.dim < shape.size() && shape[place.dim] != kUnknown && others > 0) {
      return shape[place.dim] / others;
    }
  }
  return kUnknown;
}

}  // namespace

void InferUnknownSizes(Query& query) {
  const auto unknown = [](const std::optional<TensorSpec>& input) {
    return input && Elements(input->shape) == kUnknown;
  };
  if (query.direction == Direction::kForward || std::ranges::none_of(query.inputs, unknown)) return;
  Signature signature;
  if (!signature.Bind(query).ok() || !signature.form().has_meaning()) return;
  const std::vector<FreeSize> sizes = SizesOf(signature);
  const Operands& given = query.direction == Direction::kGrad ? query.output_grads : query.outputs;
  std::vector<int64_t> values;
  for (size_t i = 0; i < sizes.size(); ++i) {
    // The parts of a packed output add up, so its size tells none of theirs.
    const bool part = i >= signature.factor_count() && signature.packed() != nullptr;
    values.push_back(sizes[i].value != kUnknown || part ? sizes[i].value
                                                        : ImpliedSize(sizes, i, given));
  }
  const CallShapes shapes = ShapesAt(signature, sizes, values);
  for (size_t slot = 0; slot < std::min(query.inputs.size(), shapes.inputs.size()); ++slot) {
    if (unknown(query.inputs[slot]) && CheckShape(shapes.inputs[slot]).ok()) {
      query.inputs[slot]->shape = shapes.inputs[slot];
    }
  }
}

absl::StatusOr<std::vector<FreeSize>> FreeSizes(const Query& query) {
  Signature signature;
  SPMD_RETURN_IF_ERROR(signature.Bind(query));
  return SizesOf(signature);
}

absl::StatusOr<Query> Resized(const Query& query, absl::Span<const int64_t> values) {
  Signature signature;
  SPMD_RETURN_IF_ERROR(signature.Bind(query));
  const std::vector<FreeSize> sizes = SizesOf(signature);
  if (values.size() != sizes.size()) {
    return Invalid("", values.size(), " values for ", sizes.size(), " free sizes");
  }
  CallShapes shapes = ShapesAt(signature, sizes, values);
  for (const Shape& shape : shapes.inputs) SPMD_RETURN_IF_ERROR(CheckShape(shape));
  Query resized = query;
  Reshape(resized.inputs, shapes.inputs);
  Reshape(resized.outputs, shapes.outputs);
  signature.form().family->FitAttrs(signature, shapes, resized.attrs);

  Signature actual;
  SPMD_RETURN_IF_ERROR(actual.Bind(resized));
  if (actual.outputs.size() != signature.outputs.size()) {
    return Invalid("", "these sizes change the number of outputs");
  }
  shapes.outputs.clear();
  for (const Operand& output : actual.outputs) {
    shapes.outputs.emplace_back(output.shape().begin(), output.shape().end());
  }
  Reshape(resized.outputs, shapes.outputs);
  Reshape(resized.output_grads, shapes.outputs);
  return resized;
}

}  // namespace spmd

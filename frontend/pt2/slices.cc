#include "spmd/frontend/pt2/slices.h"

#include <algorithm>
#include <map>
#include <optional>
#include <utility>
#include <vector>

namespace spmd::pt2 {
namespace {

struct Slice {
  ExportedNode* node;
  int64_t dim, size;
  int64_t start, end;
};

// Empty unless the node is a slice with a step of 1, whose bounds are constants.
std::optional<Slice> AsSlice(ExportedNode& node, const ExportedGraph& graph, const Sizes& sizes) {
  if (node.target != "torch.ops.aten.slice.Tensor" || node.inputs.empty() ||
      node.outputs.size() != 1) {
    return std::nullopt;
  }
  const auto meta = graph.tensors.find(node.inputs[0].name);
  if (meta == graph.tensors.end() || meta->second.is_complex) return std::nullopt;
  bool constant = true;
  const auto integer = [&](absl::string_view keyword, int64_t fallback) {
    const auto argument = std::ranges::find(node.inputs, keyword, &Argument::keyword);
    if (argument == node.inputs.end()) return fallback;
    constant &= argument->kind == Argument::kConstant;
    return argument->constant.is_integer() ? argument->constant.integer : fallback;
  };
  const auto from_front = [](int64_t index, int64_t size) {
    return std::clamp<int64_t>(index < 0 ? index + size : index, 0, size);
  };
  const Symbolics& shape = meta->second.sizes;
  const int64_t dim = from_front(integer("dim", 0), std::ssize(shape));
  if (dim == std::ssize(shape) || integer("step", 1) != 1) return std::nullopt;
  const int64_t size = std::max<int64_t>(sizes.IntegerOf(shape[dim]).value_or(0), 0);
  const Slice slice = {&node, dim, size, from_front(integer("start", 0), size),
                       from_front(integer("end", size), size)};
  if (!constant || slice.start >= slice.end || slice.end - slice.start == size) return std::nullopt;
  return slice;
}

// Turns the earliest of the slices that follow each other into the split, and empties the others.
void Join(std::vector<Slice>& slices) {
  std::ranges::stable_sort(slices, {}, &Slice::start);
  std::vector<Slice> parts;
  std::vector<int64_t> lengths;
  for (const Slice& slice : slices) {
    if (slice.start != (parts.empty() ? 0 : parts.back().end)) continue;
    parts.push_back(slice);
    lengths.push_back(slice.end - slice.start);
  }
  if (parts.empty() || parts.back().end != parts[0].size || parts.size() > kMaxOperands ||
      std::ranges::count(lengths, lengths[0]) == std::ssize(lengths)) {
    return;
  }
  ExportedNode& first = *std::ranges::min(parts, {}, &Slice::node).node;
  ExportedNode split = {"torch.ops.aten.split_with_sizes.default",
                        first.modules,
                        {first.inputs[0],
                         {.keyword = "split_sizes", .constant = Value::Integers(lengths)},
                         {.keyword = "dim", .constant = Value::Integer(parts[0].dim)}}};
  for (const Slice& part : parts) {
    split.outputs.push_back(part.node->outputs[0]);
    *part.node = {};
  }
  first = std::move(split);
}

}  // namespace

void JoinSlices(const Sizes& sizes, ExportedGraph& graph) {
  std::map<std::pair<absl::string_view, int64_t>, std::vector<Slice>> by_dimension;
  for (ExportedNode& node : graph.nodes) {
    if (const std::optional<Slice> slice = AsSlice(node, graph, sizes)) {
      by_dimension[{node.inputs[0].name, slice->dim}].push_back(*slice);
    }
  }
  for (auto& [dimension, slices] : by_dimension) Join(slices);
  std::erase_if(graph.nodes, [](const ExportedNode& node) {
    return node.target.empty() && node.outputs.empty();
  });
}

}  // namespace spmd::pt2

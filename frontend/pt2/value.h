// The values that ATen ops take as arguments, and that the mapping computes with.
#pragma once

#include <cstdint>
#include <utility>
#include <vector>

#include "absl/strings/string_view.h"
#include "absl/types/span.h"

#include "spmd/graph/graph.h"

namespace spmd::pt2 {

struct Value {
  enum Kind : uint8_t { kNothing, kBool, kInteger, kFloat, kText, kList, kTensor };

  static Value Bool(bool value) { return {kBool, value ? 1 : 0, value ? 1.0 : 0.0}; }
  static Value Integer(int64_t value) { return {kInteger, value, static_cast<double>(value)}; }
  static Value Float(double value) { return {kFloat, 0, value}; }
  // `text` must outlive the value. A dtype is its name.
  static Value Text(absl::string_view text) { return {.kind = kText, .text = text}; }
  static Value List(std::vector<Value> items) { return {.kind = kList, .items = std::move(items)}; }
  static Value Of(TensorId tensor) { return tensor == kNone ? Value() : Value{kTensor, tensor}; }
  static Value Integers(absl::Span<const int64_t> integers) {
    Value list{kList};
    list.items.reserve(integers.size());
    for (int64_t integer : integers) list.items.push_back(Integer(integer));
    return list;
  }

  bool is_integer() const { return kind == kBool || kind == kInteger; }
  bool is_number() const { return is_integer() || kind == kFloat; }
  TensorId tensor() const { return kind == kTensor ? static_cast<TensorId>(integer) : kNone; }

  // Calls `visit` with this value or, for a list, with all that it holds at any depth.
  template <typename Visit>
  void ForEachLeaf(const Visit& visit) const {
    if (kind != kList) return visit(*this);
    for (const Value& item : items) item.ForEachLeaf(visit);
  }

  Kind kind = kNothing;
  int64_t integer = 0;  // a bool, an integer or a tensor's id
  double number = 0;    // a bool, an integer or a float
  absl::string_view text;
  std::vector<Value> items;
};

struct NamedValue {
  absl::string_view name;  // empty for an argument that is given by position
  Value value;
};
using Arguments = std::vector<NamedValue>;

}  // namespace spmd::pt2

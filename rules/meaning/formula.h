// What an op computes, as a graph of primitives over named loops. Values broadcast by loop, so
// there is no transposing or reshaping, and cutting a loop tells how every value is cut.
#pragma once

#include <cstdint>
#include <type_traits>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/container/inlined_vector.h"
#include "absl/types/span.h"

#include "spmd/program.h"

namespace spmd {

// Indices of a formula's loops. For a value, they are in the order of its storage.
using Loops = absl::InlinedVector<int, 6>;

// `a`, and then the loops of `b` that it lacks; each comes once.
Loops Union(const Loops& a, const Loops& b);
Loops Without(const Loops& loops, const Loops& removed);

struct Node {
  enum Kind : uint8_t {
    kArgument,  // comes from outside
    kNumber,
    kCompute,
    kAlias,     // the elements of its argument, seen through other loops
    kDetach,    // the same as its argument, but has no gradient
    kExchange,  // see Exchange; it lets reductions pass as a gather does
  };

  Kind kind = kCompute;
  DType dtype = DType::kFloat32;
  // Made of plain numbers only, so that it takes on the dtype of what it meets.
  bool weak = false;
  Loops loops;
  absl::InlinedVector<int, 3> args;
  double number = 0;  // for kArgument, what tells it from the others

  Primitive primitive = Primitive::kMap;
  Function function = Function::kCopy;
  Reduce reduce = Reduce::kSum;
  Loops along;   // as in Compute
  Loops folded;  // reduced over, whether or not an argument has them

  bool reversed = false;   // a scan runs from the end; a sort descends
  bool exclusive = false;  // a running sum leaves out the element's own term
  bool records = false;    // a scatter's index comes from LatestRecords

  friend bool operator==(const Node&, const Node&) = default;
  template <typename Hash>
  friend Hash AbslHashValue(Hash hash, const Node& node) {
    return Hash::combine(std::move(hash), node.function, node.args, node.loops, node.number);
  }
};

class Formula;

// A handle to a node, or to none.
struct Value {
  Formula* formula = nullptr;
  int id = -1;

  explicit operator bool() const { return id >= 0; }
  // The reference lasts until the next node is added.
  const Node& node() const;
  Loops loops() const { return node().loops; }
  DType dtype() const { return node().dtype; }
};

// Equal nodes are made once, and a node's arguments come before it.
class Formula {
 public:
  // Functions that turn integers into floats give `real`.
  explicit Formula(DType real) : real_(real) {}
  Formula(const Formula&) = delete;

  DType real() const { return real_; }

  int AddLoop(int64_t size);
  int loop_count() const { return static_cast<int>(sizes_.size()); }
  int64_t size(int loop) const { return sizes_[loop]; }
  int64_t size(const Loops& loops) const;

  // Makes the integer `length`, which has no loop, the size of a loop whose size is kUnknown. Such
  // a loop cannot be cut, and can come only first in an Iota.
  void SetLength(int loop, Value length) { lengths_.emplace_back(loop, length.id); }
  // Each such loop, with the node that holds its length.
  const std::vector<std::pair<int, int>>& lengths() const { return lengths_; }

  const std::vector<Node>& nodes() const { return nodes_; }
  // Every loop that computing `node` runs over.
  Loops LoopsToCompute(const Node& node) const;

  Value Add(Node node);
  Value Argument(DType dtype, Loops loops);
  Value Number(double number, bool integer);
  // The global row-major index over `loops`.
  Value Iota(const Loops& loops);

 private:
  DType real_;
  std::vector<int64_t> sizes_;
  std::vector<std::pair<int, int>> lengths_;
  std::vector<Node> nodes_;
  absl::flat_hash_map<Node, int> ids_;
};

inline const Node& Value::node() const { return formula->nodes()[id]; }

// Element functions. The result's dtype follows by promotion.
Value Map(Function function, absl::Span<const Value> args);
Value Cast(Value value, DType dtype);
Value Detach(Value value);
// `value` stored over exactly `loops`, which must include its own.
Value Arrange(Value value, const Loops& loops, DType dtype);
// The same elements in the same order, over other loops. Neither side may be cut.
Value Reinterpret(Value value, const Loops& loops);

// These count `value` once for each step of a loop in `over` that it lacks.
Value Fold(Reduce reduce, Value value, const Loops& over);
Value Dot(Value a, Value b, const Loops& over);

// source[along = index], or 0 where the index is negative.
Value Take(Value source, const Loops& along, Value index);
// Folds `updates` over the loops `over` into a value with the loops `along`, at [along = index].
Value Scatter(Reduce reduce, Value updates, Value index, const Loops& along, const Loops& over);

// The running fold of `value` along `along`. Only a sum may be `reversed` or `exclusive`.
Value Scan(Reduce reduce, Value value, const Loops& along, bool reversed = false,
           bool exclusive = false);
// For a running max or min: where along the scan each of its elements was last met.
Value LatestRecords(Value scan);
// The positions along `along` in the stable order of `keys`, in which NaN is the largest. The
// result keeps as many as it has room for along `into`.
Value Argsort(Value keys, const Loops& along, const Loops& into, bool descending = false);

// Moves rows between the steps of the loop `ranks`. `to` is over [ranks, rows] and `from` over
// [ranks, slots]; each names a rank, or is negative. The rows that rank i sends to rank j fill, in
// order, the slots of j that name i, and other slots hold 0. `ranks` may be cut into equal runs.
Value Exchange(Value value, Value to, Value from, int ranks);

// A part of a concatenation, and its loop along which the parts follow each other.
struct Part {
  Value value;
  int loop;
};
Value Join(absl::Span<const Part> parts, int loop);

// Arithmetic, in which one side may be a plain number.

template <typename T>
Value Lifted(const T& operand, Formula* formula) {
  if constexpr (std::is_arithmetic_v<T>) {
    return formula->Number(static_cast<double>(operand), std::is_integral_v<T>);
  } else {
    return operand;
  }
}

template <typename... T>
Value Apply(Function function, const T&... operands)
  requires(std::is_same_v<T, Value> || ...)
{
  Formula* formula = nullptr;
  const auto find = [&](const auto& operand) {
    if constexpr (std::is_same_v<decltype(operand), const Value&>) formula = operand.formula;
  };
  (find(operands), ...);
  return Map(function, {Lifted(operands, formula)...});
}

#define SPMD_VALUE_OPERATOR(op, function)                          \
  template <typename A, typename B>                                \
    requires(std::is_same_v<A, Value> || std::is_same_v<B, Value>) \
  Value operator op(const A& a, const B& b) {                      \
    return Apply(Function::function, a, b);                        \
  }
SPMD_VALUE_OPERATOR(+, kAdd)
SPMD_VALUE_OPERATOR(-, kSubtract)
SPMD_VALUE_OPERATOR(*, kMultiply)
SPMD_VALUE_OPERATOR(/, kDivide)
SPMD_VALUE_OPERATOR(<, kLess)
#undef SPMD_VALUE_OPERATOR

inline Value operator-(Value value) { return Apply(Function::kNegate, value); }
template <typename A, typename B>
Value Equal(const A& a, const B& b) {
  return Apply(Function::kEqual, a, b);
}
template <typename A, typename B>
Value Where(Value condition, const A& a, const B& b) {
  return Apply(Function::kWhere, condition, a, b);
}

}  // namespace spmd

#include "spmd/rules/meaning/formula.h"

#include <algorithm>
#include <optional>
#include <utility>

namespace spmd {
namespace {

// A weak value changes the others' dtype only if it is of a higher kind: bool, integer, float.
DType Promoted(absl::Span<const Value> args) {
  DType strong = DType::kBool;
  DType weak = DType::kBool;
  bool all_weak = true;
  for (Value arg : args) {
    DType& dtype = arg.node().weak ? weak : strong;
    dtype = Promote(dtype, arg.dtype());
    all_weak &= arg.node().weak;
  }
  if (all_weak) return weak;
  if (IsFloat(weak) && !IsFloat(strong)) return args[0].formula->real();
  return strong == DType::kBool ? weak : strong;
}

Value AddCompute(Primitive primitive, absl::Span<const Value> args, Node node) {
  node.primitive = primitive;
  for (Value arg : args) node.args.push_back(arg.id);
  return args[0].formula->Add(std::move(node));
}

}  // namespace

Loops Union(const Loops& a, const Loops& b) {
  Loops all;
  for (const Loops* loops : {&a, &b}) {
    for (int loop : *loops) {
      if (!std::ranges::contains(all, loop)) all.push_back(loop);
    }
  }
  return all;
}

Loops Without(const Loops& loops, const Loops& removed) {
  Loops rest;
  for (int loop : Union(loops, {})) {
    if (!std::ranges::contains(removed, loop)) rest.push_back(loop);
  }
  return rest;
}

int Formula::AddLoop(int64_t size) {
  sizes_.push_back(size);
  return loop_count() - 1;
}

int64_t Formula::size(const Loops& loops) const {
  int64_t size = 1;
  for (int loop : loops) size = SizeProduct(size, sizes_[loop]);
  return size;
}

Loops Formula::LoopsToCompute(const Node& node) const {
  Loops loops = Union(Union(node.loops, node.along), node.folded);
  for (int arg : node.args) loops = Union(loops, nodes_[arg].loops);
  return loops;
}

Value Formula::Add(Node node) {
  const auto [entry, added] = ids_.emplace(node, nodes_.size());
  if (added) nodes_.push_back(std::move(node));
  return {this, entry->second};
}

Value Formula::Argument(DType dtype, Loops loops) {
  return Add({.kind = Node::kArgument,
              .dtype = dtype,
              .loops = std::move(loops),
              .number = static_cast<double>(nodes_.size())});
}

Value Formula::Number(double number, bool integer) {
  const DType dtype = integer ? DType::kInt64 : DType::kFloat64;
  return Add({.kind = Node::kNumber, .dtype = dtype, .weak = true, .number = number});
}

Value Formula::Iota(const Loops& loops) {
  if (loops.empty()) return Cast(Number(0, true), DType::kInt64);
  const int last = loops.back();
  const Value minor = Add({.dtype = DType::kInt64, .loops = {last}, .primitive = Primitive::kIota});
  return loops.size() == 1 ? minor : Iota({loops.begin(), loops.end() - 1}) * size(last) + minor;
}

Value Map(Function function, absl::Span<const Value> args) {
  Node node{.weak = true, .function = function};
  for (Value arg : args) node.loops = Union(node.loops, arg.loops());
  std::sort(node.loops.begin(), node.loops.end());
  const absl::Span<const Value> typed = args.subspan(function == Function::kWhere ? 1 : 0);
  for (Value arg : typed) node.weak &= arg.node().weak;
  node.dtype = Promoted(typed);
  if (Info(function).result == FunctionInfo::kBool) {
    node.dtype = DType::kBool;
    node.weak = false;
  } else if (Info(function).result == FunctionInfo::kReal && !IsFloat(node.dtype)) {
    node.dtype = node.weak ? DType::kFloat64 : args[0].formula->real();
  }
  return AddCompute(Primitive::kMap, args, std::move(node));
}

Value Arrange(Value value, const Loops& loops, DType dtype) {
  if (value.dtype() == dtype && value.loops() == loops && !value.node().weak) return value;
  return AddCompute(Primitive::kMap, {value}, {.dtype = dtype, .loops = loops});
}

Value Cast(Value value, DType dtype) { return Arrange(value, Union(value.loops(), {}), dtype); }

Value Detach(Value value) {
  const Node& node = value.node();
  return value.formula->Add({Node::kDetach, node.dtype, node.weak, node.loops, {value.id}});
}

Value Reinterpret(Value value, const Loops& loops) {
  return value.formula->Add({Node::kAlias, value.dtype(), false, loops, {value.id}});
}

Value Fold(Reduce reduce, Value value, const Loops& over) {
  if (over.empty()) return value;
  return AddCompute(Primitive::kReduce, {value},
                    {.dtype = value.dtype(),
                     .loops = Without(value.loops(), over),
                     .reduce = reduce,
                     .folded = over});
}

Value Dot(Value a, Value b, const Loops& over) {
  if (over.empty()) return a * b;
  Loops loops = Without(Union(a.loops(), b.loops()), over);
  std::sort(loops.begin(), loops.end());
  return AddCompute(Primitive::kContract, {a, b},
                    {.dtype = Promoted({a, b}), .loops = loops, .folded = over});
}

Value Take(Value source, const Loops& along, Value index) {
  if (!Without(along, source.loops()).empty()) {
    source = Arrange(source, Union(source.loops(), along), source.dtype());
  }
  Loops loops = Union(Without(source.loops(), along), index.loops());
  std::sort(loops.begin(), loops.end());
  return AddCompute(Primitive::kGather, {source, Cast(index, DType::kInt64)},
                    {.dtype = source.dtype(), .loops = loops, .along = along});
}

Value Scatter(Reduce reduce, Value updates, Value index, const Loops& along, const Loops& over) {
  const Loops folded =
      Union(over, Without(along, Without(along, Union(updates.loops(), index.loops()))));
  Loops loops = Union(Without(Union(updates.loops(), index.loops()), folded), along);
  std::sort(loops.begin(), loops.end());
  return AddCompute(Primitive::kScatter, {updates, Cast(index, DType::kInt64)},
                    {.dtype = updates.dtype(),
                     .loops = loops,
                     .reduce = reduce,
                     .along = along,
                     .folded = folded});
}

Value Scan(Reduce reduce, Value value, const Loops& along, bool reversed, bool exclusive) {
  return AddCompute(Primitive::kScan, {value},
                    {.dtype = value.dtype(),
                     .loops = Union(Without(value.loops(), along), along),
                     .reduce = reduce,
                     .along = along,
                     .reversed = reversed,
                     .exclusive = exclusive});
}

Value LatestRecords(Value scan) {
  const Value x = {scan.formula, scan.node().args[0]};
  const Loops along = scan.node().along;
  const Value position = scan.formula->Iota(along);
  return Scan(Reduce::kMax, Where(Equal(x, x), Where(Equal(x, scan), position, 0), position),
              along);
}

Value Argsort(Value keys, const Loops& along, const Loops& into, bool descending) {
  return AddCompute(Primitive::kArgsort, {keys},
                    {.dtype = DType::kInt64,
                     .loops = Union(Without(keys.loops(), along), into),
                     .along = along,
                     .reversed = descending});
}

Value Exchange(Value value, Value to, Value from, int ranks) {
  const Loops rows = Union({ranks}, to.loops());
  const Loops slots = Union({ranks}, from.loops());
  const Loops within = Without(value.loops(), rows);
  return AddCompute(
      Primitive::kGather,
      {Arrange(value, Union(rows, within), value.dtype()), Arrange(to, rows, DType::kInt64),
       Arrange(from, slots, DType::kInt64)},
      {.kind = Node::kExchange, .dtype = value.dtype(), .loops = Union(slots, within)});
}

// By halves, so that each element is copied a logarithmic number of times.
Value Join(absl::Span<const Part> parts, int loop) {
  Formula& formula = *parts[0].value.formula;
  const Value position = formula.Iota({loop});
  if (parts.size() == 1) return Take(parts[0].value, {parts[0].loop}, position);
  const auto joined = [&](absl::Span<const Part> half) -> Part {
    if (half.size() == 1) return half[0];
    int64_t size = 0;
    for (const Part& part : half) size += formula.size(part.loop);
    const int half_loop = formula.AddLoop(size);
    return {Join(half, half_loop), half_loop};
  };
  const Part first = joined(parts.first(parts.size() / 2));
  const Part second = joined(parts.subspan(parts.size() / 2));
  const int64_t middle = formula.size(first.loop);
  const Value early = position < middle;
  return Where(early, Take(first.value, {first.loop}, Where(early, position, -1)),
               Take(second.value, {second.loop}, position - middle));
}

}  // namespace spmd

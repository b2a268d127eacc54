#include "spmd/rules/meaning/emitter.h"

#include <algorithm>
#include <utility>

#include "spmd/error.h"
#include "spmd/pieces.h"
#include "spmd/rules/meaning/exchange.h"
#include "spmd/rules/meaning/rows.h"

namespace spmd {
namespace {

bool IsSumOfArguments(const Node& node) {
  return node.primitive == Primitive::kMap &&
         (node.function == Function::kAdd || node.function == Function::kSubtract ||
          node.function == Function::kWhere);
}

bool IsProductOfArguments(const Node& node) {
  return node.primitive == Primitive::kContract ||
         (node.primitive == Primitive::kMap && node.function == Function::kMultiply);
}

// Whether a reduction that is pending on argument `arg` may stay so.
bool Passes(const Node& node, int arg, Reduce reduce, DType dtype) {
  if (IsFloat(dtype) ? Promote(dtype, node.dtype) != node.dtype : dtype != node.dtype) return false;
  const bool sum = reduce == Reduce::kSum;
  switch (node.primitive) {
    case Primitive::kMap:
      if (node.function == Function::kCopy) return true;
      if (node.function == Function::kWhere) return sum && arg > 0;
      return sum && (IsSumOfArguments(node) || IsProductOfArguments(node) ||
                     node.function == Function::kNegate ||
                     (node.function == Function::kDivide && arg == 0));
    case Primitive::kContract:
      return sum;
    case Primitive::kGather:
      return sum && arg == 0;
    case Primitive::kReduce:
    case Primitive::kScatter:
    case Primitive::kScan:
      return arg == 0 && reduce == node.reduce;
    default:
      return false;
  }
}

bool TakesSortedKeys(const Formula& formula, const Node& node) {
  if (node.primitive != Primitive::kGather) return false;
  const Node& index = formula.nodes()[node.args[1]];
  return index.primitive == Primitive::kArgsort && index.args[0] == node.args[0] &&
         index.along == node.along;
}

}  // namespace

Emitter::Emitter(const Formula& formula, Partition partition, DeviceProgram& program)
    : formula_(formula), share_(formula, std::move(partition)), program_(program) {}

void Emitter::Bind(Value argument, ValueId id, const Layout& layout) {
  const Reduce reduce = layout.reduce() == Reduce::kAny ? Reduce::kSum : layout.reduce();
  emitted_.resize(formula_.nodes().size());
  emitted_[argument.id] = {id, share_.PartSetOf(layout.partial()), reduce};
}

void Emitter::StartPhase(std::string label, const AxisParts& deferred) {
  label_ = std::move(label);
  deferred_ = share_.PartSetOf(deferred);
}

absl::StatusOr<ValueId> Emitter::Emit(Value value, const Loops& loops, DType dtype,
                                      const Layout& layout) {
  emitted_.resize(formula_.nodes().size());
  SPMD_ASSIGN_OR_RETURN(Emitted result, EmitNode(value.id));
  SPMD_RETURN_IF_ERROR(EmitLengths(loops));
  const Loops own = value.loops();
  const PartSet wanted = share_.PartSetOf(layout.partial());
  const bool same_kind = ReduceOn(dtype, result.reduce) == layout.reduce();
  result = AllReduce(result, own, result.pending & (same_kind ? ~wanted : ~PartSet{0}));
  if (result.pending == 0) emitted_[value.id] = result;
  if (own != loops || value.dtype() != dtype) {
    result.id = AddCompute({.dtype = dtype, .loops = loops}, {result}, {own});
  }
  return CountOnce(result, loops, wanted & ~result.pending, layout.reduce()).id;
}

Extent Emitter::ExtentOf(int loop) const {
  for (const auto& [sized, length] : formula_.lengths()) {
    if (sized == loop) return {.held_in = emitted_[length].id};
  }
  return {share_.LocalSize({loop})};
}

absl::Status Emitter::EmitLengths(const Loops& loops) {
  for (const auto& [loop, length] : formula_.lengths()) {
    if (!std::ranges::contains(loops, loop)) continue;
    SPMD_ASSIGN_OR_RETURN(const Emitted held, EmitNode(length));
    emitted_[length] = AllReduce(held, {}, held.pending);
  }
  return absl::OkStatus();
}

absl::StatusOr<Emitter::Emitted> Emitter::EmitNode(int id) {
  if (emitted_[id].id != kNoValue) return emitted_[id];
  const Node& node = formula_.nodes()[id];
  switch (node.kind) {
    case Node::kArgument:
      return Invalid("", "an operand of ", label_, " has no value");
    case Node::kNumber:
      return emitted_[id] = {AddConstant(node.dtype, std::vector<double>{node.number})};
    case Node::kAlias:
      if (share_.PartsCutting(formula_.LoopsToCompute(node)) != 0) break;
      [[fallthrough]];
    case Node::kDetach: {
      SPMD_ASSIGN_OR_RETURN(emitted_[id], EmitNode(node.args[0]));
      return emitted_[id];
    }
    case Node::kExchange:
    case Node::kCompute: {
      SPMD_RETURN_IF_ERROR(EmitLengths(formula_.LoopsToCompute(node)));
      SPMD_ASSIGN_OR_RETURN(emitted_[id], EmitPrimitive(node));
      return emitted_[id];
    }
  }
  return absl::UnimplementedError(label_ +
                                  " regroups a factor that is cut, so it cannot cooperate");
}

absl::StatusOr<Emitter::Emitted> Emitter::EmitPrimitive(const Node& node) {
  if (node.primitive == Primitive::kIota && share_.PartsCutting(node.loops) != 0) {
    return Emitted{GlobalIndices(node.loops, node.dtype)};
  }
  absl::InlinedVector<Emitted, 3> args(node.args.size());
  absl::InlinedVector<Loops, 3> arg_loops;
  for (int arg : node.args) {
    SPMD_RETURN_IF_ERROR(EmitNode(arg).status());
    arg_loops.push_back(formula_.nodes()[arg].loops);
  }
  Emitted result = SettleArguments(node, absl::MakeSpan(args));
  if (node.kind == Node::kExchange) {
    SPMD_ASSIGN_OR_RETURN(result.id, EmitMoves(node, args));
    return result;
  }
  if (WorksOnRows(node)) {
    SPMD_RETURN_IF_ERROR(EmitRows(node, args, result));
    return result;
  }
  if (TakesSortedKeys(formula_, node) && args[1].keys != kNoValue) {
    return Emitted{AddCompute({.dtype = node.dtype, .loops = node.loops}, {Emitted{args[1].keys}},
                              {arg_loops[1]})};
  }

  PartSet folded = share_.PartsCutting(node.folded);
  if (const PartSet along = share_.PartsCutting(node.along); along != 0) {
    if ((along & (share_.PartsCutting(arg_loops[1]) | folded)) != 0) {
      return absl::UnimplementedError(label_ + " moves elements along a factor that is cut");
    }
    args[1].id = LocalIndices(args[1].id, arg_loops[1], node.along);
    if (node.primitive == Primitive::kGather) folded |= along;
  }
  result.id = AddCompute(node, args, arg_loops);
  if (folded != 0) {
    result.pending |= folded;
    result.reduce = node.reduce;
  }
  return result;
}

bool Emitter::WorksOnRows(const Node& node) const {
  const bool cut = share_.PartsCutting(node.along) != 0;
  if (node.primitive != Primitive::kScan && node.primitive != Primitive::kArgsort) {
    return node.records && cut;
  }
  return cut || node.reversed || node.exclusive || !Without(node.along, node.loops).empty();
}

absl::Status Emitter::EmitRows(const Node& node, absl::Span<const Emitted> args, Emitted& result) {
  const Loops across = Without(formula_.nodes()[node.args.back()].loops, node.along);
  const Loops into = Without(node.loops, across);
  if (node.primitive == Primitive::kArgsort && share_.PartsCutting(into) != 0) {
    return absl::UnimplementedError(label_ + " sorts into a factor that is cut");
  }
  Rows rows{
      .count = share_.LocalSize(across), .result_length = share_.LocalSize(into), .label = label_};
  if (const PartSet parts = share_.PartsCutting(node.along); parts != 0) {
    for (int member : share_.Group(parts)) {
      if (member == share_.position()) rows.member = static_cast<int>(rows.group.size());
      rows.group.push_back(member);
      rows.held.push_back(share_.HeldIndices(node.along, member));
    }
  }
  rows.length = share_.LocalSize(node.along);
  for (size_t i = 0; i < args.size(); ++i) {
    const Node& arg = formula_.nodes()[node.args[i]];
    rows.operands.push_back(AddCompute({.dtype = arg.dtype, .loops = Union(across, node.along)},
                                       {args[i]}, {arg.loops}));
  }
  SPMD_ASSIGN_OR_RETURN(const RowResults results, ComputeRows(node, rows, program_));
  result.id = results.id;
  result.keys = results.keys;
  return absl::OkStatus();
}

absl::StatusOr<ValueId> Emitter::EmitMoves(const Node& node, absl::Span<const Emitted> args) {
  const Loops& rows = formula_.nodes()[node.args[1]].loops;
  const Loops& slots = formula_.nodes()[node.args[2]].loops;
  const Loops ranks = {rows[0]};
  const Cuts cuts = share_.CutsOf(rows[0]);
  if (rows.size() != 2 || slots.size() != 2 || share_.PartsCutting({rows[1], slots[1]}) != 0 ||
      !std::ranges::all_of(cuts, &Cut::is_axis) || !IsEven(formula_.size(ranks), cuts)) {
    return absl::UnimplementedError(
        label_ + " needs whole rows and slots, and ranks that are cut into equal runs");
  }
  LocalExchange exchange = {.ranks = share_.LocalSize(ranks),
                            .rows = ExtentOf(rows[1]),
                            .slots = ExtentOf(slots[1]),
                            .width = share_.LocalSize(Without(node.loops, slots)),
                            .value = args[0].id,
                            .to = args[1].id,
                            .from = args[2].id,
                            .label = label_};
  std::vector<std::pair<std::vector<int64_t>, int>> members;
  for (int member : share_.Group(share_.PartsCutting(ranks))) {
    members.emplace_back(share_.HeldIndices(ranks, member), member);
  }
  std::ranges::sort(members);
  for (const auto& [held, member] : members) {
    if (member == share_.position()) exchange.member = static_cast<int>(exchange.group.size());
    exchange.group.push_back(member);
  }
  return EmitExchange(exchange, program_);
}

Emitter::Emitted Emitter::SettleArguments(const Node& node, absl::Span<Emitted> args) {
  const PartSet cutting = share_.PartsCutting(formula_.LoopsToCompute(node));
  Emitted result;
  for (int i = 0; i < args.size(); ++i) {
    Emitted& arg = args[i] = emitted_[node.args[i]];
    if (arg.pending == 0) continue;
    const Node& source = formula_.nodes()[node.args[i]];
    // A reduction that must be finished anyway is finished while its value is small.
    const bool grows = !Without(node.loops, source.loops).empty();
    const bool squares = IsProductOfArguments(node) &&
                         ((arg.pending & result.pending) != 0 || node.args[0] == node.args[1]);
    PartSet due = arg.pending;
    if (Passes(node, i, arg.reduce, source.dtype) && !squares)
      due &= cutting | (grows ? ~deferred_ : 0);
    arg = emitted_[node.args[i]] = AllReduce(arg, source.loops, due);
    if (arg.pending == 0) continue;
    result.pending |= arg.pending;
    result.reduce = arg.reduce;
  }
  for (int i = node.function == Function::kWhere ? 1 : 0; IsSumOfArguments(node) && i < args.size();
       ++i) {
    args[i] = CountOnce(args[i], formula_.nodes()[node.args[i]].loops,
                        result.pending & ~args[i].pending, Reduce::kSum);
  }
  return result;
}

Emitter::Emitted Emitter::AllReduce(Emitted value, const Loops& loops, PartSet parts) {
  if (parts == 0) return value;
  const DType dtype = program_.dtypes[value.id];
  const Shape shape = {share_.LocalSize(loops)};
  const Emitted total = {program_.NewValue(dtype), value.pending & ~parts, value.reduce};
  program_.body.push_back({Collective{.kind = CollectiveKind::kAllReduce,
                                      .reduce = ReduceOn(dtype, value.reduce),
                                      .group = share_.Group(parts),
                                      .operand = {value.id, shape},
                                      .result = {total.id, shape}},
                           label_});
  return total;
}

Emitter::Emitted Emitter::CountOnce(Emitted value, const Loops& loops, PartSet parts,
                                    Reduce reduce) {
  if (parts == 0) return value;
  Emitted term = {value.id, value.pending | parts, reduce};
  if (share_.IsFirstInGroup(parts)) return term;
  const Shape shape = {share_.LocalSize(loops)};
  term.id = program_.NewValue(program_.dtypes[value.id]);
  const Region nothing(1);
  program_.body.push_back(
      {Copy{{value.id, shape}, {term.id, shape}, nothing, nothing, reduce}, label_});
  return term;
}

// A sum of one table for each loop, so that the program is far smaller than the tensor.
ValueId Emitter::GlobalIndices(const Loops& loops, DType dtype) {
  Emitted sum;
  Loops summed;
  int64_t stride = formula_.size(loops);
  for (int loop : loops) {
    stride /= std::max<int64_t>(formula_.size(loop), 1);
    std::vector<int64_t> offsets = share_.HeldIndices({loop}, share_.position());
    for (int64_t& offset : offsets) offset *= stride;
    const Emitted term = {AddConstant(dtype, std::move(offsets))};
    Node add{.dtype = dtype, .loops = summed, .function = Function::kAdd};
    add.loops.push_back(loop);
    sum = summed.empty() ? term : Emitted{AddCompute(add, {sum, term}, {summed, {loop}})};
    summed = add.loops;
  }
  return sum.id;
}

// The table holds each local index plus one, so that the 0 which "none" gathers turns back into it.
ValueId Emitter::LocalIndices(ValueId index, const Loops& index_loops, const Loops& along) {
  std::vector<int64_t> table(formula_.size(along));
  int64_t local = 0;
  for (int64_t global : share_.HeldIndices(along, share_.position())) table[global] = ++local;
  const std::vector<Extent> loops = {{share_.LocalSize(index_loops)}, {std::ssize(table)}};
  const ValueId found = program_.NewValue(DType::kInt64);
  const ValueId result = program_.NewValue(DType::kInt64);
  const ValueId source = AddConstant(DType::kInt64, std::move(table));
  const ValueId one = AddConstant(DType::kInt64, std::vector<int64_t>{1});
  program_.body.push_back(
      {Compute{Primitive::kGather, loops, {{source, {1}}, {index, {0}}}, {found, {0}}, {1}},
       label_});
  program_.body.push_back({Compute{.loops = {loops[0]},
                                   .operands = {{found, {0}}, {one, {}}},
                                   .result = {result, {0}},
                                   .function = Function::kSubtract},
                           label_});
  return result;
}

ValueId Emitter::AddConstant(DType dtype, decltype(Constant::elements) elements) {
  const ValueId id = program_.NewValue(dtype);
  program_.body.push_back({Constant{id, std::move(elements)}, label_});
  return id;
}

// A loop of `along` may also be one of the index's, so it gets a label of its own.
ValueId Emitter::AddCompute(const Node& node, absl::Span<const Emitted> args,
                            absl::Span<const Loops> arg_loops) {
  Compute compute{.primitive = node.primitive,
                  .function = node.function,
                  .reduce = ReduceOn(node.dtype, node.reduce)};
  Loops labels;
  const auto labelled = [&](const Loops& loops, bool indexed) {
    std::vector<int> result;
    for (int loop : loops) {
      const int key = indexed && std::ranges::contains(node.along, loop) ? ~loop : loop;
      const auto found = std::ranges::find(labels, key) - labels.begin();
      result.push_back(static_cast<int>(found));
      if (found < labels.size()) continue;
      labels.push_back(key);
      compute.loops.push_back(ExtentOf(loop));
    }
    return result;
  };
  const bool gathers = node.primitive == Primitive::kGather;
  const bool scatters = node.primitive == Primitive::kScatter;
  compute.result = {program_.NewValue(node.dtype), labelled(node.loops, scatters)};
  for (size_t i = 0; i < args.size(); ++i) {
    compute.operands.push_back({args[i].id, labelled(arg_loops[i], gathers && i == 0)});
  }
  compute.along = labelled(node.along, gathers || scatters);
  labelled(node.folded, false);
  const ValueId id = compute.result.value;
  program_.body.push_back({std::move(compute), label_});
  return id;
}

}  // namespace spmd

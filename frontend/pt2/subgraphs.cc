// The part of Translator for ops that take graphs. Their arguments have no names.

#include <algorithm>
#include <utility>

#include "spmd/error.h"
#include "spmd/frontend/pt2/translator.h"

namespace spmd::pt2 {
namespace {

// Whether the arguments start with these kinds.
bool StartsWith(absl::Span<const Argument> call, std::initializer_list<Argument::Kind> kinds) {
  return call.size() >= kinds.size() &&
         std::ranges::equal(call.first(kinds.size()), kinds, {}, &Argument::kind);
}

}  // namespace

auto Translator::TranslateHigherOrder(const ExportedNode& node, absl::string_view name,
                                      const Frame& frame) -> absl::StatusOr<Slots> {
  using enum Argument::Kind;
  const absl::Span<const Argument> call = node.inputs;
  if (name == "wrap_with_set_grad_enabled" && StartsWith(call, {kConstant, kGraph})) {
    const bool stopped = interpreter_.stops_gradients();
    interpreter_.StopGradients(call[0].constant.integer == 0);
    absl::StatusOr<Slots> results = Inline(call.subspan(1), frame);
    interpreter_.StopGradients(stopped);
    return results;
  }
  if (name == "wrap_with_autocast" &&
      StartsWith(call, {kConstant, kConstant, kConstant, kConstant, kGraph})) {
    const bool outer = std::exchange(autocast_, autocast_ || call[2].constant.integer != 0);
    absl::StatusOr<Slots> results = Inline(call.subspan(4), frame);
    autocast_ = outer;
    return results;
  }
  if (name == "cond" && !call.empty() && StartsWith(call.subspan(1), {kGraph, kGraph, kList})) {
    return Branch(call, frame);
  }
  if (name == "while_loop" && StartsWith(call, {kGraph, kGraph, kList, kList}))
    return Loop(call, frame);
  return Invalid("",
                 "of the ops that take graphs, spmd reads cond, while_loop, and the wrappers of ",
                 "no_grad and autocast");
}

// `call` is a graph and its operands.
auto Translator::Inline(absl::Span<const Argument> call, const Frame& frame)
    -> absl::StatusOr<Slots> {
  SPMD_ASSIGN_OR_RETURN(const Slots operands, SlotsOf(call.subspan(1), frame));
  return Translate(*call[0].graph, operands, call[0].name);
}

// `call` is a predicate, two graphs and a list of operands.
auto Translator::Branch(absl::Span<const Argument> call, const Frame& frame)
    -> absl::StatusOr<Slots> {
  SPMD_ASSIGN_OR_RETURN(const Value predicate, ValueOf(call[0], frame));
  SPMD_ASSIGN_OR_RETURN(const TensorIds operands, TensorsOf(call[3].items, frame));
  if (predicate.kind != Value::kTensor) {
    SPMD_ASSIGN_OR_RETURN(const TensorIds results,
                          Call(call[predicate.number != 0 ? 1 : 2], operands));
    return NewVariables(results);
  }
  SPMD_RETURN_IF_ERROR(builder_.If(predicate.tensor()));
  SPMD_ASSIGN_OR_RETURN(TensorIds first, Call(call[1], operands));
  SPMD_RETURN_IF_ERROR(builder_.Else(std::move(first)));
  SPMD_ASSIGN_OR_RETURN(TensorIds second, Call(call[2], operands));
  SPMD_ASSIGN_OR_RETURN(const TensorIds results, builder_.EndIf(std::move(second)));
  return NewVariables(results);
}

// `call` is the graphs of the condition and the body, the carried values, and further operands.
auto Translator::Loop(absl::Span<const Argument> call, const Frame& frame)
    -> absl::StatusOr<Slots> {
  SPMD_ASSIGN_OR_RETURN(TensorIds first, TensorsOf(call[2].items, frame));
  SPMD_ASSIGN_OR_RETURN(TensorIds operands, TensorsOf(call[3].items, frame));
  if (std::ranges::contains(first, kNone)) {
    return Invalid("", "the loop carries a Python number; make that a tensor");
  }
  SPMD_ASSIGN_OR_RETURN(const TensorIds carried, builder_.BeginLoop(std::move(first)));
  operands.insert(operands.begin(), carried.begin(), carried.end());
  SPMD_ASSIGN_OR_RETURN(const TensorIds condition, Call(call[0], operands));
  SPMD_RETURN_IF_ERROR(builder_.While(condition.size() == 1 ? condition[0] : kNone));
  SPMD_ASSIGN_OR_RETURN(TensorIds next, Call(call[1], operands));
  SPMD_RETURN_IF_ERROR(builder_.EndLoop(std::move(next)));
  return NewVariables(carried);
}

// Gives kNone for what is no tensor.
absl::StatusOr<TensorIds> Translator::TensorsOf(absl::Span<const Argument> arguments,
                                                const Frame& frame) {
  TensorIds tensors;
  for (const Argument& argument : arguments) {
    SPMD_ASSIGN_OR_RETURN(const Value value, ValueOf(argument, frame));
    tensors.push_back(value.tensor());
  }
  return tensors;
}

// Runs a graph that may not write to its operands, and gives the tensors among its results.
absl::StatusOr<TensorIds> Translator::Call(const Argument& graph, const TensorIds& inputs) {
  SPMD_ASSIGN_OR_RETURN(const Slots slots,
                        Translate(*graph.graph, NewVariables(inputs), graph.name));
  TensorIds results;
  for (VariableId slot : slots) {
    if (slot == kNone) continue;
    SPMD_ASSIGN_OR_RETURN(results.emplace_back(), variables_.Read(slot));
  }
  return results;
}

auto Translator::NewVariables(const TensorIds& tensors) -> Slots {
  Slots slots;
  for (TensorId tensor : tensors) slots.push_back(tensor == kNone ? kNone : variables_.Add(tensor));
  return slots;
}

}  // namespace spmd::pt2

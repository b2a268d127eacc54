#include "spmd/frontend/pt2/interpreter.h"

#include <algorithm>

#include "absl/strings/strip.h"

#include "spmd/error.h"

namespace spmd::pt2 {
namespace {

constexpr int kMaxCallDepth = 32;

// Arguments that change no value.
constexpr absl::string_view kIgnored[] = {"device", "layout", "pin_memory", "memory_format",
                                          "non_blocking"};

absl::StatusOr<AttrValue> AttrOf(const Value& value) {
  switch (value.kind) {
    case Value::kNothing:
      return AttrValue();
    case Value::kBool:
    case Value::kInteger:  // which a bool or float attribute takes too
      return AttrValue(value.integer);
    case Value::kFloat:
      return AttrValue(value.number);
    case Value::kText:
      return AttrValue(std::string(value.text));
    case Value::kList:
      if (std::ranges::all_of(value.items, &Value::is_integer)) {
        std::vector<int64_t> integers(value.items.size());
        std::ranges::transform(value.items, integers.begin(), &Value::integer);
        return AttrValue(std::move(integers));
      }
      break;
    case Value::kTensor:
      break;
  }
  return Invalid("", "an attribute must be a number, text or a list of integers");
}

// Whether binding `argument` to a float attribute of `op` changes an integer. The largest one comes
// back as itself, since casts saturate.
bool IsRounded(const Op& op, const NamedValue& argument) {
  const Value& value = argument.value;
  if (value.kind != Value::kInteger || value.integer == INT64_MAX) return false;
  if (value.number < 0x1p63 && static_cast<int64_t>(value.number) == value.integer) return false;
  return std::ranges::any_of(op.attrs(), [&](const AttrSpec& attr) {
    return attr.type == AttrSpec::kFloat && std::ranges::contains(attr.names, argument.name);
  });
}

}  // namespace

Interpreter::Interpreter(const Mapping& mapping, GraphBuilder& builder)
    : mapping_(mapping), builder_(builder) {}

absl::StatusOr<Value> Interpreter::Run(const Overload& overload, const Body& body,
                                       Arguments arguments, const Context& context) {
  status_ = absl::OkStatus();
  recorded_ = context.recorded;
  stores_.clear();
  Frame frame(overload.entry->heading.slots);
  frame[kResultSlot] = Value::Of(context.result);
  frame[kPieceSlot] = Value::Integer(context.piece);
  frame[kSameMemorySlot] = Value::Bool(context.same_memory);
  Value result = Invoke(overload, body, std::move(arguments), std::move(frame));
  if (!status_.ok()) return status_;
  return result;
}

absl::StatusOr<Value> Interpreter::CallOp(const Op& op, const Arguments& arguments) {
  TensorIds inputs;
  NamedAttrs attrs;
  bool all_tensors = true;
  for (const NamedValue& argument : arguments) {
    if (argument.name.empty()) {
      argument.value.ForEachLeaf([&](const Value& input) {
        all_tensors &= input.kind == Value::kTensor || input.kind == Value::kNothing;
        inputs.push_back(input.tensor());
      });
    } else {
      SPMD_ASSIGN_OR_RETURN(AttrValue value, AttrOf(argument.value));
      attrs.emplace_back(std::string(argument.name), std::move(value));
    }
  }
  if (!all_tensors) return Invalid("", "the inputs of ", op.name(), " must be tensors");
  absl::StatusOr<Attrs> bound = op.Bind(attrs);
  const absl::StatusOr<TensorIds> outputs =
      bound.ok() ? builder_.Add(op, std::move(inputs), *std::move(bound)) : bound.status();
  if (!outputs.ok()) return Invalid("", op.name(), " refuses it: ", outputs.status().message());
  for (const NamedValue& argument : arguments) {
    if (!IsRounded(op, argument) || builder_.graph().type(outputs->front()).dtype != DType::kInt64)
      continue;
    return Invalid("", op.name(), " would round ", argument.value.integer,
                   ", which is beyond 2^53; give that number as a tensor");
  }
  if (outputs->size() == 1) return Value::Of(outputs->front());
  Value list{Value::kList};
  for (TensorId output : *outputs) list.items.push_back(Value::Of(output));
  return list;
}

bool Interpreter::IsTrained(TensorId tensor) {
  const Graph& graph = builder_.graph();
  for (size_t t = trained_.size(); t < graph.tensors.size(); ++t) {
    trained_.push_back(graph.tensors[t].role == Role::kParameter);
  }
  for (; traced_ < graph.nodes.size(); ++traced_) {
    const GraphNode& node = graph.nodes[traced_];
    const bool reached =
        node.kind != GraphNode::kCall ||
        std::ranges::any_of(node.inputs, [&](TensorId t) { return t != kNone && trained_[t]; });
    for (TensorId output : node.outputs) {
      if (output == kNone) continue;
      trained_[output] = reached && !node.stops_gradient && IsFloat(graph.type(output).dtype);
    }
  }
  return trained_[tensor];
}

void Interpreter::StopGradients(bool stop) {
  stops_gradients_ = stop;
  builder_.StopGradients(stop);
}

absl::StatusOr<TensorId> Interpreter::Detach(TensorId tensor) {
  if (!IsTrained(tensor)) return tensor;
  builder_.StopGradients(true);
  absl::StatusOr<TensorId> detached = builder_.Apply("assign", {tensor});
  builder_.StopGradients(stops_gradients_);
  return detached;
}

Value Interpreter::Invoke(const Overload& overload, const Body& body, Arguments arguments,
                          Frame frame) {
  frame[kOwnSlot] = Value::Text(overload.name());
  Bind(overload, std::move(arguments), frame);
  for (const Statement& statement : body) {
    if (statement.condition && !Holds(Evaluate(*statement.condition, frame))) continue;
    Value value = Evaluate(statement.value, frame);
    if (statement.slot == kNone) return value;
    frame[statement.slot] = std::move(value);
  }
  status_.Update(absl::UnimplementedError("the mapping does not cover these arguments"));
  return {};
}

void Interpreter::Bind(const Overload& overload, Arguments arguments, Frame& frame) {
  const std::vector<Parameter>& parameters = overload.entry->heading.parameters;
  absl::InlinedVector<bool, 16> given(parameters.size());
  for (size_t i = 0; i < arguments.size(); ++i) {
    const absl::string_view name = arguments[i].name;
    const size_t place =
        name.empty() ? i
                     : std::ranges::find(parameters, name, &Parameter::name) - parameters.begin();
    if (place < parameters.size()) {
      frame[kParameterSlots + place] = std::move(arguments[i].value);
      given[place] = true;
    } else if (!std::ranges::contains(kIgnored, name)) {
      status_.Update(absl::UnimplementedError(
          absl::StrCat(overload.key, " takes no argument ", name.empty() ? "more" : name)));
    }
  }
  for (size_t i = 0; i < parameters.size(); ++i) {
    if (given[i]) continue;
    const std::optional<Term>& fallback = parameters[i].fallback;
    frame[kParameterSlots + i] =
        fallback ? Evaluate(*fallback, frame)
                 : Fail(overload.key, " needs the argument ", parameters[i].name);
  }
}

Value Interpreter::Evaluate(const Term& term, Frame& frame) {
  if (!status_.ok()) return {};
  switch (term.kind) {
    case Term::kConstant:
      return term.constant;
    case Term::kLocal:
      return frame[term.slot];
    case Term::kList: {
      Value list{Value::kList};
      list.items.reserve(term.terms.size());
      for (const Term& item : term.terms) list.items.push_back(Evaluate(item, frame));
      return list;
    }
    case Term::kEach:
      return Each(term, frame);
    case Term::kChoice:
      return Evaluate(term.terms[Holds(Evaluate(term.terms[1], frame)) ? 0 : 2], frame);
    case Term::kIndex:
    case Term::kSlice:
      return Subscript(term, frame);
    case Term::kOperator: {
      Value left = Evaluate(term.terms[0], frame);
      if (term.op != Operator::kOr && term.op != Operator::kAnd) {
        return Operate(term.op, std::move(left), Evaluate(term.terms[1], frame));
      }
      const bool decided = Holds(left) == (term.op == Operator::kOr);
      return Value::Bool(Holds(decided ? left : Evaluate(term.terms[1], frame)));
    }
    case Term::kCall:
      break;
  }
  return CallNamed(term, frame);
}

Value Interpreter::Each(const Term& term, Frame& frame) {
  const Value list = Evaluate(term.terms[1], frame);
  Value shadowed = std::move(frame[term.slot]);
  Value result{Value::kList};
  result.items.reserve(list.items.size());
  for (const Value& item : ItemsOf(list)) {
    frame[term.slot] = item;
    if (Holds(Evaluate(term.terms[2], frame))) {
      result.items.push_back(Evaluate(term.terms[0], frame));
    }
  }
  frame[term.slot] = std::move(shadowed);
  return result;
}

Value Interpreter::Subscript(const Term& term, Frame& frame) {
  const Term& operand = term.terms[0];
  const Value computed = operand.kind == Term::kLocal ? Value() : Evaluate(operand, frame);
  const Value& list = operand.kind == Term::kLocal ? frame[operand.slot] : computed;
  const auto size = static_cast<int64_t>(list.items.size());
  const auto position = [&](const Term& index, int64_t fallback) {
    const Value value = Evaluate(index, frame);
    if (term.kind == Term::kSlice && value.kind == Value::kNothing) return fallback;
    return IntegerOf(value) + (value.integer < 0 ? size : 0);
  };
  const int64_t first = position(term.terms[1], 0);
  if (term.kind == Term::kSlice) {
    const int64_t begin = std::clamp<int64_t>(first, 0, size);
    const int64_t end = std::clamp(position(term.terms[2], size), begin, size);
    return Value::List({ItemsOf(list).begin() + begin, list.items.begin() + end});
  }
  if (list.kind == Value::kTensor && first == 0) return list;  // an op's only output
  if (first >= 0 && first < std::ssize(ItemsOf(list))) return list.items[first];
  return Fail("a dimension or position, ", first < 0 ? first - size : first,
              ", is out of range for ", size, " of them");
}

Value Interpreter::CallNamed(const Term& term, Frame& frame) {
  Arguments arguments;
  arguments.reserve(term.terms.size());
  for (const Term& argument : term.terms) {
    arguments.push_back({argument.keyword, Evaluate(argument, frame)});
  }
  if (!status_.ok()) return {};

  absl::string_view name = term.callee;
  if (const auto builtin = Builtins().find(name); builtin != Builtins().end()) {
    const auto [arity, function] = builtin->second;
    if (arity == kNone || arity == std::ssize(arguments)) return function(*this, arguments);
    return Fail(name, " takes ", arity, " arguments");
  }
  if (term.slot != kNone && frame[term.slot].kind == Value::kText) name = frame[term.slot].text;
  const bool aten = absl::ConsumePrefix(&name, "aten.");
  if (const Overload* const callee = aten ? mapping_.FindOp(name) : mapping_.FindFunction(name)) {
    if (depth_ == kMaxCallDepth) return Fail(name, " calls itself without end");
    ++depth_;
    Value result = Invoke(*callee, callee->entry->body, std::move(arguments),
                          Frame(callee->entry->heading.slots));
    --depth_;
    return result;
  }
  if (aten) return Fail("the mapping has no entry for ", term.callee);
  auto op = ops_.find(name);
  if (op == ops_.end()) {
    const absl::StatusOr<const Op*> found = builder_.registry().Find(name);
    if (!found.ok()) return Take(found.status());
    op = ops_.emplace(name, *found).first;
  }
  return Take(CallOp(*op->second, arguments));
}

}  // namespace spmd::pt2

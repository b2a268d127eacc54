// The part of Interpreter that has the operators and the built-in functions.

#include <algorithm>
#include <array>
#include <cmath>

#include "absl/strings/match.h"

#include "spmd/frontend/pt2/interpreter.h"
#include "spmd/text.h"

namespace spmd::pt2 {
namespace {

constexpr const char* kKindNames[] = {"none", "a bool", "an integer", "a float",
                                      "text", "a list", "a tensor"};

bool Equal(const Value& a, const Value& b) {
  if (a.is_integer() && b.is_integer()) return a.integer == b.integer;
  if (a.is_number() && b.is_number()) return a.number == b.number;
  return a.kind == b.kind && a.integer == b.integer && a.text == b.text &&
         std::ranges::equal(a.items, b.items, Equal);
}

template <typename T>
std::optional<bool> Compare(Operator op, T a, T b) {
  if (op == Operator::kLess) return a < b;
  if (op == Operator::kLessEqual) return a <= b;
  if (op == Operator::kGreater) return a > b;
  if (op == Operator::kGreaterEqual) return a >= b;
  return std::nullopt;
}

Value OperateOnFloats(Operator op, double a, double b) {
  if (const std::optional<bool> holds = Compare(op, a, b)) return Value::Bool(*holds);
  if (op == Operator::kAdd) return Value::Float(a + b);
  if (op == Operator::kSubtract) return Value::Float(a - b);
  if (op == Operator::kMultiply) return Value::Float(a * b);
  if (op == Operator::kDivide) return Value::Float(a / b);
  if (op == Operator::kPower) return Value::Float(std::pow(a, b));
  const double quotient = std::floor(a / b);
  return Value::Float(op == Operator::kFloorDivide ? quotient : a - quotient * b);
}

int Category(DType dtype) { return IsFloat(dtype) ? 2 : dtype == DType::kBool ? 0 : 1; }

// Whether the elements of `tensor` are known to be 0, 1, 2 and so on, in row-major order.
bool Counts(const Graph& graph, TensorId tensor) {
  if (tensor == kNone || IsSource(graph.tensors[tensor].role)) return false;
  for (auto node = graph.nodes.rbegin(); node != graph.nodes.rend(); ++node) {
    if (!std::ranges::contains(node->outputs, tensor)) continue;
    if (node->kind != GraphNode::kCall) return false;
    const Query& call = graph.calls[node->call].query;
    const std::string& op = call.op->name();
    // Its attributes begin with start, end and step.
    if (op == "arange")
      return call.attrs.size() > 2 && call.attrs[0].number == 0 && call.attrs[2].number == 1;
    if ((op != "unsqueeze" && op != "reshape") || node->inputs.empty()) return false;
    tensor = node->inputs[0];
  }
  return false;
}

// Whether an einsum of one operand sums over a dimension.
bool Sums(absl::string_view equation) {
  const size_t arrow = equation.find("->");
  const absl::string_view operand = equation.substr(0, arrow);
  return std::ranges::any_of(operand, [&](char label) {
    if (label == ' ') return false;
    if (arrow != absl::string_view::npos) return !absl::StrContains(equation.substr(arrow), label);
    return label != '.' && operand.find(label) != operand.rfind(label);
  });
}

Value NameOf(DType dtype) { return Value::Text(Name(dtype)); }

}  // namespace

Value Interpreter::Take(absl::StatusOr<Value> result) {
  status_.Update(result.status());
  return result.ok() ? *std::move(result) : Value();
}

bool Interpreter::Expect(bool holds, const char* what, const Value& value) {
  if (!holds) Fail("an argument is ", kKindNames[value.kind], " where ", what, " belongs");
  return holds;
}

bool Interpreter::Holds(const Value& value) {
  return Expect(value.is_number(), "a bool", value) && value.number != 0;
}

int64_t Interpreter::IntegerOf(const Value& value) {
  return Expect(value.is_integer(), "an integer", value) ? value.integer : 0;
}

// The length of a list that is to have `count` items.
int64_t Interpreter::LengthOf(int64_t count) {
  if (count <= kMaxOperands) return std::max<int64_t>(count, 0);
  Fail("a list would have ", count, " items, but the limit is ", kMaxOperands);
  return 0;
}

const std::vector<Value>& Interpreter::ItemsOf(const Value& value) {
  Expect(value.kind == Value::kList, "a list", value);
  return value.items;
}

const TensorSpec& Interpreter::TypeOf(const Value& value) {
  static const auto* const fallback = new TensorSpec();
  if (!Expect(value.kind == Value::kTensor, "a tensor", value)) return *fallback;
  return builder_.graph().type(value.tensor());
}

DType Interpreter::DTypeOf(const Value& value) {
  if (value.kind == Value::kBool) return DType::kBool;
  if (value.kind == Value::kInteger) return DType::kInt64;
  if (value.kind == Value::kFloat) return DType::kFloat32;
  if (value.kind != Value::kText) return TypeOf(value).dtype;
  const absl::StatusOr<DType> dtype = ParseDType(value.text);
  status_.Update(dtype.status());
  return dtype.value_or(DType::kBool);
}

const TensorSpec& Interpreter::Recorded() {
  if (recorded_ != nullptr) return *recorded_;
  Fail("its mapping needs the result's shape or dtype, which only an archive records");
  return TypeOf({});
}

// Operands count in three ranks: tensors with dimensions, those without, and numbers. A lower rank
// has a say only if its dtype is of a higher category.
DType Interpreter::ResultType(const Arguments& arguments) {
  std::array<std::optional<DType>, 3> ranks;
  for (const NamedValue& argument : arguments) {
    argument.value.ForEachLeaf([&](const Value& value) {
      if (value.kind == Value::kNothing) return;
      const bool zero_d = value.kind == Value::kTensor && TypeOf(value).shape.empty();
      std::optional<DType>& type = ranks[value.is_number() ? 2 : zero_d ? 1 : 0];
      type = Promote(type.value_or(DType::kBool), DTypeOf(value));
    });
  }
  std::optional<DType> result;
  for (const std::optional<DType> type : ranks) {
    if (type && (!result || Category(*type) > Category(*result))) result = type;
  }
  return result.value_or(DType::kFloat32);
}

Value Interpreter::Operate(Operator op, Value left, const Value& right) {
  if (op == Operator::kEqual || op == Operator::kUnequal) {
    return Value::Bool(Equal(left, right) == (op == Operator::kEqual));
  }
  if (op == Operator::kIn) {
    return Value::Bool(
        std::ranges::any_of(ItemsOf(right), [&](const Value& item) { return Equal(left, item); }));
  }
  if (left.kind == Value::kList && op == Operator::kAdd) {
    left.items.insert(left.items.end(), ItemsOf(right).begin(), right.items.end());
    return left;
  }
  if (left.kind == Value::kList && op == Operator::kMultiply) {
    std::vector<Value> items(LengthOf(LengthOf(IntegerOf(right)) * std::ssize(left.items)));
    for (size_t i = 0; i < items.size(); ++i) items[i] = left.items[i % left.items.size()];
    return Value::List(std::move(items));
  }
  if (!Expect(left.is_number(), "a number", left) ||
      !Expect(right.is_number(), "a number", right)) {
    return {};
  }
  if (left.is_integer() && right.is_integer() && op != Operator::kDivide) {
    return OperateOnIntegers(op, left.integer, right.integer);
  }
  return OperateOnFloats(op, left.number, right.number);
}

Value Interpreter::OperateOnIntegers(Operator op, int64_t a, int64_t b) {
  if (const std::optional<bool> holds = Compare(op, a, b)) return Value::Bool(*holds);
  if (op == Operator::kPower) {
    const double power = std::pow(a, b);
    return b >= 0 && std::abs(power) < 0x1p53 ? Value::Integer(std::llround(power))
                                              : Value::Float(power);
  }
  int64_t result = 0;
  bool overflows = false;
  if (op == Operator::kAdd) {
    overflows = __builtin_add_overflow(a, b, &result);
  } else if (op == Operator::kSubtract) {
    overflows = __builtin_sub_overflow(a, b, &result);
  } else if (op == Operator::kMultiply) {
    overflows = __builtin_mul_overflow(a, b, &result);
  } else if (b == 0) {
    return Fail("its arguments make a division by 0");
  } else if (overflows = a == INT64_MIN; !overflows) {
    const bool rounded_up = a % b != 0 && (a < 0) != (b < 0);
    result =
        op == Operator::kFloorDivide ? a / b - (rounded_up ? 1 : 0) : a % b + (rounded_up ? b : 0);
  }
  return overflows ? Fail("its arguments overflow 64 bits") : Value::Integer(result);
}

Value Interpreter::Fold(Operator op, Value first, const Value& list) {
  for (const Value& item : ItemsOf(list)) first = Operate(op, std::move(first), item);
  return first;
}

// By name, the number of arguments (kNone for any) and the function.
auto Interpreter::Builtins()
    -> const absl::flat_hash_map<absl::string_view, std::pair<int, Builtin>>& {
  using In = Interpreter&;
  using Args = const Arguments&;
  static const auto* const builtins = [] {
    auto* const table = new absl::flat_hash_map<absl::string_view, std::pair<int, Builtin>>;
    const auto add = [&](absl::string_view name, int arity, Builtin function) {
      table->try_emplace(name, arity, function);
    };
    add("len", 1, [](In in, Args a) { return Value::Integer(std::ssize(in.ItemsOf(a[0].value))); });
    add("range", 1, [](In in, Args a) {
      std::vector<Value> items(in.LengthOf(in.IntegerOf(a[0].value)));
      for (int64_t i = 0; i < std::ssize(items); ++i) items[i] = Value::Integer(i);
      return Value::List(std::move(items));
    });
    add("total", 1,
        [](In in, Args a) { return in.Fold(Operator::kAdd, Value::Integer(0), a[0].value); });
    add("product", 1,
        [](In in, Args a) { return in.Fold(Operator::kMultiply, Value::Integer(1), a[0].value); });
    add("least", 2, [](In in, Args a) {
      return a[in.Holds(in.Operate(Operator::kLess, a[1].value, a[0].value)) ? 1 : 0].value;
    });
    add("greatest", 2, [](In in, Args a) {
      return a[in.Holds(in.Operate(Operator::kLess, a[0].value, a[1].value)) ? 1 : 0].value;
    });
    add("int", 1, [](In in, Args a) {
      const Value& value = a[0].value;
      const bool fits = value.kind == Value::kFloat && std::abs(value.number) < 0x1p63;
      return Value::Integer(fits ? static_cast<int64_t>(value.number) : in.IntegerOf(value));
    });
    add("shape", 1, [](In in, Args a) { return Value::Integers(in.TypeOf(a[0].value).shape); });
    add("rank", 1, [](In in, Args a) { return Value::Integer(in.TypeOf(a[0].value).rank()); });
    add("dtype", 1, [](In in, Args a) { return NameOf(in.DTypeOf(a[0].value)); });
    add("is_float", 1, [](In in, Args a) { return Value::Bool(IsFloat(in.DTypeOf(a[0].value))); });
    add("is_tensor", 1, [](In, Args a) { return Value::Bool(a[0].value.kind == Value::kTensor); });
    add("is_list", 1, [](In, Args a) { return Value::Bool(a[0].value.kind == Value::kList); });
    add("result_type", kNone, [](In in, Args a) { return NameOf(in.ResultType(a)); });
    add("out_shape", 0, [](In in, Args) { return Value::Integers(in.Recorded().shape); });
    add("out_dtype", 0, [](In in, Args) { return NameOf(in.Recorded().dtype); });
    add("is_trained", 1, [](In in, Args a) {
      return Value::Bool(a[0].value.kind == Value::kTensor && in.IsTrained(a[0].value.tensor()));
    });
    add("is_count", 1, [](In in, Args a) {
      return Value::Bool(Counts(in.builder_.graph(), a[0].value.tensor()));
    });
    add("sums", 1, [](In, Args a) { return Value::Bool(Sums(a[0].value.text)); });
    add("detach", 1, [](In in, Args a) {
      if (a[0].value.kind != Value::kTensor) return a[0].value;
      const absl::StatusOr<TensorId> detached = in.Detach(a[0].value.tensor());
      return detached.ok() ? Value::Of(*detached) : in.Take(detached.status());
    });
    add("store", 2, [](In in, Args a) {
      if (in.Expect(a[1].value.kind == Value::kTensor, "a tensor", a[1].value)) {
        in.stores_.emplace_back(a[0].value.text, a[1].value.tensor());
      }
      return a[1].value;
    });
    return table;
  }();
  return *builtins;
}

}  // namespace spmd::pt2

// Runs entries of the ATen mapping, which add their catalogue ops to a graph.
#pragma once

#include <cstdint>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/status/statusor.h"

#include "spmd/frontend/pt2/mapping.h"
#include "spmd/graph/builder.h"

namespace spmd::pt2 {

// What an entry knows beside its arguments.
struct Context {
  const TensorSpec* recorded = nullptr;  // the node's first output, as the archive has it
  bool same_memory = false;
  TensorId result = kNone;
  int piece = 0;
};

class Interpreter {
 public:
  Interpreter(const Mapping& mapping, GraphBuilder& builder);

  // Runs `body`, one of those of the overload's entry. Fails with kUnimplemented if the entry does
  // not cover these arguments.
  absl::StatusOr<Value> Run(const Overload& overload, const Body& body, Arguments arguments,
                            const Context& context);

  // The arguments that the last run wrote with `store`, by name, each with its new value.
  const std::vector<std::pair<absl::string_view, TensorId>>& stores() const { return stores_; }

  // Calls a catalogue op: arguments without a name are its inputs, and the others attributes.
  absl::StatusOr<Value> CallOp(const Op& op, const Arguments& arguments);

  static bool IsBuiltin(absl::string_view name) { return Builtins().contains(name); }

  // Whether a gradient could flow from `tensor` to a parameter.
  bool IsTrained(TensorId tensor);
  bool stops_gradients() const { return stops_gradients_; }
  void StopGradients(bool stop);
  // `tensor` with no way back for gradients.
  absl::StatusOr<TensorId> Detach(TensorId tensor);

 private:
  using Frame = absl::InlinedVector<Value, 12>;
  using Builtin = Value (*)(Interpreter&, const Arguments&);

  // These keep the first error in `status_`, and give harmless values from then on.
  Value Invoke(const Overload& overload, const Body& body, Arguments arguments, Frame frame);
  void Bind(const Overload& overload, Arguments arguments, Frame& frame);
  Value Evaluate(const Term& term, Frame& frame);
  Value Each(const Term& term, Frame& frame);
  Value Subscript(const Term& term, Frame& frame);
  Value CallNamed(const Term& term, Frame& frame);

  // In builtins.cc.
  static const absl::flat_hash_map<absl::string_view, std::pair<int, Builtin>>& Builtins();
  Value Operate(Operator op, Value left, const Value& right);
  Value OperateOnIntegers(Operator op, int64_t a, int64_t b);
  Value Fold(Operator op, Value first, const Value& list);
  DType ResultType(const Arguments& arguments);
  const TensorSpec& Recorded();

  template <typename... Pieces>
  Value Fail(const Pieces&... pieces) {
    status_.Update(Invalid("", pieces...));
    return {};
  }
  Value Take(absl::StatusOr<Value> result);
  bool Expect(bool holds, const char* what, const Value& value);
  bool Holds(const Value& value);
  int64_t IntegerOf(const Value& value);
  int64_t LengthOf(int64_t count);
  const std::vector<Value>& ItemsOf(const Value& value);
  const TensorSpec& TypeOf(const Value& value);
  DType DTypeOf(const Value& value);

  const Mapping& mapping_;
  GraphBuilder& builder_;
  absl::flat_hash_map<std::string, const Op*> ops_;
  bool stops_gradients_ = false;
  std::vector<bool> trained_;  // by tensor, as far as the first `traced_` nodes tell
  size_t traced_ = 0;

  // Of one run.
  absl::Status status_;
  const TensorSpec* recorded_ = nullptr;
  std::vector<std::pair<absl::string_view, TensorId>> stores_;
  int depth_ = 0;
};

}  // namespace spmd::pt2

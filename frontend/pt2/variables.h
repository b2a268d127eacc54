// PyTorch's tensors can be written, also through views; a graph's cannot. A variable stands for one
// of the former, and holds whichever of the latter is its present value.
#pragma once

#include <cstdint>
#include <deque>
#include <vector>

#include "absl/status/statusor.h"

#include "spmd/frontend/pt2/interpreter.h"

namespace spmd::pt2 {

using VariableId = int32_t;

// The call that made views of one of its arguments or, if that is a list, of one item.
struct ViewCall {
  Overload overload;
  Arguments arguments;
  int viewed;  // in `arguments`
  TensorSpec recorded;
  VariableId base;
  bool stops_gradients;
};

class Variables {
 public:
  Variables(Interpreter& interpreter, const Graph& graph)
      : interpreter_(interpreter), graph_(graph) {}

  // A variable with memory of its own.
  VariableId Add(TensorId value);
  // Variables for `values`, the results of `call` from number `piece` on.
  std::vector<VariableId> AddViews(ViewCall call, absl::Span<const TensorId> values, int piece);

  // Takes a view again if its memory was written since it was last read.
  absl::StatusOr<TensorId> Read(VariableId id);
  absl::Status Write(VariableId id, TensorId value);

 private:
  struct Variable {
    TensorId value;
    VariableId owner;  // of its memory
    int32_t writes;    // how many of the owner's `value` reflects
    const ViewCall* view = nullptr;
    int piece = 0;
  };

  // Runs `body` of the view's entry on the present value of its base.
  absl::StatusOr<TensorId> Run(const Variable& variable, const Body& body, TensorId result);

  Interpreter& interpreter_;
  const Graph& graph_;
  std::vector<Variable> variables_;
  std::deque<ViewCall> calls_;
};

}  // namespace spmd::pt2

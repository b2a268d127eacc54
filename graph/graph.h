// A whole model as one device would run it: tensors, and the nodes that compute them, in order.
// docs/graphs.md describes it; builder.h makes one.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <utility>
#include <variant>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "absl/status/statusor.h"

#include "spmd/rules/query.h"

namespace spmd {

inline constexpr int kMaxNodes = 1 << 22;
inline constexpr int kMaxNesting = 32;  // of loops and branches

// An index into one of a graph's or a plan's lists, or kNone.
inline constexpr int32_t kNone = -1;
using TensorId = int32_t;
using TensorIds = absl::InlinedVector<TensorId, 4>;

enum class Role : uint8_t {
  kInput,       // given anew for each step
  kParameter,   // trained
  kBuffer,      // kept but not trained: a constant, or a frozen weight
  kState,       // the optimizer's
  kActivation,  // computed, as are all below
  kGradient,    // of a parameter, complete
  kNorm,        // on the way to the gradients' global norm
  kFoundInf,    // whether some gradient overflowed
};

constexpr bool IsSource(Role role) { return role < Role::kActivation; }

enum class Phase : uint8_t { kForward, kBackward, kUpdate };

constexpr const char* Name(Phase phase) {
  constexpr const char* kNames[] = {"forward", "backward", "update"};
  return kNames[static_cast<int>(phase)];
}

struct Tensor {
  std::string name;  // may be empty, but not for a source
  Role role = Role::kActivation;
  int32_t type = kNone;  // in Graph::types
  // For a gradient or a term of one, the tensor that it is the gradient of. For optimizer state,
  // its parameter, if it has that shape.
  TensorId primal = kNone;
  // The source whose next value this is. It ends in that source's layout.
  TensorId replaces = kNone;
};

// The elements of a tensor, in row-major order.
using Literal = std::variant<std::vector<int64_t>, std::vector<double>>;

// What is known of a source's elements. Planning never reads them.
struct Contents {
  // Gives them all, or one that fills the tensor. Empty if they are not known.
  std::function<absl::StatusOr<Literal>()> read;
  // Otherwise, where test values must lie: from `first` up to, but not including, `second`.
  std::optional<std::pair<double, double>> range;
};

// An op with its attributes and its operands' types. Repeated layers share their calls.
struct Call {
  Query query;       // in kForward or kGrad, with every tensor replicated
  Operands results;  // the outputs; in kGrad, those gradients of the inputs that are wanted
  // The name of an op that has no rule, for which `query.op` is the catch-all `replicated`.
  std::string unknown;
};

// A collective that the model's author wrote in. Shapes are global, so it changes no value: it
// says how its operand lies over the axes of a ring, before and after.
struct WrittenCollective {
  enum Kind : uint8_t {
    kAllReduce,      // partial, then whole
    kReduceScatter,  // partial, then cut in `dim`
    kAllGather,      // cut in `dim`, then whole
    kOwnSlice,       // whole, then cut in `dim`
  };

  Kind kind = kAllReduce;
  Reduce reduce = Reduce::kSum;
  int dim = 0;
  std::vector<std::string> axes;  // by name or index, from major to minor
  std::string op;                 // as it was spelled
};

// Control flow is flat, and properly nested:
//
//   kLoop  nodes...  kWhile  nodes...  kRepeat          kIf  nodes...  kElse  nodes...  kEndIf
//
// A node may read any earlier tensor, except one that a finished loop or branch computed inside.
struct GraphNode {
  enum Kind : uint8_t {
    kCall,        // the slots of its call; kNone where one is absent
    kGradient,    // reads the inputs of the node `partner`, then a slot for each output's gradient;
                  // gives a slot for each input's gradient, kNone where that is not wanted
    kCollective,  // one input and one output; `call` indexes Graph::collectives
    kLoop,        // reads the first values, and gives the carried ones, which outlast the loop
    kWhile,       // reads one bool, and leaves the loop unless it holds
    kRepeat,      // reads the next carried values
    kIf,          // reads one bool, and goes to kElse unless it holds
    kElse,        // reads the results of the first branch
    kEndIf,       // reads those of the second, and gives those of the branch that ran
  };

  Kind kind = kCall;
  Phase phase = Phase::kForward;
  bool stops_gradient = false;
  int32_t call = kNone;
  // For kGradient, the forward node. For kWhile and kRepeat, their kLoop; for kIf and kElse, their
  // kEndIf.
  int32_t partner = kNone;
  int32_t scope = 0;  // in Graph::scopes
  int32_t trips = 1;  // for kLoop: how often it is expected to run, which only costs depend on
  TensorIds inputs;
  TensorIds outputs;
};

// All sizes are known. Ops belong to a registry, which must outlive the graph.
struct Graph {
  // Its shape and dtype; the layout is replicated.
  const TensorSpec& type(TensorId tensor) const { return types[tensors[tensor].type]; }

  std::vector<Tensor> tensors;
  std::vector<GraphNode> nodes;
  // What a run must leave: the model's outputs, then any gradients and updated sources.
  std::vector<TensorId> outputs;

  std::vector<TensorSpec> types;  // distinct
  std::vector<Call> calls;        // distinct
  std::vector<WrittenCollective> collectives;
  // The paths of the model's modules, such as "model.layers.0.mlp"; the first is the root.
  std::vector<std::string> scopes = {""};
  // Further names of tensors: those of tied weights, and of modules' outputs.
  std::vector<std::pair<std::string, TensorId>> aliases;
  std::vector<std::pair<TensorId, Contents>> contents;
};

// The tensor's name. One without is called after its primal, as "h.grad", or else "%12".
std::string NameOf(const Graph& graph, TensorId tensor);

// "matmul", "matmul_grad", "c_allreduce_sum", "while".
std::string NameOf(const Graph& graph, const GraphNode& node);

// "layers.*.up.weight" for "layers.12.up.weight": a pattern for the same thing in every layer.
std::string Folded(absl::string_view name);

// Calls `visit(name, tensor)` for each name and alias of a tensor.
template <typename Visit>
void ForEachName(const Graph& graph, Visit visit) {
  for (TensorId tensor = 0; tensor < graph.tensors.size(); ++tensor) {
    if (!graph.tensors[tensor].name.empty()) visit(graph.tensors[tensor].name, tensor);
  }
  for (const auto& [name, tensor] : graph.aliases) visit(name, tensor);
}

}  // namespace spmd

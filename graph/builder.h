// Makes a graph node by node, inferring shapes and checking each step as it comes.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"

#include "spmd/graph/graph.h"
#include "spmd/rules/registry.h"

namespace spmd {

// Errors are placed as in a query, such as "inputs[1].shape". A call that fails adds nothing.
class GraphBuilder {
 public:
  // Continues `graph`, which is empty or was built with the same registry.
  explicit GraphBuilder(const Registry& registry = Registry::Builtin(), Graph graph = {});

  const Graph& graph() const { return graph_; }
  const Registry& registry() const { return *registry_; }

  // `role` satisfies IsSource.
  absl::StatusOr<TensorId> AddSource(std::string name, Role role, const Shape& shape, DType dtype,
                                     Contents contents = {});

  // Calls an op. An absent operand is kNone, and so is an absent output. Fails if an output's size
  // depends on the data.
  absl::StatusOr<TensorIds> Add(const Op& op, TensorIds inputs, Attrs attrs);
  absl::StatusOr<TensorIds> Add(absl::string_view op, TensorIds inputs,
                                const NamedAttrs& attrs = {});
  // The same, for its first output.
  absl::StatusOr<TensorId> Apply(absl::string_view op, TensorIds inputs,
                                 const NamedAttrs& attrs = {});
  // Calls an op that has no rule, and so runs replicated.
  absl::StatusOr<TensorIds> AddUnknown(std::string op, TensorIds inputs, Operands outputs);
  absl::StatusOr<TensorId> AddCollective(WrittenCollective collective, TensorId input);

  // Adds the gradient of the kCall at `node`, for the inputs whose slot in `wanted` is set.
  // `output_grads` has a slot for each of its outputs.
  absl::StatusOr<TensorIds> AddGradient(int32_t node, const TensorIds& output_grads,
                                        absl::Span<const bool> wanted);

  // A loop is BeginLoop, the nodes of its condition, While, those of its body, and EndLoop.
  // BeginLoop gives the carried tensors, which hold the results once the loop has ended.
  absl::StatusOr<TensorIds> BeginLoop(TensorIds first, int32_t trips = 1);
  absl::Status While(TensorId predicate);
  absl::Status EndLoop(TensorIds next);

  absl::Status If(TensorId predicate);
  absl::Status Else(TensorIds results);
  absl::StatusOr<TensorIds> EndIf(TensorIds results);

  // Gives `tensor` a name, or a further one. Fails if another tensor has it.
  absl::Status Name(TensorId tensor, std::string name);
  // kNone if no tensor has this name.
  TensorId Find(absl::string_view name) const;
  // For its role, `primal` and `replaces`.
  Tensor& Edit(TensorId tensor) { return graph_.tensors[tensor]; }

  // These hold for the nodes that follow.
  void SetScope(absl::string_view path);
  void SetPhase(Phase phase) { next_.phase = phase; }
  void StopGradients(bool stop) { next_.stops_gradient = stop; }

  // Ends the building, and drops the nodes that no output depends on.
  absl::StatusOr<Graph> Finish(std::vector<TensorId> outputs) &&;

 private:
  // A loop or branch that has not ended.
  struct Open {
    int32_t first;          // its kLoop or kIf
    int32_t middle;         // its kWhile or kElse, or kNone
    TensorId first_hidden;  // this and later tensors cannot be read once it ends
  };

  int32_t TypeId(const Shape& shape, DType dtype);
  std::string KeyOf(const Call& call);
  absl::StatusOr<int32_t> CallId(const Op& op, Attrs attrs, const TensorIds& inputs);
  int32_t Intern(Call call);
  TensorId NewTensor(int32_t type);
  TensorIds NewTensorsLike(const TensorIds& tensors);
  absl::StatusOr<TensorIds> AddCall(int32_t call, TensorIds inputs);
  GraphNode& Append(GraphNode::Kind kind, TensorIds inputs);

  absl::Status CheckReadable(const TensorIds& tensors, bool may_be_absent) const;
  absl::Status CheckPredicate(TensorId predicate) const;
  absl::Status CheckLike(const TensorIds& tensors, const TensorIds& models) const;
  absl::Status CheckOpen(GraphNode::Kind first, bool has_middle) const;
  void Hide(TensorId first);

  const Registry* registry_;
  Graph graph_;
  GraphNode next_;
  std::vector<Open> open_;
  std::vector<bool> hidden_;  // by tensor
  absl::flat_hash_map<std::string, TensorId> names_;
  absl::flat_hash_map<std::string, int32_t> scopes_;
  absl::flat_hash_map<std::pair<Shape, DType>, int32_t> types_;
  absl::flat_hash_map<std::string, int32_t> calls_;
  std::vector<TensorIds> result_types_;  // by call
};

}  // namespace spmd

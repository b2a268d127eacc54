// What the names in a native graph stand for, as its statements run in order.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/status/statusor.h"

#include "spmd/frontend/plan/statement.h"
#include "spmd/frontend/plan/written.h"
#include "spmd/graph/builder.h"

namespace spmd {

// A name is looked for in the current scope, then in those around it. Assigning to it changes the
// variable that is found, or else makes one in the current scope.
class Variables {
 public:
  Variables(GraphBuilder& builder, const Rings& rings) : builder_(builder), rings_(rings) {}

  absl::Status Enter(absl::string_view scope);
  void Leave();
  // "layers.0.attention", or "" outside any.
  const std::string& scope() const { return scopes_.back(); }

  // Adds a source, and a variable for it in the current scope.
  absl::Status Declare(absl::string_view name, Role role, const TensorSpec& type,
                       Contents contents);

  // kNone if there is no such variable.
  TensorId Find(absl::string_view name) const;
  absl::StatusOr<TensorId> Get(absl::string_view name) const;

  // Also names the tensor after the current scope and `name`, with "#2" and so on if that is taken.
  absl::Status Assign(absl::string_view name, TensorId tensor);
  // Gives a variable an earlier value again. kNone removes it.
  void Restore(absl::string_view name, TensorId tensor);

  // Adds the statement's nodes and assigns to its targets. Gives its first output.
  absl::StatusOr<TensorId> Run(const GraphStatement& statement);

 private:
  using Targets = std::vector<GraphStatement::Target>;

  std::string PathOf(absl::string_view name) const;
  absl::StatusOr<TensorIds> Evaluate(const GraphTerm& term, const Targets& targets);
  absl::StatusOr<TensorIds> CallOp(const GraphTerm& call, TensorIds inputs, const Targets& targets);
  absl::StatusOr<TensorId> CallSpecial(const GraphTerm& call, const TensorIds& inputs);

  GraphBuilder& builder_;
  const Rings& rings_;
  std::vector<std::string> scopes_ = {""};
  absl::flat_hash_map<std::string, TensorId> values_;  // by path
  absl::flat_hash_map<std::string, int> repeats_;      // of each tensor name that was taken
};

}  // namespace spmd

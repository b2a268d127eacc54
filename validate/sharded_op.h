// An op's run on all devices of a mesh: the reshards that its decision asks for, and the op.
#pragma once

#include <string>
#include <vector>

#include "absl/status/statusor.h"

#include "spmd/executor/backend.h"
#include "spmd/rules/lower.h"
#include "spmd/validate/compare.h"
#include "spmd/validate/reference.h"

namespace spmd {

// The arguments of Lower must outlive it.
class ShardedOp {
 public:
  // Fails with FailedPrecondition if the shards of `decision` do not fit together.
  static absl::StatusOr<ShardedOp> Lower(const Query& query, const Decision& decision,
                                         const Mesh& mesh);

  // Runs on the inputs of `reference`, and holds the results against it and the op's traffic
  // against the decision's. Fails with OutOfRange if an index falls outside a shard.
  absl::Status Check(const Reference& reference, Backend& backend, Random& random, double scale,
                     Verdict& verdict) const;

 private:
  using Shards = std::vector<ValueId>;  // by position

  // An input or output of the program, and where the reference has its whole value.
  struct Port {
    std::string name;
    TensorSpec tensor;
    Values Reference::* side;
    size_t slot;
  };

  ShardedOp(const Query& query, const Decision& decision, const Mesh& mesh)
      : query_(&query), decision_(&decision), mesh_(&mesh) {}

  absl::StatusOr<std::vector<Shards>> AddInputs(const Operands& given, const Operands& needed,
                                                Values Reference::* side);
  absl::Status AddOp(const std::vector<Shards>& inputs, const std::vector<Shards>& output_grads);
  absl::Status AddWantedOutput(size_t slot, const Shards& shards);
  void AddOutput(Port port, const Shards& shards);
  absl::StatusOr<Shards> Reshard(const TensorSpec& from, const Layout& to, Shards shards);

  const Query* query_;
  const Decision* decision_;
  const Mesh* mesh_;
  Program program_;
  std::vector<Port> inputs_;
  std::vector<Port> outputs_;
  Tolerance tolerance_;
};

}  // namespace spmd

// Expands an op into the primitives of a device's program. All input sizes must be known.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"

#include "spmd/program.h"
#include "spmd/rules/infer.h"

namespace spmd {

// One value for each slot of the query or decision; kNoValue where that is absent.
struct OpArguments {
  std::vector<ValueId> inputs;
  std::vector<ValueId> output_grads;  // in kGrad
};
struct OpResults {
  std::vector<ValueId> outputs;
  std::vector<ValueId> input_grads;  // in kGrad
};

// The label of an op's instructions. In kGrad the forward pass comes first, under its own label.
std::string InstructionLabel(const Op& op, Direction direction);

// Appends the op on whole tensors. It reads no layout and makes no decision, so it serves as the
// reference.
absl::StatusOr<OpResults> LowerWhole(const Query& query, const OpArguments& arguments,
                                     DeviceProgram& program);

// Appends the share of the device at `position`, whose arguments lie as `decision` needs them.
// Collectives name devices by position.
//
// Unless the decision is cooperative, this is the whole op on the local shapes, and only the
// decision's tensors are read: so a claim is a decision that is not cooperative. Shards that do not
// fit together are a failed-precondition error.
absl::StatusOr<OpResults> LowerShard(const Query& query, const Decision& decision, const Mesh& mesh,
                                     int64_t position, const OpArguments& arguments,
                                     DeviceProgram& program);

// The call that a framework's own kernel makes on the device at `position`, for a decision that is
// not cooperative: `query` on the local shapes, with its size attributes made local. Nothing if the
// outputs have no element there, in which case the op is not run and its gradients are 0.
absl::StatusOr<std::optional<Query>> LocalCall(const Query& query, const Decision& decision,
                                               const Mesh& mesh, int64_t position);

// Appends code that turns arbitrary whole `inputs` into ones that the op accepts: indices within
// their range, positive values under a logarithm. Returns one value for each input.
absl::StatusOr<std::vector<ValueId>> LowerSamples(const Query& query,
                                                  const std::vector<ValueId>& inputs, int64_t seed,
                                                  DeviceProgram& program);

}  // namespace spmd

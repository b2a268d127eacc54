#include "spmd/validate/sharded_op.h"

#include <algorithm>
#include <utility>

#include "spmd/error.h"
#include "spmd/reshard/lower.h"
#include "spmd/validate/shards.h"
#include "spmd/validate/traffic.h"

namespace spmd {
namespace {

// `tensor` with the size that only a run can tell taken from its whole value. That dimension is
// never cut.
TensorSpec AsRun(TensorSpec tensor, const Buffer& whole) {
  const auto unknown = std::ranges::find(tensor.shape, kUnknown);
  if (unknown == tensor.shape.end()) return tensor;
  std::ranges::replace(tensor.shape, kUnknown, 1);
  *unknown = whole.size() / std::max<int64_t>(Elements(tensor.shape), 1);
  return tensor;
}

bool HasKnownSize(const TensorSpec& tensor) { return Elements(tensor.shape) != kUnknown; }

}  // namespace

absl::StatusOr<ShardedOp> ShardedOp::Lower(const Query& query, const Decision& decision,
                                           const Mesh& mesh) {
  ShardedOp op(query, decision, mesh);
  op.program_.devices.resize(mesh.size());
  const Operands& given = query.direction == Direction::kBackward ? decision.inputs : query.inputs;
  SPMD_ASSIGN_OR_RETURN(const std::vector<Shards> inputs,
                        op.AddInputs(given, decision.inputs, &Reference::inputs));
  SPMD_ASSIGN_OR_RETURN(
      const std::vector<Shards> output_grads,
      op.AddInputs(query.output_grads, decision.output_grads, &Reference::output_grads));
  SPMD_RETURN_IF_ERROR(op.AddOp(inputs, output_grads));
  for (DType dtype : op.program_.devices[0].dtypes) op.tolerance_.Admit(dtype);
  return op;
}

absl::StatusOr<std::vector<ShardedOp::Shards>> ShardedOp::AddInputs(const Operands& given,
                                                                    const Operands& needed,
                                                                    Values Reference::* side) {
  std::vector<Shards> inputs(needed.size(), Shards(mesh_->size(), kNoValue));
  for (size_t slot = 0; slot < std::min(given.size(), needed.size()); ++slot) {
    if (!given[slot] || !needed[slot]) continue;
    TensorSpec tensor = *given[slot];
    if (!HasKnownSize(tensor)) tensor.layout = needed[slot]->layout;  // no plan could move it
    Shards shards;
    for (DeviceProgram& device : program_.devices) {
      shards.push_back(device.inputs.emplace_back(device.NewValue(tensor.dtype)));
    }
    SPMD_ASSIGN_OR_RETURN(inputs[slot], Reshard(tensor, needed[slot]->layout, std::move(shards)));
    inputs_.push_back({"", std::move(tensor), side, slot});
  }
  return inputs;
}

absl::Status ShardedOp::AddOp(const std::vector<Shards>& inputs,
                              const std::vector<Shards>& output_grads) {
  std::vector<Shards> outputs(decision_->outputs.size());
  std::vector<Shards> input_grads(decision_->input_grads.size());
  for (int64_t position = 0; position < mesh_->size(); ++position) {
    OpArguments arguments;
    for (const Shards& shards : inputs) arguments.inputs.push_back(shards[position]);
    for (const Shards& shards : output_grads) arguments.output_grads.push_back(shards[position]);
    SPMD_ASSIGN_OR_RETURN(
        const OpResults results,
        LowerShard(*query_, *decision_, *mesh_, position, arguments, program_.devices[position]));
    for (size_t i = 0; i < outputs.size(); ++i) outputs[i].push_back(results.outputs[i]);
    for (size_t i = 0; i < input_grads.size(); ++i)
      input_grads[i].push_back(results.input_grads[i]);
  }
  for (size_t slot = 0; slot < outputs.size(); ++slot) {
    const std::optional<TensorSpec>& tensor = decision_->outputs[slot];
    if (!tensor) continue;
    AddOutput({Indexed("outputs", slot), *tensor, &Reference::outputs, slot}, outputs[slot]);
    SPMD_RETURN_IF_ERROR(AddWantedOutput(slot, outputs[slot]));
  }
  for (size_t slot = 0; slot < input_grads.size(); ++slot) {
    if (const std::optional<TensorSpec>& tensor = decision_->input_grads[slot]) {
      AddOutput({Indexed("input_grads", slot), *tensor, &Reference::input_grads, slot},
                input_grads[slot]);
    }
  }
  return absl::OkStatus();
}

absl::Status ShardedOp::AddWantedOutput(size_t slot, const Shards& shards) {
  const TensorSpec& produced = *decision_->outputs[slot];
  if (query_->direction != Direction::kBackward || slot >= query_->outputs.size() ||
      !query_->outputs[slot] || !HasKnownSize(produced)) {
    return absl::OkStatus();
  }
  const std::string name = Indexed("outputs", slot);
  TensorSpec wanted{produced.shape, produced.dtype, query_->outputs[slot]->layout};
  SPMD_RETURN_IF_ERROR(Within(name, Normalize(*mesh_, wanted)));
  if (wanted == produced) return absl::OkStatus();
  SPMD_ASSIGN_OR_RETURN(const Shards moved, Reshard(produced, wanted.layout, shards));
  AddOutput({name + " as wanted", std::move(wanted), &Reference::outputs, slot}, moved);
  return absl::OkStatus();
}

void ShardedOp::AddOutput(Port port, const Shards& shards) {
  for (size_t i = 0; i < shards.size(); ++i) program_.devices[i].outputs.push_back(shards[i]);
  outputs_.push_back(std::move(port));
}

absl::StatusOr<ShardedOp::Shards> ShardedOp::Reshard(const TensorSpec& from, const Layout& to,
                                                     Shards shards) {
  if (from.layout.is_partial()) tolerance_.hidden_terms = 1;
  if (from.layout == to) return shards;
  SPMD_ASSIGN_OR_RETURN(const Plan plan, PlanReshard(*mesh_, from, to));
  return LowerReshard(*mesh_, from, plan, std::move(shards), program_);
}

absl::Status ShardedOp::Check(const Reference& reference, Backend& backend, Random& random,
                              double scale, Verdict& verdict) const {
  ProgramInputs inputs(mesh_->size());
  for (const Port& port : inputs_) {
    const Buffer& whole = *(reference.*port.side)[port.slot];
    std::vector<Buffer> shards =
        Distribute(whole, AsRun(port.tensor, whole), *mesh_, random, scale);
    for (size_t i = 0; i < shards.size(); ++i) inputs[i].push_back(std::move(shards[i]));
  }
  SPMD_ASSIGN_OR_RETURN(RunResult run, backend.Run(program_, inputs));
  verdict.Note(run);
  Tolerance tolerance = tolerance_;
  if (scale > 1) tolerance.Admit(DType::kFloat32);  // large values cancel more digits
  for (size_t i = 0; i < outputs_.size(); ++i) {
    const Port& port = outputs_[i];
    const Buffer& whole = *(reference.*port.side)[port.slot];
    std::vector<Buffer> shards;
    shards.reserve(run.devices.size());
    for (DeviceResult& device : run.devices) shards.push_back(std::move(device.outputs[i]));
    Compare(port.name, whole, AsRun(port.tensor, whole), *mesh_, shards, tolerance, verdict);
  }
  Traffic(program_, run)
      .Check({InstructionLabel(*query_->op, query_->direction), decision_->bytes, true}, verdict);
  return absl::OkStatus();
}

}  // namespace spmd

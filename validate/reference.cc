#include "spmd/validate/reference.h"

#include <algorithm>
#include <utility>

#include "spmd/error.h"
#include "spmd/rules/lower.h"
#include "spmd/validate/shards.h"
#include "spmd/validate/verdict.h"

namespace spmd {
namespace {

struct ReferenceProgram {
  Program program;
  OpArguments arguments;  // as the op takes them
  OpResults results;
};

// Its inputs are raw inputs and then output gradients. It has no output yet.
absl::StatusOr<ReferenceProgram> LowerInputs(const Query& query, int64_t seed) {
  ReferenceProgram lowered;
  DeviceProgram& device = lowered.program.devices.emplace_back();
  const std::vector<ValueId> raw = AddInputs(query.inputs, device);
  lowered.arguments.output_grads = AddInputs(query.output_grads, device);
  SPMD_ASSIGN_OR_RETURN(lowered.arguments.inputs, LowerSamples(query, raw, seed, device));
  return lowered;
}

absl::StatusOr<ReferenceProgram> Lower(const Query& query, int64_t seed) {
  SPMD_ASSIGN_OR_RETURN(ReferenceProgram lowered, LowerInputs(query, seed));
  SPMD_ASSIGN_OR_RETURN(lowered.results,
                        LowerWhole(query, lowered.arguments, lowered.program.devices[0]));
  return lowered;
}

int64_t DrawSeed(Random& random) { return random.Below(int64_t{1} << 24); }

ProgramInputs DrawRawInputs(const Query& query, Random& random, double scale) {
  ProgramInputs raw(1);
  for (const std::optional<TensorSpec>& input : query.inputs) {
    if (input) raw[0].push_back(Draw(input->dtype, Elements(input->shape), random, scale));
  }
  return raw;
}

absl::StatusOr<Reference> Run(absl::StatusOr<ReferenceProgram> program, const ProgramInputs& inputs,
                              Backend& backend) {
  SPMD_ASSIGN_OR_RETURN(ReferenceProgram lowered, std::move(program));
  Reference reference;
  const std::pair<const std::vector<ValueId>&, Values&> sides[] = {
      {lowered.arguments.inputs, reference.inputs},
      {lowered.arguments.output_grads, reference.output_grads},
      {lowered.results.outputs, reference.outputs},
      {lowered.results.input_grads, reference.input_grads}};
  for (const auto& [ids, values] : sides) {
    std::ranges::remove_copy(ids, std::back_inserter(lowered.program.devices[0].outputs), kNoValue);
  }
  SPMD_ASSIGN_OR_RETURN(RunResult run, backend.Run(lowered.program, inputs));
  auto next = run.devices[0].outputs.begin();
  for (const auto& [ids, values] : sides) {
    for (ValueId id : ids) {
      values.push_back(id == kNoValue ? std::nullopt : std::optional(std::move(*next++)));
    }
  }
  return reference;
}

double Iterations(const Compute& compute, const std::vector<int>& loops) {
  double iterations = 1;
  for (int loop : loops) iterations *= std::max<int64_t>(compute.loops[loop].size, 1);
  return iterations;
}

// A gather or scatter visits one place along its indexed loops, not all of them.
double Work(const Compute& compute) {
  double work = 1;
  for (const Extent& loop : compute.loops) work *= std::max<int64_t>(loop.size, 1);
  if (compute.primitive == Primitive::kGather || compute.primitive == Primitive::kScatter) {
    work /= Iterations(compute, compute.along);
  }
  return std::max(work, Iterations(compute, compute.result.loops));
}

}  // namespace

std::vector<ValueId> AddInputs(const Operands& tensors, DeviceProgram& device) {
  std::vector<ValueId> values;
  for (const std::optional<TensorSpec>& tensor : tensors) {
    values.push_back(tensor ? device.inputs.emplace_back(device.NewValue(tensor->dtype))
                            : kNoValue);
  }
  return values;
}

absl::StatusOr<Reference> RunReference(const Query& query, Backend& backend, Random& random,
                                       double scale) {
  const int64_t seed = DrawSeed(random);
  const ProgramInputs raw = DrawRawInputs(query, random, scale);
  ProgramInputs inputs = raw;
  for (size_t i = 0; i < query.output_grads.size(); ++i) {
    const std::optional<TensorSpec>& grad = query.output_grads[i];
    if (!grad) continue;
    int64_t count = Elements(grad->shape);
    if (count == kUnknown) {  // only the forward pass can tell
      const Query forward{query.op, Direction::kForward, query.attrs, query.inputs};
      SPMD_ASSIGN_OR_RETURN(const Reference sized, Run(Lower(forward, seed), raw, backend));
      count = sized.outputs[i]->size();
    }
    inputs[0].push_back(Draw(grad->dtype, count, random));
  }
  return Run(Lower(query, seed), inputs, backend);
}

absl::StatusOr<Reference> DrawReference(const Query& query, int64_t seed) {
  double held = 0;
  for (size_t i = 0; i < query.inputs.size(); ++i) {
    const int64_t elements = query.inputs[i] ? Elements(query.inputs[i]->shape) : 0;
    if (elements == kUnknown) return Invalid(Indexed("inputs", i), "needs known sizes to be run");
    held += static_cast<double>(elements);
  }
  SPMD_ASSIGN_OR_RETURN(const RunSize size, ReferenceSize(query));
  SPMD_RETURN_IF_ERROR(CheckRunSize(size.work, size.elements + held));
  SPMD_ASSIGN_OR_RETURN(const std::unique_ptr<Backend> cpu, MakeBackend());
  Random random(seed);
  return RunReference(query, *cpu, random);
}

absl::StatusOr<Values> DrawInputs(const Query& query, Backend& backend, Random& random) {
  const int64_t seed = DrawSeed(random);
  SPMD_ASSIGN_OR_RETURN(Reference drawn,
                        Run(LowerInputs(query, seed), DrawRawInputs(query, random, 1), backend));
  return std::move(drawn.inputs);
}

absl::StatusOr<RunSize> ReferenceSize(const Query& query) {
  SPMD_ASSIGN_OR_RETURN(const ReferenceProgram lowered, Lower(query, 0));
  RunSize size;
  for (const Instruction& instruction : lowered.program.devices[0].body) {
    if (const auto* compute = std::get_if<Compute>(&instruction.action)) {
      size.work += Work(*compute);
      size.elements += Iterations(*compute, compute->result.loops);
    }
  }
  return size;
}

double HeldElements(const Decision& decision) {
  double total = 0;
  for (const Operands* side : {&decision.inputs, &decision.outputs}) {
    for (const std::optional<TensorSpec>& tensor : *side) {
      if (!tensor) continue;
      double elements = 1;
      for (int64_t size : tensor->shape) elements *= std::max<int64_t>(size, 1);
      total += elements;
    }
  }
  return total;
}

}  // namespace spmd

#include "spmd/validate/kernel.h"

#include <algorithm>
#include <memory>
#include <string>
#include <utility>

#include "spmd/error.h"
#include "spmd/region.h"
#include "spmd/rules/lower.h"
#include "spmd/text.h"
#include "spmd/validate/compare.h"
#include "spmd/validate/minimize.h"
#include "spmd/validate/shards.h"

namespace spmd {
namespace {

// The answer to `request`, if the plain kernel can run it.
std::optional<Decision> PlainAnswer(const Case& request) {
  const auto unknown = [](const auto& tensor) { return tensor && Elements(tensor->shape) < 0; };
  Decision decision;
  if (request.query.direction == Direction::kGrad || !Infer(request.query, decision).ok() ||
      decision.cooperative || std::ranges::any_of(decision.inputs, unknown) ||
      std::ranges::any_of(decision.outputs, unknown)) {
    return std::nullopt;
  }
  return decision;
}

Buffer Rounded(const Buffer& values, DType dtype) {
  Buffer rounded(dtype, values.size());
  for (int64_t i = 0; i < values.size(); ++i) {
    IsFloat(values.dtype()) ? rounded.Set(i, values.Get(i))
                            : rounded.SetInteger(i, values.GetInteger(i));
  }
  return rounded;
}

// One answer, run whole and on each device.
class KernelRun {
 public:
  KernelRun(const Kernel& kernel, const Case& request, Decision decision, int64_t seed)
      : kernel_(kernel),
        mesh_(request.mesh),
        decision_(std::move(decision)),
        call_{request.query.op, Direction::kForward, request.query.attrs, decision_.inputs},
        random_(seed) {}

  // Why the answer is wrong; empty if it is right. Fails if the kernel does on the whole tensors.
  absl::StatusOr<std::string> Fault(Backend& backend) {
    SPMD_ASSIGN_OR_RETURN(const Values inputs, DrawInputs(call_, backend, random_));
    SPMD_ASSIGN_OR_RETURN(const KernelOutputs outputs, kernel_(call_, inputs));
    if (std::ranges::none_of(outputs, &std::optional<KernelOutput>::has_value)) {
      return Invalid("meaning", "returned no output");
    }
    const absl::StatusOr<Values> whole = Fitted(outputs, std::nullopt);
    if (!whole.ok()) return std::string(whole.status().message());

    std::vector<std::vector<Buffer>> results(whole->size());  // by slot, then by position
    const std::vector<Values> shards = Shards(inputs);
    for (int64_t position = 0; position < mesh_.size(); ++position) {
      absl::StatusOr<Values> local = RunAt(position, shards[position]);
      if (!local.ok()) return absl::StrCat("on device ", position, ", ", local.status().message());
      for (size_t slot = 0; slot < results.size(); ++slot) {
        if (!(*whole)[slot]) continue;
        results[slot].push_back((*local)[slot].value_or(Buffer((*whole)[slot]->dtype(), 0)));
      }
    }
    Verdict verdict;
    for (size_t slot = 0; slot < results.size(); ++slot) {
      if (!(*whole)[slot]) continue;
      Compare(Indexed("outputs", slot), *(*whole)[slot], *decision_.outputs[slot], mesh_,
              results[slot], Allowed(), verdict);
    }
    return verdict.failure;
  }

 private:
  // By position.
  std::vector<Values> Shards(const Values& inputs) {
    std::vector<Values> shards(mesh_.size(), Values(inputs.size()));
    for (size_t slot = 0; slot < inputs.size(); ++slot) {
      if (!inputs[slot]) continue;
      std::vector<Buffer> parts = Distribute(*inputs[slot], *call_.inputs[slot], mesh_, random_);
      for (size_t i = 0; i < parts.size(); ++i) shards[i][slot] = std::move(parts[i]);
    }
    return shards;
  }

  absl::StatusOr<Values> RunAt(int64_t position, const Values& inputs) const {
    SPMD_ASSIGN_OR_RETURN(const std::optional<Query> local,
                          LocalCall(call_, decision_, mesh_, position));
    if (!local) return Values(decision_.outputs.size());
    SPMD_ASSIGN_OR_RETURN(const KernelOutputs outputs, kernel_(*local, inputs));
    return Fitted(outputs, position);
  }

  // `outputs` in the op's dtypes. Fails unless they have its shapes: whole, or as at `position`.
  absl::StatusOr<Values> Fitted(const KernelOutputs& outputs,
                                std::optional<int64_t> position) const {
    Values values(decision_.outputs.size());
    for (size_t slot = 0; slot < std::min(values.size(), outputs.size()); ++slot) {
      const std::optional<TensorSpec>& tensor = decision_.outputs[slot];
      if (!tensor || !outputs[slot]) continue;
      const Shape shape =
          position ? LocalShape(tensor->shape, tensor->layout, mesh_, *position) : tensor->shape;
      if (outputs[slot]->shape != shape) {
        return Invalid("", "the kernel gives ", Indexed("outputs", slot), " the shape ",
                       ToText(outputs[slot]->shape), ", but the rule says ", ToText(shape));
      }
      values[slot] = Rounded(outputs[slot]->values, tensor->dtype);
    }
    return values;
  }

  // A kernel may compute in float32 whatever it is given.
  Tolerance Allowed() const {
    Tolerance tolerance{.hidden_terms = 1};
    tolerance.Admit(DType::kFloat32);
    for (const Operands* side : {&decision_.inputs, &decision_.outputs}) {
      for (const std::optional<TensorSpec>& tensor : *side) {
        if (tensor) tolerance.Admit(tensor->dtype);
      }
    }
    return tolerance;
  }

  const Kernel& kernel_;
  const Mesh& mesh_;
  const Decision decision_;
  const Query call_;
  Random random_;
};

// Whether `request` could be tried. If its answer is wrong, this sets `findings.wrong`.
absl::StatusOr<bool> Try(const Kernel& kernel, const Case& request, int64_t seed, Backend& backend,
                         Findings& findings) {
  const std::optional<Decision> answer = PlainAnswer(request);
  if (!answer) return false;
  SPMD_ASSIGN_OR_RETURN(std::string reason,
                        KernelRun(kernel, request, *answer, seed).Fault(backend));
  if (reason.empty()) return true;
  Case least = Minimized(request, [&](const Case& simpler) {
    const std::optional<Decision> decision = PlainAnswer(simpler);
    if (!decision) return false;
    std::string fault = KernelRun(kernel, simpler, *decision, seed).Fault(backend).value_or("");
    if (fault.empty()) return false;
    reason = std::move(fault);
    return true;
  });
  findings.wrong = {std::move(least), seed, std::move(reason)};
  return true;
}

}  // namespace

absl::StatusOr<Findings> CheckKernel(const Op& op, const Kernel& kernel,
                                     const CheckOptions& options) {
  SPMD_ASSIGN_OR_RETURN(const std::unique_ptr<Backend> cpu, MakeBackend());
  SPMD_ASSIGN_OR_RETURN(const std::vector<Case> examples, StrategyCases(op));
  Findings findings;
  for (const Case& request : examples) {
    SPMD_RETURN_IF_ERROR(options.poll());
    SPMD_ASSIGN_OR_RETURN(const bool tried,
                          Try(kernel, request, findings.strategies, *cpu, findings));
    findings.strategies += tried ? 1 : 0;
    if (findings.wrong) return findings;
  }
  for (int64_t index = 0; index < options.cases && !findings.wrong; ++index) {
    SPMD_RETURN_IF_ERROR(options.poll());
    SPMD_ASSIGN_OR_RETURN(const Case request, RandomCase(op, options.seed, index));
    const absl::StatusOr<bool> tried = Try(kernel, request, index, *cpu, findings);
    findings.cases += tried.value_or(true) ? 1 : 0;
    findings.inconclusive += tried.ok() ? 0 : 1;
  }
  return findings;
}

}  // namespace spmd

#include "spmd/validate/op.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "spmd/error.h"
#include "spmd/validate/sharded_op.h"
#include "spmd/validate/trial.h"

namespace spmd {
namespace {

// Where the op has a size that only a run can tell, `given` may name one; the run's counts.
void ForgetRunTimeSizes(const Operands& inferred, Operands& given) {
  for (size_t i = 0; i < std::min(inferred.size(), given.size()); ++i) {
    if (!inferred[i] || !given[i]) continue;
    for (int dim = 0; dim < std::min(inferred[i]->rank(), given[i]->rank()); ++dim) {
      if (inferred[i]->shape[dim] != kUnknown) continue;
      given[i]->shape[dim] = kUnknown;
      given[i]->layout.SetCuts(dim, {});
    }
  }
}

absl::Status ForgetRunTimeSizes(Trial& trial) {
  Query& query = trial.query;
  if (query.direction == Direction::kForward) return absl::OkStatus();
  Decision forward;
  SPMD_RETURN_IF_ERROR(Infer({query.op, Direction::kForward, query.attrs, query.inputs}, forward));
  const Query before = query;
  ForgetRunTimeSizes(forward.outputs, query.outputs);
  ForgetRunTimeSizes(forward.outputs, query.output_grads);
  const bool same = query.outputs == before.outputs && query.output_grads == before.output_grads;
  return same ? absl::OkStatus() : Infer(query, trial.answer);
}

absl::StatusOr<Trial> Prepare(Trial trial, const Mesh& mesh, const ValidateOptions& options) {
  const Op& op = *trial.query.op;
  if (!op.has_meaning()) {
    return Invalid("op", op.name(), " stands for an op that is not known, so it cannot be run");
  }
  SPMD_RETURN_IF_ERROR(CheckDevices(mesh.size()));
  const auto devices = static_cast<double>(mesh.size());
  SPMD_ASSIGN_OR_RETURN(trial, WithKnownSizes(std::move(trial)));
  SPMD_RETURN_IF_ERROR(ForgetRunTimeSizes(trial));
  RunSize size;
  SPMD_ASSIGN_OR_RETURN(trial, Shrunk(std::move(trial), options.work / devices, size));
  SPMD_RETURN_IF_ERROR(CheckRunSize(size.work * devices, size.elements * devices));
  return trial;
}

void NoteResizes(absl::string_view side, const Operands& from, const Operands& to,
                 Verdict& verdict) {
  for (size_t i = 0; i < std::min(from.size(), to.size()); ++i) {
    if (from[i] && to[i] && from[i]->shape != to[i]->shape) {
      verdict.resized.push_back({Indexed(side, i), from[i]->shape, to[i]->shape});
    }
  }
}

bool IsAllNaN(const std::optional<Buffer>& values) {
  if (!values || values->size() == 0) return false;
  for (int64_t i = 0; i < values->size(); ++i) {
    if (!std::isnan(values->Get(i))) return false;
  }
  return true;
}

// The results of which the comparison shows nothing. With an empty input NaN is the right answer.
std::vector<std::string> AllNaNResults(const Reference& reference) {
  std::vector<std::string> names;
  for (const std::optional<Buffer>& input : reference.inputs) {
    if (input && input->size() == 0) return names;
  }
  for (size_t i = 0; i < reference.outputs.size(); ++i) {
    if (IsAllNaN(reference.outputs[i])) names.push_back(Indexed("outputs", i));
  }
  for (size_t i = 0; i < reference.input_grads.size(); ++i) {
    if (IsAllNaN(reference.input_grads[i])) names.push_back(Indexed("input_grads", i));
  }
  return names;
}

// Draws go on past their number, for a while, as long as some result has only been NaN.
absl::Status RunDraws(const Trial& trial, const Mesh& mesh, Backend& backend,
                      const ValidateOptions& options, Verdict& verdict) {
  constexpr int kExtraDraws = 16;
  SPMD_ASSIGN_OR_RETURN(const ShardedOp op, ShardedOp::Lower(trial.query, trial.decision(), mesh));
  SPMD_ASSIGN_OR_RETURN(const std::unique_ptr<Backend> cpu, MakeBackend());
  Random random(options.seed);
  std::vector<std::string> unseen;
  do {
    const absl::StatusOr<Reference> reference =
        RunReference(trial.query, *cpu, random, options.scale);
    if (!reference.ok()) {
      return Invalid("", "the op fails on one device: ", reference.status().message());
    }
    const std::vector<std::string> all_nan = AllNaNResults(*reference);
    if (++verdict.draws == 1) unseen = all_nan;
    std::erase_if(unseen, [&](const auto& name) { return !std::ranges::contains(all_nan, name); });
    SPMD_RETURN_IF_ERROR(op.Check(*reference, backend, random, options.scale, verdict));
  } while (verdict.ok() && verdict.draws < options.draws + (unseen.empty() ? 0 : kExtraDraws));
  if (verdict.ok() && !unseen.empty()) {
    verdict.inconclusive = true;
    verdict.Fail(absl::StrCat(unseen[0], " is NaN throughout on one device, in all ", verdict.draws,
                              " draws, so the comparison shows nothing; check the attributes"));
  }
  return absl::OkStatus();
}

// A small error can hide within a narrow dtype's tolerance, and a bend in the op outside the range
// of the values. So there are further draws in float64, which also has room for larger values.
absl::Status RunWidened(const Trial& trial, const Mesh& mesh, Backend& backend, int64_t seed,
                        Verdict& verdict) {
  const std::optional<Trial> widened = Widened(trial);
  for (const double scale : {1, 16}) {
    if (!widened || !verdict.ok()) break;
    Verdict exact;
    SPMD_RETURN_IF_ERROR(
        RunDraws(*widened, mesh, backend, {.seed = seed, .draws = 1, .scale = scale}, exact));
    if (exact.ok() || exact.inconclusive) continue;
    verdict.Fail("in float64, " + exact.failure);
    verdict.mismatch = std::move(exact.mismatch);
    verdict.max_error = exact.max_error;
  }
  return absl::OkStatus();
}

absl::StatusOr<Verdict> Validate(const Trial& asked, const Mesh& mesh, Backend& backend,
                                 const ValidateOptions& options) {
  SPMD_ASSIGN_OR_RETURN(const Trial trial, Prepare(asked, mesh, options));
  Verdict verdict{.backend = backend.name(), .devices = mesh.size()};
  NoteResizes("inputs", asked.answer.inputs, trial.answer.inputs, verdict);
  NoteResizes("outputs", asked.answer.outputs, trial.answer.outputs, verdict);
  absl::Status status = RunDraws(trial, mesh, backend, options, verdict);
  if (status.ok() && verdict.ok() && options.draws > 1) {
    status = RunWidened(trial, mesh, backend, options.seed, verdict);
  }
  if (absl::IsFailedPrecondition(status) || absl::IsOutOfRange(status)) {
    verdict.max_error = std::numeric_limits<double>::infinity();
    verdict.Fail(std::string(status.message()));
  } else if (!status.ok()) {
    return status;
  }
  return verdict;
}

// `query` without the tensors that its direction does not read.
Query Cleaned(Query query) {
  if (query.direction != Direction::kBackward) query.outputs.clear();
  if (query.direction != Direction::kGrad) query.output_grads.clear();
  return query;
}

}  // namespace

absl::StatusOr<Verdict> ValidateOp(const Query& query, const Mesh& mesh, Backend& backend,
                                   const ValidateOptions& options) {
  Trial trial{Cleaned(query)};
  SPMD_RETURN_IF_ERROR(Infer(query, trial.answer));
  Operands& wanted = trial.query.outputs;
  for (size_t i = 0; i < std::min(wanted.size(), trial.answer.outputs.size()); ++i) {
    if (!trial.answer.outputs[i]) wanted[i].reset();
  }
  return Validate(trial, mesh, backend, options);
}

absl::StatusOr<Verdict> ValidateClaim(const Query& query, const Decision& claim, const Mesh& mesh,
                                      Backend& backend, const ValidateOptions& options) {
  SPMD_ASSIGN_OR_RETURN(const Trial trial, Claimed(query, claim));
  return Validate(trial, mesh, backend, options);
}

}  // namespace spmd

#include "spmd/executor/interpreter.h"

#include <algorithm>
#include <type_traits>
#include <utility>
#include <variant>

#include "spmd/error.h"
#include "spmd/executor/compute.h"
#include "spmd/executor/instructions.h"
#include "spmd/executor/packing.h"

namespace spmd::executor {
namespace {

// An endless loop with a large body would take hours to reach kMaxLoopTrips. So the elements that a
// device computes from the second trip on have a limit too, in which a long sum counts for more.
constexpr double kMaxLoopWork = 1e9;
constexpr double kTermsPerElement = 32;

// Where a marker that has no predicate leads.
size_t StepAfter(const Control& control, const Block& block, size_t step) {
  if (control.kind == Control::kRepeat) return block.begin + 1;
  return (control.kind == Control::kElse ? block.end : step) + 1;
}

}  // namespace

Interpreter::Interpreter(const DeviceProgram& program, int device, int devices, Kernels& kernels,
                         Transport& transport)
    : program_(program),
      device_(device),
      devices_(devices),
      kernels_(kernels),
      transport_(transport),
      blocks_(*FindBlocks(program, device)),
      values_(program.dtypes.size()),
      first_freed_(program.body.size() + 1, kNoValue),
      next_freed_(program.dtypes.size()) {
  const std::vector<int32_t> last_uses = FindLastUses(program, blocks_);
  for (ValueId value = 0; value < last_uses.size(); ++value) {
    if (last_uses[value] == kNoStep) continue;
    next_freed_[value] = std::exchange(first_freed_[last_uses[value]], value);
  }
}

absl::Status Interpreter::Load(absl::Span<const Buffer> inputs) {
  for (size_t i = 0; i < inputs.size(); ++i) {
    SPMD_ASSIGN_OR_RETURN(values_[program_.inputs[i]], Storage::Uploaded(kernels_, inputs[i]));
  }
  return absl::OkStatus();
}

absl::Status Interpreter::Advance() {
  const size_t step = step_;
  next_step_ = step + 1;
  const absl::Status status =
      std::visit([&](const auto& action) { return Run(action); }, program_.body[step].action);
  if (!status.ok()) return AtStep(status, program_, device_, step);
  if (!communicating()) GoTo(next_step_);
  return absl::OkStatus();
}

void Interpreter::GoTo(size_t step) {
  for (; step_ < step; ++step_) {
    for (ValueId value = first_freed_[step_]; value != kNoValue; value = next_freed_[value]) {
      values_[value] = Storage();
    }
  }
  step_ = step;
}

absl::Status Interpreter::AdvanceBlank() {
  const auto& action = program_.body[step_].action;
  if (const auto* control = std::get_if<Control>(&action)) {
    if (!HasPredicate(*control)) {
      step_ = StepAfter(*control, blocks_[step_], step_);
      return absl::OkStatus();
    }
    if (!communicating()) return StartBallot(Ballot::kFailed);
    const absl::Status status = Advance();
    return absl::IsAborted(status) ? absl::OkStatus() : status;
  }
  const auto* collective = std::get_if<Collective>(&action);
  if (collective == nullptr) {
    ++step_;
    return absl::OkStatus();
  }
  if (!communicating()) {
    SPMD_ASSIGN_OR_RETURN(collective, Counted(*collective));
    const Array& operand = collective->operand;
    SPMD_ASSIGN_OR_RETURN(values_[operand.value],
                          Storage::Filled(kernels_, program_.dtypes[operand.value],
                                          Elements(operand.shape), Reduce::kSum));
  }
  return Advance();
}

absl::StatusOr<DeviceResult> Interpreter::TakeResult() {
  for (ValueId value : program_.outputs) {
    SPMD_ASSIGN_OR_RETURN(result_.outputs.emplace_back(),
                          Download(kernels_, values_[value].view()));
  }
  values_.clear();
  return std::move(result_);
}

absl::Status Interpreter::Run(const Compute& compute) {
  const ValueId result = compute.result.value;
  SPMD_ASSIGN_OR_RETURN(values_[result],
                        RunCompute(kernels_, compute, values_, program_.dtypes[result]));
  if (trips_ > 0) {
    double terms = 1;
    for (const Extent& extent : compute.loops) terms *= static_cast<double>(extent.size);
    loop_work_ +=
        std::max(static_cast<double>(values_[result].view().size), terms / kTermsPerElement);
  }
  return absl::OkStatus();
}

absl::Status Interpreter::Run(const Constant& constant) {
  const auto round = [&](const auto& elements) {
    Buffer buffer(program_.dtypes[constant.result], elements.size());
    for (size_t i = 0; i < elements.size(); ++i) {
      if constexpr (std::is_same_v<decltype(elements[i]), const double&>) {
        buffer.Set(i, elements[i]);
      } else {
        buffer.SetInteger(i, elements[i]);
      }
    }
    return buffer;
  };
  SPMD_ASSIGN_OR_RETURN(values_[constant.result],
                        Storage::Uploaded(kernels_, std::visit(round, constant.elements)));
  return absl::OkStatus();
}

absl::Status Interpreter::Run(const Copy& copy) {
  SPMD_ASSIGN_OR_RETURN(const View operand, Read(copy.operand));
  const int64_t size = Elements(copy.result.shape);
  SPMD_ASSIGN_OR_RETURN(Storage result,
                        Volume(copy.to) == size
                            ? Storage::Poisoned(kernels_, operand.dtype, size)
                            : Storage::Filled(kernels_, operand.dtype, size, copy.fill));
  SPMD_RETURN_IF_ERROR(CopySelection(kernels_, {operand, copy.operand.shape, copy.from},
                                     {result.view(), copy.result.shape, copy.to}));
  values_[copy.result.value] = std::move(result);
  return absl::OkStatus();
}

absl::Status Interpreter::Run(const Collective& collective) {
  if (!communicating()) {
    SPMD_ASSIGN_OR_RETURN(const Collective* const counted, Counted(collective));
    SPMD_ASSIGN_OR_RETURN(const View operand, Read(counted->operand));
    SPMD_RETURN_IF_ERROR(communication_.emplace(kernels_, *counted, device_).PackOperand(operand));
    return transport_.Start(communication_->transfer());
  }
  SPMD_ASSIGN_OR_RETURN(const std::optional<double> seconds, transport_.Wait());
  result_.collectives.push_back(
      {program_.body[step_].label, collective.kind, communication_->PayloadBytes(), seconds});
  SPMD_ASSIGN_OR_RETURN(values_[collective.result.value], communication_->UnpackResult());
  communication_.reset();
  return absl::OkStatus();
}

absl::Status Interpreter::Run(const Concatenation& joined) {
  SPMD_ASSIGN_OR_RETURN(values_[joined.result],
                        Concatenate(joined.operands, program_.dtypes[joined.result]));
  return absl::OkStatus();
}

absl::StatusOr<Storage> Interpreter::Concatenate(absl::Span<const ValueId> operands,
                                                 DType dtype) const {
  int64_t size = 0;
  for (ValueId operand : operands) size += values_[operand].view().size;
  SPMD_ASSIGN_OR_RETURN(Storage result, Storage::Poisoned(kernels_, dtype, size));
  std::byte* end = result.view().data;
  for (ValueId operand : operands) {
    SPMD_RETURN_IF_ERROR(PackWhole(kernels_, values_[operand].view(), end));
    end += values_[operand].view().bytes();
  }
  return result;
}

absl::Status Interpreter::Run(const Control& control) {
  const Block& block = blocks_[step_];
  if (ballot_) return FinishBallot((control.kind == Control::kIf ? block.middle : block.end) + 1);
  if (HasPredicate(control)) {
    SPMD_ASSIGN_OR_RETURN(const Ballot::Vote vote, ReadPredicate(control.operands[0]));
    return StartBallot(vote);
  }
  if (control.kind == Control::kRepeat && ++trips_ > kMaxLoopTrips) {
    return Invalid("", "the loops have repeated more than ", kMaxLoopTrips,
                   " times, which is the limit; see that each of them ends");
  }
  if (control.kind == Control::kRepeat && loop_work_ > kMaxLoopWork) {
    return Invalid("", "after ", trips_, " trips, the loops have computed more than the limit of ",
                   kMaxLoopWork, " elements; see that each of them ends");
  }
  next_step_ = StepAfter(control, block, step_);
  return HandOn(control.operands, ResultsOf(program_, block));
}

absl::StatusOr<Ballot::Vote> Interpreter::ReadPredicate(ValueId value) const {
  SPMD_ASSIGN_OR_RETURN(const View view, Read({value, {1}}));
  SPMD_ASSIGN_OR_RETURN(const Buffer predicate, Download(kernels_, view));
  if (predicate.GetInteger(0) <= 1) return static_cast<Ballot::Vote>(predicate.GetInteger(0));
  return absl::FailedPreconditionError("nothing has written the predicate's element");
}

absl::Status Interpreter::StartBallot(Ballot::Vote vote) {
  SPMD_RETURN_IF_ERROR(ballot_.emplace(kernels_).Cast(vote, devices_));
  return transport_.Start(ballot_->transfer());
}

absl::Status Interpreter::FinishBallot(size_t otherwise) {
  SPMD_RETURN_IF_ERROR(transport_.Wait().status());
  const absl::StatusOr<bool> holds = ballot_->Count();
  ballot_.reset();
  if (!holds.ok()) {
    step_ = program_.body.size();
  } else if (!*holds) {
    next_step_ = otherwise;
  }
  return holds.status();
}

absl::Status Interpreter::HandOn(const std::vector<ValueId>& operands,
                                 const std::vector<ValueId>& results) {
  // A result may also be a later operand, so all are copied before any is replaced.
  std::vector<Storage> copies;
  for (const ValueId& operand : operands) {
    SPMD_ASSIGN_OR_RETURN(copies.emplace_back(),
                          Concatenate({&operand, 1}, program_.dtypes[operand]));
  }
  for (size_t i = 0; i < results.size(); ++i) values_[results[i]] = std::move(copies[i]);
  return absl::OkStatus();
}

absl::StatusOr<const Collective*> Interpreter::Counted(const Collective& collective) {
  if (!HasRunTimeCounts(collective)) return &collective;
  SPMD_ASSIGN_OR_RETURN(const Buffer sent,
                        Download(kernels_, values_[collective.send_counts].view()));
  SPMD_ASSIGN_OR_RETURN(const Buffer received,
                        Download(kernels_, values_[collective.receive_counts].view()));
  SPMD_ASSIGN_OR_RETURN(counted_, WithCounts(collective, device_, sent, received));
  return &counted_;
}

absl::StatusOr<View> Interpreter::Read(const Array& array) const {
  const View view = values_[array.value].view();
  if (view.size == Elements(array.shape)) return view;
  return Invalid("", "the operand has ", view.size, " elements, but its shape has ",
                 Elements(array.shape));
}

}  // namespace spmd::executor

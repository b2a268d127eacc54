#include "spmd/executor/flow.h"

#include <algorithm>
#include <array>
#include <variant>

#include "spmd/error.h"
#include "spmd/executor/instructions.h"

namespace spmd::executor {
namespace {

const Control* ControlAt(const DeviceProgram& program, size_t step) {
  return std::get_if<Control>(&program.body[step].action);
}

bool Opens(Control::Kind kind) { return kind == Control::kLoop || kind == Control::kIf; }
bool Closes(Control::Kind kind) { return kind == Control::kRepeat || kind == Control::kEndIf; }

absl::Status CheckMarker(const DeviceProgram& program, const Control& control, const Block& block) {
  const bool gives = control.kind == Control::kLoop || control.kind == Control::kEndIf;
  if (!gives && !control.results.empty()) return Invalid("", "this marker cannot have results");
  const auto dtype = [&](ValueId value) { return program.dtypes[value]; };
  if (HasPredicate(control)) {
    if (control.operands.size() == 1 && dtype(control.operands[0]) == DType::kBool) {
      return absl::OkStatus();
    }
    return Invalid("", "a predicate must be one value of dtype bool");
  }
  if (std::ranges::equal(control.operands, ResultsOf(program, block),
                         [&](ValueId a, ValueId b) { return dtype(a) == dtype(b); })) {
    return absl::OkStatus();
  }
  return Invalid("", "the operands differ in number or dtype from the values that they become");
}

// Follows which values are sure to have been written.
class Visibility {
 public:
  explicit Visibility(const DeviceProgram& program) : written_(program.dtypes.size()) {
    for (ValueId value : program.inputs) written_[value] = true;
  }

  bool written(ValueId value) const { return written_[value]; }

  absl::Status Pass(const Uses& uses, const Control* control) {
    for (ValueId value : uses.reads) {
      if (written_[value]) continue;
      return Invalid("", "value ", value, " is read before it is written");
    }
    if (control && (control->kind == Control::kElse || Closes(control->kind))) LeaveScope();
    for (ValueId value : uses.writes) {
      if (!written_[value] && !scopes_.empty()) scopes_.back().push_back(value);
      written_[value] = true;
    }
    if (control && (control->kind == Control::kElse || Opens(control->kind))) {
      scopes_.emplace_back();
    }
    return absl::OkStatus();
  }

 private:
  void LeaveScope() {
    for (ValueId value : scopes_.back()) written_[value] = false;
    scopes_.pop_back();
  }

  std::vector<char> written_;
  std::vector<std::vector<ValueId>> scopes_;  // what each open loop or branch was first to write
};

// Finds two accesses to a value, not both reads, that nothing orders.
class RaceDetector {
 public:
  explicit RaceDetector(const DeviceProgram& program)
      : program_(program), accesses_(program.dtypes.size()) {}

  absl::Status Pass(const Uses& uses, int32_t step) {
    const Instruction& instruction = program_.body[step];
    if (instruction.waits_for < kNoStep || instruction.waits_for >= step) {
      return Invalid("", "it waits for step ", instruction.waits_for, ", which is not earlier");
    }
    if (ControlAt(program_, step)) {
      awaited_ = {step, step};
      return absl::OkStatus();
    }
    const int own = static_cast<int>(instruction.stream);
    const int32_t awaited = awaited_[own] = std::max(awaited_[own], instruction.waits_for);
    for (ValueId value : uses.reads) {
      const Accesses& other = accesses_[value][1 - own];
      if (other.written > awaited) return Race("reads", value, other.written, "writes");
      accesses_[value][own].read = step;
    }
    for (ValueId value : uses.writes) {
      const Accesses& other = accesses_[value][1 - own];
      if (other.written > awaited) return Race("writes", value, other.written, "writes");
      if (other.read > awaited) return Race("writes", value, other.read, "reads");
      accesses_[value][own].written = step;
    }
    return absl::OkStatus();
  }

 private:
  // The last steps of one stream that read and that wrote a value.
  struct Accesses {
    int32_t read = kNoStep;
    int32_t written = kNoStep;
  };

  absl::Status Race(const char* verb, ValueId value, int32_t other, const char* other_verb) const {
    const bool computes = program_.body[other].stream == Stream::kCompute;
    return absl::FailedPreconditionError(absl::StrCat(
        "an event is missing: it ", verb, " value ", value, ", which ",
        DescribeStep(program_, other), " ", other_verb, " on the ",
        computes ? "compute" : "communication", " stream; make it wait for that step"));
  }

  const DeviceProgram& program_;
  std::vector<std::array<Accesses, 2>> accesses_;  // by value and stream
  // By stream, the step up to which it has waited for the other.
  std::array<int32_t, 2> awaited_ = {kNoStep, kNoStep};
};

}  // namespace

absl::StatusOr<std::vector<Block>> FindBlocks(const DeviceProgram& program, int device) {
  std::vector<Block> blocks(program.body.size());
  std::vector<Block> open;
  for (int32_t step = 0; step < program.body.size(); ++step) {
    const Control* control = ControlAt(program, step);
    if (control == nullptr) continue;
    if (Opens(control->kind)) {
      open.push_back({step});
      continue;
    }
    // The kinds of a block's markers are consecutive.
    const int32_t last = open.empty() ? kNoStep : std::max(open.back().begin, open.back().middle);
    if (last == kNoStep || ControlAt(program, last)->kind + 1 != control->kind) {
      return AtStep(Invalid("", "this marker does not continue the innermost loop or branch"),
                    program, device, step);
    }
    Block& block = open.back();
    (Closes(control->kind) ? block.end : block.middle) = step;
    if (block.end == kNoStep) continue;
    blocks[block.begin] = blocks[block.middle] = blocks[block.end] = block;
    open.pop_back();
  }
  if (open.empty()) return blocks;
  return AtStep(Invalid("", "this loop or branch never ends"), program, device, open.back().begin);
}

const std::vector<ValueId>& ResultsOf(const DeviceProgram& program, const Block& block) {
  const Control& first = *ControlAt(program, block.begin);
  return first.kind == Control::kLoop ? first.results : ControlAt(program, block.end)->results;
}

absl::Status CheckFlow(const DeviceProgram& program, int device) {
  SPMD_ASSIGN_OR_RETURN(const std::vector<Block> blocks, FindBlocks(program, device));
  Visibility visibility(program);
  RaceDetector races(program);
  for (int32_t step = 0; step < program.body.size(); ++step) {
    const Control* control = ControlAt(program, step);
    const Uses uses = UsesOf(program.body[step]);
    absl::Status status = visibility.Pass(uses, control);
    if (control) status.Update(CheckMarker(program, *control, blocks[step]));
    status.Update(races.Pass(uses, step));
    SPMD_RETURN_IF_ERROR(AtStep(status, program, device, step));
  }
  for (ValueId value : program.outputs) {
    if (visibility.written(value)) continue;
    return Invalid("", "device ", device, " never writes its output, value ", value);
  }
  return absl::OkStatus();
}

std::vector<int32_t> FindLastUses(const DeviceProgram& program, const std::vector<Block>& blocks) {
  const auto size = static_cast<int32_t>(program.body.size());
  std::vector<int32_t> first_use(program.dtypes.size(), size);
  std::vector<int32_t> last_use(program.dtypes.size(), kNoStep);
  for (ValueId value : program.inputs) first_use[value] = kNoStep;
  std::vector<Block> loops;  // those that are open, the outermost first
  for (int32_t step = 0; step < size; ++step) {
    const auto use = [&](ValueId value) {
      const int32_t first = first_use[value] = std::min(first_use[value], step);
      const auto outlived = std::ranges::partition_point(
          loops, [&](const Block& loop) { return loop.begin < first; });
      last_use[value] = std::max(last_use[value], outlived == loops.end() ? step : outlived->end);
    };
    const Control* control = ControlAt(program, step);
    const Uses uses = UsesOf(program.body[step]);
    std::ranges::for_each(uses.reads, use);
    if (control && control->kind == Control::kLoop) loops.push_back(blocks[step]);
    std::ranges::for_each(uses.writes, use);
    if (control && control->kind == Control::kRepeat) loops.pop_back();
  }
  for (ValueId value : program.outputs) last_use[value] = size;
  return last_use;
}

}  // namespace spmd::executor

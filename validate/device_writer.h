// One device's program as it grows, and where it holds each tensor or version.
#pragma once

#include <algorithm>
#include <array>
#include <string>
#include <utility>
#include <vector>

#include "absl/types/span.h"

#include "spmd/graph/plan.h"
#include "spmd/program.h"

namespace spmd {

class DeviceWriter {
 public:
  using Ids = absl::Span<const int32_t>;  // tensors or versions, by slot

  DeviceWriter(DeviceProgram& program, size_t ids) : program_(&program), values_(ids, kNoValue) {}

  DeviceProgram& program() { return *program_; }

  void AddInput(int32_t id, DType dtype) {
    values_[id] = program_->inputs.emplace_back(program_->NewValue(dtype));
  }
  void AddOutput(int32_t id) { program_->outputs.push_back(values_[id]); }

  std::vector<ValueId> Read(Ids ids) const {
    std::vector<ValueId> values;
    for (int32_t id : ids) values.push_back(id == kNone ? kNoValue : values_[id]);
    return values;
  }
  void Write(Ids ids, const std::vector<ValueId>& values) {
    for (size_t slot = 0; slot < ids.size(); ++slot) {
      if (ids[slot] != kNone) values_[ids[slot]] = values[slot];
    }
  }

  void AddControl(GraphNode::Kind kind, Ids inputs, Ids outputs, std::string label) {
    Control control = {static_cast<Control::Kind>(kind - GraphNode::kLoop), Read(inputs)};
    for (size_t slot = 0; slot < outputs.size(); ++slot) {
      control.results.push_back(program_->NewValue(program_->dtypes[control.operands[slot]]));
    }
    Write(outputs, control.results);
    program_->body.push_back({std::move(control), std::move(label)});
  }

  ValueId AddZeros(DType dtype, int64_t count) {
    const ValueId zeros = program_->NewValue(dtype);
    program_->body.push_back({Constant{zeros, std::vector<int64_t>(count)}, "zeros"});
    return zeros;
  }

  // Puts the instructions from `first` on, which are those of `action`, on its stream. An action
  // without any hands its wait on to the stream's next instruction.
  void EndAction(const Action& action, size_t first) {
    std::vector<Instruction>& body = program_->body;
    int32_t& wait = waits_[action.on_communication_stream ? 1 : 0];
    if (action.waits_for != kNone) wait = std::max(wait, ends_[action.waits_for]);
    if (first < body.size()) body[first].waits_for = std::exchange(wait, kNoStep);
    for (size_t step = first; step < body.size() && action.on_communication_stream; ++step) {
      body[step].stream = Stream::kCommunication;
    }
    ends_.push_back(static_cast<int32_t>(body.size()) - 1);
  }

 private:
  DeviceProgram* program_;
  std::vector<ValueId> values_;
  std::vector<int32_t> ends_;                          // by action, its last instruction
  std::array<int32_t, 2> waits_ = {kNoStep, kNoStep};  // by stream
};

}  // namespace spmd

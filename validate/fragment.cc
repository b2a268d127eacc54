#include "spmd/validate/fragment.h"

#include <algorithm>
#include <utility>

#include "spmd/executor/instructions.h"

namespace spmd {
namespace {

// Gives the values of a fragment their ids in a program.
class Renamer {
 public:
  Renamer(const DeviceProgram& fragment, absl::Span<const ValueId> arguments,
          DeviceProgram& program)
      : fragment_(fragment), program_(program), ids_(fragment.dtypes.size(), kNoValue) {
    for (size_t slot = 0; slot < fragment.inputs.size(); ++slot) {
      if (fragment.inputs[slot] != kNoValue) ids_[fragment.inputs[slot]] = arguments[slot];
    }
  }

  void operator()(ValueId& value) {
    if (value == kNoValue) return;
    if (ids_[value] == kNoValue) ids_[value] = program_.NewValue(fragment_.dtypes[value]);
    value = ids_[value];
  }
  void operator()(Compute& compute) {
    for (Extent& loop : compute.loops) (*this)(loop.held_in);
    for (Access& operand : compute.operands) (*this)(operand.value);
    (*this)(compute.result.value);
  }
  void operator()(Constant& constant) { (*this)(constant.result); }
  void operator()(Copy& copy) {
    (*this)(copy.operand.value);
    (*this)(copy.result.value);
  }
  void operator()(Collective& collective) {
    for (ValueId* value : {&collective.operand.value, &collective.result.value,
                           &collective.send_counts, &collective.receive_counts}) {
      (*this)(*value);
    }
  }
  void operator()(Concatenation& joined) {
    for (ValueId& operand : joined.operands) (*this)(operand);
    (*this)(joined.result);
  }
  void operator()(Control&) {}

 private:
  const DeviceProgram& fragment_;
  DeviceProgram& program_;
  std::vector<ValueId> ids_;
};

}  // namespace

void Prune(DeviceProgram& fragment) {
  std::vector<bool> needed(fragment.dtypes.size());
  for (ValueId output : fragment.outputs) {
    if (output != kNoValue) needed[output] = true;
  }
  std::vector<Instruction> kept;
  for (size_t step = fragment.body.size(); step-- > 0;) {
    Instruction& instruction = fragment.body[step];
    const executor::Uses uses = executor::UsesOf(instruction);
    if (!needed[uses.writes[0]] && !executor::Communicates(instruction)) continue;
    for (ValueId value : uses.reads) needed[value] = true;
    kept.push_back(std::move(instruction));
  }
  std::ranges::reverse(kept);
  fragment.body = std::move(kept);
}

std::vector<ValueId> Splice(const DeviceProgram& fragment, absl::Span<const ValueId> arguments,
                            DeviceProgram& program) {
  Renamer renamer(fragment, arguments, program);
  for (const Instruction& instruction : fragment.body) {
    std::visit(renamer, program.body.emplace_back(instruction).action);
  }
  std::vector<ValueId> results = fragment.outputs;
  for (ValueId& result : results) renamer(result);
  return results;
}

}  // namespace spmd

#include "spmd/executor/check.h"

#include <algorithm>
#include <variant>

#include "absl/strings/str_join.h"

#include "spmd/error.h"
#include "spmd/executor/flow.h"
#include "spmd/executor/instructions.h"

namespace spmd::executor {
namespace {

// Fails with `cause` unless `condition` holds.
#define SPMD_REQUIRE(condition, ...) \
  if (!(condition)) return Invalid("", __VA_ARGS__)

bool AreDistinct(const std::vector<int>& list) {
  for (auto item = list.begin(); item != list.end(); ++item) {
    if (std::find(list.begin(), item, *item) != item) return false;
  }
  return true;
}

bool AreBelow(const std::vector<int>& list, size_t limit) {
  return std::ranges::all_of(list, [&](int item) { return item >= 0 && item < limit; });
}

struct Form {
  int arity;
  bool folds;         // operands may have loops that the result lacks
  bool has_along;     // it uses Compute::along
  bool result_along;  // and the result has those loops
};

Form FormOf(const Compute& compute) {
  switch (compute.primitive) {
    case Primitive::kMap:
      return {Info(compute.function).arity, false, false, false};
    case Primitive::kIota:
      return {0, false, false, false};
    case Primitive::kReduce:
      return {1, true, false, false};
    case Primitive::kContract:
      return {2, true, false, false};
    case Primitive::kGather:
      return {2, false, true, false};
    case Primitive::kScatter:
      return {2, true, true, true};
    case Primitive::kScan:
    case Primitive::kArgsort:
      break;
  }
  return {1, false, true, true};
}

absl::Status CheckOperandLoops(const Compute& compute, const Form& form, size_t operand) {
  const std::vector<int>& loops = compute.operands[operand].loops;
  SPMD_REQUIRE(AreBelow(loops, compute.loops.size()), "operand ", operand, " has an unknown loop");
  const bool may_be_along = operand == 0 && compute.primitive != Primitive::kScatter;
  for (int loop : loops) {
    if (std::ranges::contains(compute.along, loop)) {
      SPMD_REQUIRE(may_be_along, "operand ", operand, " has loop ", loop, " of `along`");
    } else {
      const Extent& extent = compute.loops[loop];
      const bool trivial = extent.size == 1 && extent.held_in == kNoValue;
      SPMD_REQUIRE(form.folds || trivial || std::ranges::contains(compute.result.loops, loop),
                   "operand ", operand, " has loop ", loop,
                   ", which the result lacks and the primitive does not fold");
    }
  }
  return absl::OkStatus();
}

absl::Status Check(const Compute& compute, const DeviceProgram& program) {
  const Form form = FormOf(compute);
  SPMD_REQUIRE(compute.operands.size() == form.arity, "there are ", compute.operands.size(),
               " operands, but the primitive takes ", form.arity);
  SPMD_REQUIRE(compute.reduce != Reduce::kAvg, "a primitive cannot fold by avg; sum and divide");
  for (const Extent& extent : compute.loops) {
    SPMD_REQUIRE(
        extent.held_in == kNoValue ? extent.size >= 0 : !IsFloat(program.dtypes[extent.held_in]),
        "a loop's length is negative or not an integer");
  }
  for (const std::vector<int>* loops : {&compute.result.loops, &compute.along}) {
    SPMD_REQUIRE(AreBelow(*loops, compute.loops.size()) && AreDistinct(*loops),
                 "the result or `along` has an unknown or repeated loop");
  }
  for (int loop : compute.along) {
    SPMD_REQUIRE(form.has_along, "the primitive takes no `along`");
    SPMD_REQUIRE(std::ranges::contains(compute.result.loops, loop) == form.result_along,
                 "the result must ", form.result_along ? "have" : "lack", " loop ", loop,
                 " of `along`");
  }
  for (size_t i = 0; i < compute.operands.size(); ++i) {
    SPMD_RETURN_IF_ERROR(CheckOperandLoops(compute, form, i));
  }
  return absl::OkStatus();
}

absl::Status Check(const Constant&, const DeviceProgram&) { return absl::OkStatus(); }

absl::Status CheckArrays(const Array& operand, const Array& result, const DeviceProgram& program) {
  SPMD_REQUIRE(program.dtypes[operand.value] == program.dtypes[result.value],
               "the operand and the result differ in dtype");
  for (const Shape* shape : {&operand.shape, &result.shape}) {
    SPMD_REQUIRE(shape->size() < kMaxLoops &&
                     std::ranges::all_of(*shape, [](auto n) { return n >= 0; }) &&
                     Elements(*shape) <= kMaxElements,
                 "no array can have shape [", absl::StrJoin(*shape, ","), "]");
  }
  return absl::OkStatus();
}

absl::Status CheckRegion(const Region& region, const Shape& shape) {
  bool fits = region.size() == shape.size();
  for (size_t dim = 0; fits && dim < shape.size(); ++dim) {
    int64_t previous = 0;
    for (const Interval& interval : region[dim]) {
      fits &= previous <= interval.begin && interval.begin <= interval.end;
      previous = interval.end;
    }
    fits &= previous <= shape[dim];
  }
  SPMD_REQUIRE(fits, "a region does not ascend within shape [", absl::StrJoin(shape, ","), "]");
  return absl::OkStatus();
}

absl::Status Check(const Copy& copy, const DeviceProgram& program) {
  SPMD_RETURN_IF_ERROR(CheckArrays(copy.operand, copy.result, program));
  SPMD_RETURN_IF_ERROR(CheckRegion(copy.from, copy.operand.shape));
  SPMD_RETURN_IF_ERROR(CheckRegion(copy.to, copy.result.shape));
  SPMD_REQUIRE(Volume(copy.from) == Volume(copy.to), "it copies ", Volume(copy.from),
               " elements to a region of ", Volume(copy.to));
  return absl::OkStatus();
}

absl::Status CheckMessages(const std::vector<std::optional<Region>>& regions, size_t expected,
                           const Shape& shape) {
  SPMD_REQUIRE(regions.size() == expected, "it lists ", regions.size(),
               " sends or receives, but its kind and group call for ", expected);
  for (const std::optional<Region>& region : regions) {
    if (region) SPMD_RETURN_IF_ERROR(CheckRegion(*region, shape));
  }
  return absl::OkStatus();
}

absl::Status Check(const Collective& collective, const DeviceProgram& program) {
  SPMD_RETURN_IF_ERROR(CheckArrays(collective.operand, collective.result, program));
  const DType dtype = program.dtypes[collective.operand.value];
  if (Reduces(collective.kind)) {
    SPMD_REQUIRE(collective.reduce != Reduce::kAvg || IsFloat(dtype), "avg needs a float dtype");
    SPMD_REQUIRE(collective.reduce < Reduce::kAny || dtype == DType::kBool,
                 "any and all need bool");
  }
  SPMD_REQUIRE(
      collective.padded_count >= 0 && collective.padded_count <= kMaxElements / kMaxRunDevices,
      "messages cannot be padded to ", collective.padded_count, " elements");
  SPMD_REQUIRE(!HasRunTimeCounts(collective) || collective.kind == CollectiveKind::kExchange,
               "only an exchange can have counts that are read at run time");
  const size_t members = collective.group.size();
  SPMD_RETURN_IF_ERROR(CheckMessages(collective.sends, ListsSends(collective.kind) ? members : 0,
                                     collective.operand.shape));
  return CheckMessages(collective.receives, ListsReceives(collective.kind) ? members : 0,
                       collective.result.shape);
}

absl::Status Check(const Concatenation& joined, const DeviceProgram& program) {
  for (ValueId operand : joined.operands) {
    SPMD_REQUIRE(program.dtypes[operand] == program.dtypes[joined.result],
                 "an operand and the result differ in dtype");
  }
  return absl::OkStatus();
}

// CheckFlow checks markers, a block at a time.
absl::Status Check(const Control&, const DeviceProgram&) { return absl::OkStatus(); }

absl::Status CheckInstruction(const Instruction& instruction, const DeviceProgram& program) {
  const Uses uses = UsesOf(instruction);
  for (const absl::Span<const ValueId> values : {absl::MakeSpan(uses.reads), uses.writes}) {
    for (ValueId value : values) {
      SPMD_REQUIRE(value >= 0 && value < program.dtypes.size(), "there is no value ", value);
    }
  }
  return std::visit([&](const auto& action) { return Check(action, program); }, instruction.action);
}

absl::Status CheckGroup(const Instruction& instruction, int device, size_t devices) {
  const auto* collective = std::get_if<Collective>(&instruction.action);
  if (collective == nullptr) return absl::OkStatus();
  const std::vector<int>& group = collective->group;
  SPMD_REQUIRE(
      AreBelow(group, devices) && AreDistinct(group) && std::ranges::contains(group, device),
      "the group must list this device, and each other member once");
  return absl::OkStatus();
}

absl::Status CheckDevice(const DeviceProgram& program, int device, size_t devices,
                         const std::vector<Buffer>& inputs) {
  SPMD_REQUIRE(inputs.size() == program.inputs.size(), "device ", device, " takes ",
               program.inputs.size(), " inputs, but was given ", inputs.size());
  const size_t values = program.dtypes.size();
  SPMD_REQUIRE(AreBelow(program.inputs, values) && AreBelow(program.outputs, values), "device ",
               device, " has an input or output that is not one of its values");
  for (size_t i = 0; i < inputs.size(); ++i) {
    SPMD_REQUIRE(inputs[i].dtype() == program.dtypes[program.inputs[i]], "input ", i, " of device ",
                 device, " is not of the dtype that the program declares");
  }
  for (size_t step = 0; step < program.body.size(); ++step) {
    absl::Status status = CheckInstruction(program.body[step], program);
    if (status.ok()) status = CheckGroup(program.body[step], device, devices);
    SPMD_RETURN_IF_ERROR(AtStep(status, program, device, step));
  }
  return CheckFlow(program, device);
}

}  // namespace

absl::StatusOr<Schedule> CheckProgram(const Program& program, const ProgramInputs& inputs) {
  const size_t devices = program.devices.size();
  SPMD_REQUIRE(devices <= kMaxRunDevices, "a run has at most ", kMaxRunDevices, " devices, not ",
               devices);
  SPMD_REQUIRE(inputs.size() == devices, "there are inputs for ", inputs.size(),
               " devices, but the program has ", devices);
  for (int device = 0; device < devices; ++device) {
    SPMD_RETURN_IF_ERROR(CheckDevice(program.devices[device], device, devices, inputs[device]));
  }
  return ScheduleCollectives(program);
}

}  // namespace spmd::executor

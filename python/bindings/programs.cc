// One device's share of an op or a reshard, as plain data for a framework's interpreter. The fields
// are those of spmd/program.h.
#include "objects.h"

#include "spmd/reshard/lower.h"
#include "spmd/rules/lower.h"
#include "spmd/text.h"

namespace spmd::python {
namespace {

nb::object Data(const Region& region) {
  nb::list dims;
  for (const Intervals& intervals : region) {
    nb::list pairs;
    for (Interval interval : intervals) pairs.append(nb::make_tuple(interval.begin, interval.end));
    dims.append(pairs);
  }
  return dims;
}

nb::object Data(const std::vector<std::optional<Region>>& regions) {
  nb::list list;
  for (const std::optional<Region>& region : regions) {
    list.append(region ? Data(*region) : nb::none());
  }
  return list;
}

// A compute reads its operands, and then the lengths of the loops that have None for a size.
nb::object Data(const Compute& compute) {
  constexpr const char* kNames[] = {"map",    "iota",    "reduce", "contract",
                                    "gather", "scatter", "scan",   "argsort"};
  std::vector<ValueId> reads;
  std::vector<std::vector<int>> operands;
  for (const Access& operand : compute.operands) {
    reads.push_back(operand.value);
    operands.push_back(operand.loops);
  }
  std::vector<std::optional<int64_t>> sizes;
  for (const Extent& loop : compute.loops) {
    sizes.push_back(loop.held_in == kNoValue ? std::optional(loop.size) : std::nullopt);
    if (loop.held_in != kNoValue) reads.push_back(loop.held_in);
  }
  const FunctionInfo& function = Info(compute.function);
  return Record("kind"_a = "compute", "reads"_a = reads, "result"_a = compute.result.value,
                "primitive"_a = kNames[static_cast<int>(compute.primitive)], "sizes"_a = sizes,
                "operand_loops"_a = operands, "result_loops"_a = compute.result.loops,
                "along"_a = compute.along, "function"_a = function.name,
                "real"_a = function.result == FunctionInfo::kReal,
                "reduce"_a = std::string(Name(AsNumeric(compute.reduce))));
}

nb::object Data(const Constant& constant) {
  const auto list = [](const auto& elements) { return nb::cast(elements); };
  return Record("kind"_a = "constant", "reads"_a = nb::list(), "result"_a = constant.result,
                "elements"_a = std::visit(list, constant.elements));
}

nb::object Data(const Copy& copy) {
  return Record("kind"_a = "copy", "reads"_a = std::vector{copy.operand.value},
                "result"_a = copy.result.value, "operand_shape"_a = TupleOf(copy.operand.shape),
                "result_shape"_a = TupleOf(copy.result.shape), "source"_a = Data(copy.from),
                "target"_a = Data(copy.to), "fill"_a = std::string(Name(AsNumeric(copy.fill))));
}

// A collective reads its operand, and then any counts of what it sends and receives.
nb::object Data(const Collective& collective) {
  std::vector<ValueId> reads = {collective.operand.value};
  if (collective.send_counts != kNoValue) {
    reads.insert(reads.end(), {collective.send_counts, collective.receive_counts});
  }
  return Record("kind"_a = "collective", "reads"_a = reads, "result"_a = collective.result.value,
                "collective"_a = Name(collective.kind), "group"_a = collective.group,
                "reduce"_a = std::string(Name(AsNumeric(collective.reduce))),
                "operand_shape"_a = TupleOf(collective.operand.shape),
                "result_shape"_a = TupleOf(collective.result.shape),
                "sends"_a = Data(collective.sends), "receives"_a = Data(collective.receives));
}

// `devices` has the id of each device that a collective's group can name.
Plain Data(const DeviceProgram& program, const std::vector<int64_t>& devices) {
  const auto convert = [](const auto& action) -> nb::object {
    if constexpr (requires { Data(action); }) {
      return Data(action);
    } else {
      Raise(Invalid("", "only the program of a whole graph has this instruction"));
    }
  };
  nb::list body;
  for (const Instruction& instruction : program.body) {
    const nb::object record = std::visit(convert, instruction.action);
    record.attr("label") = instruction.label;
    record.attr("dtype") = std::string(Name(program.dtypes[nb::cast<int>(record.attr("result"))]));
    body.append(record);
  }
  return Record("inputs"_a = program.inputs, "outputs"_a = program.outputs, "body"_a = body,
                "devices"_a = devices);
}

std::vector<int64_t> DevicesOf(const Mesh& mesh) { return spmd::DevicesOf({mesh}); }

int64_t IndexOf(const std::vector<int64_t>& devices, int64_t device) {
  const auto found = std::ranges::find(devices, device);
  if (found == devices.end()) Raise(Invalid("device", device, " takes no part in this"));
  return found - devices.begin();
}

std::vector<ValueId> AddInputs(const Operands& tensors, DeviceProgram& program) {
  std::vector<ValueId> values;
  for (const std::optional<TensorSpec>& tensor : tensors) {
    values.push_back(tensor ? program.NewValue(tensor->dtype) : kNoValue);
    program.inputs.push_back(values.back());
  }
  return values;
}

Plain OpProgram(const DecisionObject& self, int64_t device) {
  const std::vector<int64_t> devices = DevicesOf(*self.mesh);
  DeviceProgram program;
  const OpArguments arguments = {AddInputs(self.decision.inputs, program),
                                 AddInputs(self.decision.output_grads, program)};
  const OpResults results = Take(LowerShard(self.query, self.decision, *self.mesh,
                                            IndexOf(devices, device), arguments, program));
  program.outputs =
      self.query.direction == Direction::kGrad ? results.input_grads : results.outputs;
  return Data(program, devices);
}

std::optional<nb::typed<nb::dict, nb::str, nb::any>> LocalAttrs(const DecisionObject& self,
                                                                int64_t device) {
  if (self.decision.cooperative) return std::nullopt;
  const std::optional<Query> call = Take(
      LocalCall(self.query, self.decision, *self.mesh, IndexOf(DevicesOf(*self.mesh), device)));
  if (!call) return std::nullopt;
  return AttrsOf(*call);
}

Plain ReshardProgram(const ReshardObject& self, int64_t device) {
  const Reshard& reshard = self.request.reshard;
  const std::vector<int64_t> devices = spmd::DevicesOf(reshard);
  const int64_t own = IndexOf(devices, device);
  Program program{std::vector<DeviceProgram>(devices.size())};
  std::vector<ValueId> sources(reshard.mesh.size());
  for (size_t i = 0; i < sources.size(); ++i) {
    sources[i] = program.devices[i].NewValue(reshard.from.dtype);
  }
  const std::vector<ValueId> targets = LowerReshard(reshard, self.plan, sources, program);
  const std::vector<int> holders = TargetDevices(reshard);
  const auto held = std::ranges::find(holders, own);
  DeviceProgram& share = program.devices[own];
  share.inputs = {own < sources.size() ? sources[own] : kNoValue};
  share.outputs = {held == holders.end() ? kNoValue : targets[held - holders.begin()]};
  return Data(share, devices);
}

}  // namespace

void BindPrograms(nb::module_& module) {
  module.def("op_program", OpProgram, "decision"_a, "device"_a,
             "Its inputs are the op's, then any output gradients; its outputs are the op's, or\n"
             "else the input gradients. An absent one is -1.");
  module.def("local_attrs", LocalAttrs, "decision"_a, "device"_a,
             "The attributes with which the ordinary kernel runs there; None if it does not.");
  module.def("reshard_program", ReshardProgram, "plan"_a, "device"_a,
             "It has one input and one output, each -1 if the device lies outside that mesh.");
}

}  // namespace spmd::python

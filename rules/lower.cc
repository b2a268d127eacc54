#include "spmd/rules/lower.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "spmd/error.h"
#include "spmd/pieces.h"
#include "spmd/rules/engine/layouts.h"
#include "spmd/rules/meaning/emitter.h"
#include "spmd/rules/meaning/gradient.h"
#include "spmd/rules/meaning/trace.h"
#include "spmd/text.h"

namespace spmd {
namespace {

const Layout& LayoutAt(const Operands& tensors, size_t slot) {
  static const Layout* const replicated = new Layout;
  return slot < tensors.size() && tensors[slot] ? tensors[slot]->layout : *replicated;
}

AxisParts PartialAxes(const Operands& tensors) {
  AxisParts axes;
  for (size_t slot = 0; slot < tensors.size(); ++slot) {
    const AxisParts& partial = LayoutAt(tensors, slot).partial();
    axes.insert(axes.end(), partial.begin(), partial.end());
  }
  return axes;
}

void BindAll(absl::Span<const Value> arguments, const std::vector<ValueId>& ids,
             const Operands& tensors, Emitter& emitter) {
  for (size_t slot = 0; slot < std::min(arguments.size(), ids.size()); ++slot) {
    if (arguments[slot]) emitter.Bind(arguments[slot], ids[slot], LayoutAt(tensors, slot));
  }
}

absl::StatusOr<std::vector<ValueId>> EmitAll(absl::Span<const Value> values,
                                             const std::vector<Loops>& loops,
                                             absl::Span<const Operand> operands,
                                             const Operands& tensors, Emitter& emitter) {
  std::vector<ValueId> ids(values.size(), kNoValue);
  // In the order of their definitions: one that others are computed from is then reduced only once.
  std::vector<size_t> slots(values.size());
  std::iota(slots.begin(), slots.end(), 0);
  std::ranges::stable_sort(slots, {}, [&](size_t slot) { return values[slot].id; });
  for (size_t slot : slots) {
    if (!values[slot]) continue;
    SPMD_ASSIGN_OR_RETURN(ids[slot], emitter.Emit(values[slot], loops[slot], operands[slot].dtype,
                                                  LayoutAt(tensors, slot)));
  }
  return ids;
}

// `layouts` says what is partial; it is empty for whole tensors.
absl::StatusOr<OpResults> Lower(const Signature& signature, Partition partition,
                                const Decision& layouts, const OpArguments& arguments,
                                DeviceProgram& program) {
  const Query& query = signature.query();
  Trace trace(signature);
  SPMD_RETURN_IF_ERROR(trace.Run());
  std::vector<Value> output_grads;
  std::vector<Value> input_grads;
  if (query.direction == Direction::kGrad) input_grads = Differentiate(trace, output_grads);

  Emitter emitter(trace.formula, std::move(partition), program);
  BindAll(trace.arguments, arguments.inputs, layouts.inputs, emitter);
  BindAll(output_grads, arguments.output_grads, layouts.output_grads, emitter);
  OpResults results;
  emitter.StartPhase(InstructionLabel(*query.op, Direction::kForward),
                     PartialAxes(layouts.outputs));
  SPMD_ASSIGN_OR_RETURN(results.outputs, EmitAll(trace.outputs, trace.output_loops,
                                                 signature.outputs, layouts.outputs, emitter));
  emitter.StartPhase(InstructionLabel(*query.op, Direction::kGrad),
                     PartialAxes(layouts.input_grads));
  SPMD_ASSIGN_OR_RETURN(
      results.input_grads,
      EmitAll(input_grads, trace.input_loops, signature.inputs, layouts.input_grads, emitter));
  return results;
}

Partition PartitionOf(const Signature& signature, const Strategy& strategy, const Mesh& mesh,
                      int64_t position) {
  Partition partition{mesh, position};
  for (int factor = 0; factor < signature.factor_count(); ++factor) {
    partition.cuts.push_back(CutsOf(strategy, factor));
  }
  for (const Use& use : strategy.uses) {
    const bool offset =
        use.kind == Use::kPassesInputs && signature.form().passages[use.index].offset;
    if (use.cut.is_axis() && (use.kind == Use::kCutsFactor || offset)) {
      partition.parts.push_back(use.cut.part());
    }
  }
  return partition;
}

std::vector<Shape> LocalShapes(const Operands& tensors, size_t count, const Mesh& mesh,
                               int64_t position) {
  std::vector<Shape> shapes(count);
  for (size_t slot = 0; slot < std::min(count, tensors.size()); ++slot) {
    const std::optional<TensorSpec>& tensor = tensors[slot];
    if (!tensor) continue;
    shapes[slot] = tensor->shape;
    for (int dim = 0; dim < tensor->rank(); ++dim) {
      int64_t& size = shapes[slot][dim];
      if (size != kUnknown) size = HeldLength(size, tensor->layout.cuts(dim), mesh, position);
    }
  }
  return shapes;
}

// An op whose results here have no element is not run: some cannot even be called on such shapes.
bool HasNothingToDo(const Decision& decision, const CallShapes& local) {
  for (size_t slot = 0; slot < std::min(decision.outputs.size(), local.outputs.size()); ++slot) {
    if (decision.outputs[slot] && !std::ranges::contains(local.outputs[slot], 0)) return false;
  }
  return true;
}

std::vector<ValueId> AddZeros(const Operands& tensors, const std::vector<Shape>& shapes,
                              const std::string& label, DeviceProgram& program) {
  std::vector<ValueId> ids(std::min(tensors.size(), shapes.size()), kNoValue);
  for (size_t slot = 0; slot < ids.size(); ++slot) {
    if (!tensors[slot]) continue;
    ids[slot] = program.NewValue(tensors[slot]->dtype);
    const std::vector<int64_t> zeros(std::max<int64_t>(Elements(shapes[slot]), 0));
    program.body.push_back({Constant{ids[slot], zeros}, label});
  }
  return ids;
}

absl::Status Misfit(int64_t position, absl::string_view cause) {
  return absl::FailedPreconditionError(
      absl::StrCat("the shards on device ", position, " do not fit together: ", cause));
}

CallShapes LocalShapes(const Signature& global, const Decision& decision, const Mesh& mesh,
                       int64_t position) {
  return {LocalShapes(decision.inputs, global.inputs.size(), mesh, position),
          LocalShapes(decision.outputs, global.outputs.size(), mesh, position)};
}

Query QueryAt(const Signature& global, const CallShapes& shapes) {
  Query query = global.query();
  for (size_t slot = 0; slot < std::min(query.inputs.size(), shapes.inputs.size()); ++slot) {
    if (query.inputs[slot]) query.inputs[slot]->shape = shapes.inputs[slot];
  }
  global.form().family->FitAttrs(global, shapes, query.attrs);
  return query;
}

absl::StatusOr<OpResults> LowerPlain(const Signature& global, const Decision& decision,
                                     const Mesh& mesh, int64_t position,
                                     const OpArguments& arguments, DeviceProgram& program) {
  const CallShapes shapes = LocalShapes(global, decision, mesh, position);
  if (HasNothingToDo(decision, shapes)) {
    const std::string label = InstructionLabel(*global.query().op, global.query().direction);
    return OpResults{AddZeros(decision.outputs, shapes.outputs, label, program),
                     AddZeros(decision.input_grads, shapes.inputs, label, program)};
  }
  const Query query = QueryAt(global, shapes);
  Signature local;
  if (absl::Status status = local.Bind(query); !status.ok())
    return Misfit(position, status.message());
  if (local.outputs.size() != global.outputs.size()) {
    return Misfit(position, absl::StrCat("they give ", local.outputs.size(), " outputs"));
  }
  const std::vector<Shape> grads =
      LocalShapes(decision.output_grads, local.outputs.size(), mesh, position);
  for (size_t slot = 0; slot < local.outputs.size(); ++slot) {
    const Shape shape(local.outputs[slot].shape().begin(), local.outputs[slot].shape().end());
    for (const bool grad : {false, true}) {
      const Operands& tensors = grad ? decision.output_grads : decision.outputs;
      const Shape& claimed = (grad ? grads : shapes.outputs)[slot];
      if (slot >= tensors.size() || !tensors[slot] || shape == claimed) continue;
      return Misfit(position, absl::StrCat("output ", slot, " comes out as ", ToText(shape),
                                           ", not ", ToText(claimed)));
    }
  }
  return Lower(local, {}, {}, arguments, program);
}

}  // namespace

std::string InstructionLabel(const Op& op, Direction direction) {
  return direction == Direction::kGrad ? op.name() + "_grad" : op.name();
}

absl::StatusOr<OpResults> LowerWhole(const Query& query, const OpArguments& arguments,
                                     DeviceProgram& program) {
  Signature signature;
  SPMD_RETURN_IF_ERROR(signature.Bind(query));
  return Lower(signature, {}, {}, arguments, program);
}

absl::StatusOr<OpResults> LowerShard(const Query& query, const Decision& decision, const Mesh& mesh,
                                     int64_t position, const OpArguments& arguments,
                                     DeviceProgram& program) {
  Signature signature;
  SPMD_RETURN_IF_ERROR(signature.Bind(query));
  if (!decision.cooperative) {
    return LowerPlain(signature, decision, mesh, position, arguments, program);
  }
  return Lower(signature, PartitionOf(signature, decision.strategy, mesh, position), decision,
               arguments, program);
}

absl::StatusOr<std::optional<Query>> LocalCall(const Query& query, const Decision& decision,
                                               const Mesh& mesh, int64_t position) {
  Signature global;
  SPMD_RETURN_IF_ERROR(global.Bind(query));
  const CallShapes shapes = LocalShapes(global, decision, mesh, position);
  if (HasNothingToDo(decision, shapes)) return std::nullopt;
  return QueryAt(global, shapes);
}

absl::StatusOr<std::vector<ValueId>> LowerSamples(const Query& query,
                                                  const std::vector<ValueId>& inputs, int64_t seed,
                                                  DeviceProgram& program) {
  Signature signature;
  SPMD_RETURN_IF_ERROR(signature.Bind(query));
  if (signature.form().samples.empty()) return inputs;
  Trace trace(signature);
  SPMD_RETURN_IF_ERROR(trace.Sample(seed));
  Emitter emitter(trace.formula, {}, program);
  BindAll(trace.arguments, inputs, {}, emitter);
  emitter.StartPhase("samples");
  SPMD_ASSIGN_OR_RETURN(std::vector<ValueId> ids,
                        EmitAll(trace.inputs, trace.input_loops, signature.inputs, {}, emitter));
  ids.resize(inputs.size(), kNoValue);
  return ids;
}

}  // namespace spmd

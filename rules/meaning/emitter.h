// Turns a formula into one device's instructions.
//
// With loops cut, this partitions the formula: folding a cut loop leaves a reduction pending, which
// stays so through linear steps and is finished by an all-reduce where a step needs the total. So a
// cooperative op's collectives follow from its meaning.
#pragma once

#include <string>
#include <vector>

#include "absl/status/statusor.h"

#include "spmd/layout.h"
#include "spmd/rules/meaning/formula.h"
#include "spmd/rules/meaning/share.h"

namespace spmd {

class Emitter {
 public:
  Emitter(const Formula& formula, Partition partition, DeviceProgram& program);

  // Says where an argument is, and over which axes it is partial.
  void Bind(Value argument, ValueId id, const Layout& layout = {});

  // Starts a phase: its instructions get `label`, and its results stay partial over `deferred`.
  void StartPhase(std::string label, const AxisParts& deferred = {});

  // Computes `value`, stored over `loops` as `dtype`, and partial as `layout` says.
  absl::StatusOr<ValueId> Emit(Value value, const Loops& loops, DType dtype,
                               const Layout& layout = {});

 private:
  struct Emitted {
    ValueId id = kNoValue;
    PartSet pending = 0;
    Reduce reduce = Reduce::kSum;
    ValueId keys = kNoValue;  // for a sort along a cut loop: the keys at the positions in `id`
  };

  // Requires EmitLengths of a loop whose length only a run can tell.
  Extent ExtentOf(int loop) const;
  absl::Status EmitLengths(const Loops& loops);

  absl::StatusOr<Emitted> EmitNode(int id);
  absl::StatusOr<Emitted> EmitPrimitive(const Node& node);
  // Whether `node` is a scan or sort that is more than its primitive; rows.h computes those.
  bool WorksOnRows(const Node& node) const;
  absl::Status EmitRows(const Node& node, absl::Span<const Emitted> args, Emitted& result);
  absl::StatusOr<ValueId> EmitMoves(const Node& node, absl::Span<const Emitted> args);
  // Sets `args`, with the reductions finished that `node` cannot pass on; gives what it passes.
  Emitted SettleArguments(const Node& node, absl::Span<Emitted> args);
  Emitted AllReduce(Emitted value, const Loops& loops, PartSet parts);
  // Makes `value` partial over `parts` too: one device of each group keeps it.
  Emitted CountOnce(Emitted value, const Loops& loops, PartSet parts, Reduce reduce);
  // The global row-major index, over `loops`, of each element that this device holds.
  ValueId GlobalIndices(const Loops& loops, DType dtype);
  // Turns global indices along cut loops into local ones, and into "none" where they are not held.
  ValueId LocalIndices(ValueId index, const Loops& index_loops, const Loops& along);

  ValueId AddConstant(DType dtype, decltype(Constant::elements) elements);
  ValueId AddCompute(const Node& node, absl::Span<const Emitted> args,
                     absl::Span<const Loops> arg_loops);

  const Formula& formula_;
  Share share_;
  DeviceProgram& program_;
  std::vector<Emitted> emitted_;  // by node
  std::string label_;
  PartSet deferred_ = 0;
};

}  // namespace spmd

#include "spmd/rules/engine/layouts.h"

#include <algorithm>
#include <functional>
#include <utility>

#include "spmd/pieces.h"

namespace spmd {
namespace {

class Writer {
 public:
  Writer(const Signature& signature, const Claims& claims, const Strategy& strategy)
      : signature_(signature), claims_(claims), strategy_(strategy), uses_(strategy.uses) {
    uint32_t axes = 0;
    for (const Use& use : uses_) {
      if (use.kind != Use::kCutsFactor) {
        pending_ = true;
        continue;
      }
      if (!Contains(cut_, use.index)) first_[use.index] = &use;
      last_[use.index] = &use;
      cut_ |= Bit(use.index);
      if (!use.cut.is_axis() || Contains(axes, use.cut.axis)) intricate_ |= Bit(use.index);
      axes |= Bit(use.cut.axis);
      pending_ |= signature.group(use.index).leaves.has_value();
    }
    shares_axis_ = intricate_ != 0;
    intricate_ |= signature.mixed();
  }

  template <Side kSide>
  void Write(Operands& all) const {
    constexpr bool kInput = kSide == Side::kInput || kSide == Side::kInputGrad;
    const absl::Span<const Operand> operands = kInput ? signature_.inputs : signature_.outputs;
    const Operands& grads = signature_.query().output_grads;
    if (all.size() != operands.size()) all.resize(operands.size());
    std::optional<TensorSpec>* const tensors = all.data();
    for (size_t slot = 0; slot < operands.size(); ++slot) {
      const Operand& operand = operands[slot];
      const bool present = kSide == Side::kInputGrad    ? signature_.HasGradient(operand)
                           : kSide == Side::kOutputGrad ? slot < grads.size() && grads[slot]
                                                        : operand.present;
      if (!present) {
        tensors[slot].reset();
        continue;
      }
      TensorSpec& tensor = tensors[slot] ? *tensors[slot] : tensors[slot].emplace();
      tensor.dtype = kSide == Side::kOutputGrad ? grads[slot]->dtype : operand.dtype;
      WriteShapeAndCuts(operand, tensor);
      if (!pending_ && kSide != Side::kInputGrad) continue;
      for (const Use& use : uses_) {
        if (!MakesPartial(signature_, use, kSide, operand)) continue;
        tensor.layout.AddPartial(use.cut.part(),
                                 ReduceOn(tensor.dtype, ReduceOf(use, kSide, slot)));
      }
      if (tensor.layout.partial().size() > 1) tensor.layout.MergePartial();
    }
  }

 private:
  void WriteShapeAndCuts(const Operand& operand, TensorSpec& tensor) const {
    if (tensor.rank() != operand.rank) tensor.shape.resize(operand.rank);
    CopySizes(operand.shape(), tensor.shape.data());
    tensor.layout.Clear();
    FactorSet left = operand.factors & cut_;
    for (const Term* term = operand.term_array.data(); left != 0; ++term) {
      const int factor = term->factor;
      if (!Contains(left, factor)) continue;
      if (Contains(intricate_, factor)) {
        left &= ~WriteIntricate(operand, term->dim, tensor.layout);
        continue;
      }
      left ^= Bit(factor);
      for (const Use* use = first_[factor]; use <= last_[factor]; ++use) {
        if (use->cuts(factor)) tensor.layout.AddCut(term->dim, use->cut);
      }
    }
  }

  // Writes a dimension whose cuts may need blocks or a simpler spelling; returns its factors.
  [[gnu::noinline]] FactorSet WriteIntricate(const Operand& operand, int dim,
                                             Layout& layout) const {
    CutList cuts;
    FactorSet factors = 0;
    int64_t blocks = 1;  // what the cuts so far leave of the major factors
    for (Term term : operand.terms()) {
      if (term.dim != dim) continue;
      factors |= Bit(term.factor);
      if (term.factor == signature_.ragged()) claims_.AppendSegments(operand, cuts);
      int64_t left = signature_.size(term.factor);
      for (const Use& use : uses_) {
        if (!use.cuts(term.factor)) continue;
        if (use.cut.kind == Cut::kSegment && cuts.empty()) {
          AppendSegments(operand, term, cuts);
          blocks = 1;
        }
        if (use.cut.kind == Cut::kSegment) continue;
        if (blocks > 1) cuts.push_back(Cut::Blocks(std::exchange(blocks, 1)));
        cuts.push_back(use.cut);
        left /= use.cut.size;
      }
      blocks *= left;
    }
    if (cuts.size() > 1 && (shares_axis_ || !std::ranges::all_of(cuts, std::mem_fn(&Cut::is_axis))))
      SimplifyCuts(operand.sizes[dim], cuts);
    for (const Cut& cut : cuts) layout.AddCut(dim, cut);
    return factors;
  }

  // A factor's sized blocks, once for each round of it and in elements of its dimension.
  void AppendSegments(const Operand& operand, Term term, CutList& cuts) const {
    const Neighbours around = NeighboursOf(signature_, operand.terms(), term.dim, term.factor);
    for (int64_t round = 0; round < around.major; ++round) {
      for (const Use& use : uses_) {
        if (use.cuts(term.factor) && use.cut.kind == Cut::kSegment) {
          cuts.push_back(Cut::Segment(use.cut.size * around.minor));
        }
      }
    }
  }

  Reduce ReduceOf(const Use& use, Side side, size_t slot) const {
    if (side == Side::kOutputGrad || side == Side::kInputGrad) return Reduce::kSum;
    if (side == Side::kOutput || use.kind == Use::kCutsFactor) return strategy_.reduce;
    const Passage& passage = signature_.form().passages[use.index];
    if (passage.ignored) return signature_.query().inputs[slot]->layout.reduce();
    return IsAdditive(passage.in) ? strategy_.reduce : passage.in;
  }

  const Signature& signature_;
  const Claims& claims_;
  const Strategy& strategy_;
  absl::Span<const Use> uses_;
  FactorSet cut_ = 0;
  FactorSet intricate_ = 0;
  bool shares_axis_ = false;  // parts of one axis may have to merge
  bool pending_ = false;      // some use can leave more than a gradient partial
  // The span of each cut factor's uses.
  std::array<const Use*, kMaxFactors> first_;
  std::array<const Use*, kMaxFactors> last_;
};

}  // namespace

CutList CutsOf(const Strategy& strategy, int factor) {
  CutList cuts;
  for (const Use& use : strategy.uses) {
    if (use.cuts(factor)) cuts.push_back(use.cut);
  }
  return cuts;
}

AxisParts AxesOf(const Strategy& strategy, FactorSet factors) {
  AxisParts axes;
  for (const Use& use : strategy.uses) {
    if (use.CutsAnyOf(factors)) axes.push_back(use.cut.part());
  }
  MergeParts(axes);
  return axes;
}

void WriteTensors(const Signature& signature, const Claims& claims, Decision& decision) {
  const Writer writer(signature, claims, decision.strategy);
  writer.Write<Side::kInput>(decision.inputs);
  writer.Write<Side::kOutput>(decision.outputs);
  if (signature.query().direction == Direction::kGrad) {
    writer.Write<Side::kOutputGrad>(decision.output_grads);
    writer.Write<Side::kInputGrad>(decision.input_grads);
  } else if (!decision.input_grads.empty()) {
    decision.output_grads.clear();
    decision.input_grads.clear();
  }
}

}  // namespace spmd

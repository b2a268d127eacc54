// Ops that keep some of their input's elements, so that only a run can tell their results' sizes.

#include <utility>

#include "spmd/rules/families/helpers.h"
#include "spmd/rules/meaning/trace.h"

namespace spmd {
namespace {

// For each place where `keep` holds, how many such places come before it along `along`. Makes
// `kept` run over those places.
Value Number(Value keep, const Loops& along, int kept) {
  const Value ones = Cast(keep, DType::kInt64);
  keep.formula->SetLength(kept, Fold(Reduce::kSum, ones, along));
  return Scan(Reduce::kSum, ones, along) - 1;
}

// nonzero(): the result has a row for each element that is not 0, and a column for each dimension.
class Nonzero : public Family {
 public:
  explicit Nonzero(std::vector<Expr>&&) {}

  absl::Status Bind(Signature& signature) const override {
    AddFactors(signature, signature.inputs[0], Group::kWhole);
    Operand& out = signature.AddOutput(0);
    signature.AddDim(out, signature.AddFactor(kUnknown, Group::kWhole));
    signature.AddDim(out, signature.AddFactor(signature.inputs[0].rank, Group::kWhole));
    return absl::OkStatus();
  }

  bool traces() const override { return true; }

  void TraceOutputs(const Signature& /*signature*/, Trace& trace) const override {
    Formula& formula = trace.formula;
    const Loops& all = trace.input_loops[0];
    const int row = trace.output_loops[0][0];
    const Value column = formula.Iota({trace.output_loops[0][1]});
    const Value keep = Equal(trace.inputs[0], 0) < 1;
    const Value place = Where(keep, Number(keep, all, row), -1);
    Value out = column;
    for (int dim = 0; dim < all.size(); ++dim) {
      const Value index = Scatter(Reduce::kSum, formula.Iota({all[dim]}), place, {row}, all);
      out = Where(Equal(column, dim), index, out);
    }
    trace.outputs[0] = out;
  }
};

// unique(axis): the distinct slices along the one axis in the list, or the distinct elements if it
// is empty; where each first comes; which of them each slice is; and how often each comes.
class Unique : public Family {
 public:
  explicit Unique(std::vector<Expr> arguments) : axis_(std::move(arguments[0])) {}

  absl::Status Bind(Signature& signature) const override {
    Operand& x = signature.inputs[0];
    int axis = kFlat;
    SPMD_RETURN_IF_ERROR(FindAxis(signature, axis));
    AddFactors(signature, x, Group::kWhole);
    const int kept = signature.AddFactor(kUnknown, Group::kWhole);
    Operand& out = signature.AddOutput(0);
    if (axis == kFlat) signature.AddDim(out, kept);
    for (int dim = 0; axis != kFlat && dim < x.rank; ++dim) {
      signature.AddDim(out, dim == axis ? kept : dim);
    }
    signature.AddDim(signature.AddOutput(1), kept);
    Operand& inverse = signature.AddOutput(2);
    signature.AddSize(inverse, 1);
    for (int dim = 0; dim < x.rank; ++dim) {
      if (axis == kFlat || dim == axis) signature.ExtendDim(inverse, dim);
    }
    signature.AddDim(signature.AddOutput(3), kept);
    return absl::OkStatus();
  }

  bool traces() const override { return true; }

  void TraceOutputs(const Signature& signature, Trace& trace) const override {
    int axis = kFlat;
    if (!FindAxis(signature, axis).ok()) return;
    Formula& formula = trace.formula;
    const Value x = trace.inputs[0];
    const Loops along = axis == kFlat ? trace.input_loops[0] : Loops{axis};
    const int kept = signature.inputs[0].rank;
    const Value keys = axis == kFlat ? x : SmallerSlices(x, axis);

    const Value order = Argsort(keys, along, along);
    const Value sorted = Take(keys, along, order);
    const Value place = formula.Iota(along);
    const Value first = Where(0 < place, Equal(sorted, Take(sorted, along, place - 1)) < 1, 1);
    const Value number = Number(first, along, kept);
    const Value index = Scatter(Reduce::kSum, order, Where(first, number, -1), {kept}, along);
    const Value one = Cast(formula.Number(1, true), DType::kInt64);
    trace.outputs = {Take(x, along, index), index, Scatter(Reduce::kSum, number, order, along, {}),
                     Scatter(Reduce::kSum, one, number, {kept}, along)};
  }

 private:
  static constexpr int kFlat = -1;

  absl::Status FindAxis(const Signature& signature, int& axis) const {
    const absl::Span<const int64_t> axes = EvaluateList(axis_, signature);
    if (axes.size() > 1) return Invalid(PathOf(axis_), "takes one axis at most");
    if (axes.empty()) return absl::OkStatus();
    return ResolveAxis(axes[0], signature.inputs[0].rank, axis_, axis);
  }

  // For each slice along `axis`, how many come before it in lexicographic order. As in Paddle,
  // dimension 0 takes the place of `axis` within a slice.
  static Value SmallerSlices(Value x, int axis) {
    Formula& formula = *x.formula;
    Loops within = x.loops();
    within[axis] = within[0];
    within.erase(within.begin());
    const int others = formula.AddLoop(formula.size(axis));
    const Value other = Take(x, {axis}, formula.Iota({others}));
    const auto first = [&](Value condition) {
      return Fold(Reduce::kMin, Where(condition, formula.Iota(within), kMaxElements), within);
    };
    return Fold(Reduce::kSum, Cast(first(other < x) < first(x < other), DType::kInt64), {others});
  }

  Expr axis_;
};

}  // namespace

std::vector<FamilyInfo> CompactionFamilies() {
  return {{"nonzero", "", "x -> out", {}, MakeFamily<Nonzero>},
          {"unique", "l", "x -> out, first?, inverse?, counts?", {}, MakeFamily<Unique>}};
}

}  // namespace spmd

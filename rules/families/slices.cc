// Families that move elements along some dimensions and keep the others: slices, padding, rolling.

#include <algorithm>
#include <array>
#include <limits>
#include <utility>

#include "spmd/rules/families/helpers.h"
#include "spmd/rules/meaning/trace.h"

namespace spmd {
namespace {

enum SliceGroup { kKept = 1, kMoved, kPicked };

// Gives dimension `dim` of the input a factor, and returns it.
int AddInputFactor(Signature& signature, int dim, int64_t size, int group) {
  const int factor = signature.AddFactor(size, group);
  signature.AddTerm(signature.inputs[0], dim, factor);
  return factor;
}

Loops LoopsAt(const Operand& operand, int dim) {
  Loops loops;
  for (Term term : operand.terms()) {
    if (term.dim == dim) loops.push_back(term.factor);
  }
  return loops;
}

Shape ListOf(const Expr& expr, const Signature& signature) {
  const absl::Span<const int64_t> list = EvaluateList(expr, signature);
  return {list.begin(), list.end()};
}

// The elements of one dimension that a slice takes.
struct Window {
  int64_t start = 0;
  int64_t step = 1;
  int64_t length = 0;
  bool whole = true;
  bool dropped = false;

  // As in Python. An unknown size is known to be taken whole only up to the largest `end`.
  static Window Of(int64_t size, int64_t start, int64_t end, int64_t step) {
    if (size == kUnknown) {
      const bool whole = start == 0 && step == 1 && end >= std::numeric_limits<int32_t>::max();
      return {std::max<int64_t>(start, 0), step, kUnknown, whole};
    }
    step = std::clamp(step, -kMaxElements, kMaxElements);
    const int64_t low = step > 0 ? 0 : -1;
    const auto place = [&](int64_t i) { return std::clamp(i < 0 ? i + size : i, low, size + low); };
    start = place(start);
    const int64_t span = step > 0 ? place(end) - start : start - place(end);
    const int64_t length = span <= 0 ? 0 : (span - 1) / std::abs(step) + 1;
    return {start, step, length, length == size && (step == 1 || size <= 1)};
  }

  // Whether the dimension is (blocks, length, step), and this takes one block and one phase.
  bool IsAligned(int64_t size) const {
    return length > 1 && step > 0 && size % (length * step) == 0 && start % (length * step) < step;
  }

  // The most similar window of `new_length` elements among `new_size`.
  Window Fitted(int64_t size, int64_t new_size, int64_t new_length) const {
    if (whole || new_size == 0) return {0, 1, new_size};
    Window fitted = {0, step, std::min(new_length, new_size)};
    if (fitted.length > 1) {
      const int64_t widest = (new_size - 1) / (fitted.length - 1);
      fitted.step = std::clamp(step, -widest, widest);
    }
    const int64_t block = fitted.length * fitted.step;
    if (IsAligned(size) && block > 0 && new_size % block == 0) {
      fitted.start = std::min(start / (length * step) * block, new_size - block) +
                     std::min(start % step, fitted.step - 1);
    } else if (fitted.length > 0) {
      const int64_t reach = block - fitted.step;
      fitted.start = std::clamp(start, std::max<int64_t>(-reach, 0),
                                new_size - 1 - std::max<int64_t>(reach, 0));
    }
    return fitted;
  }
};

// slice(axes, starts, ends, steps, dropped): `[]` for the axes means the leading ones, and for the
// steps means 1. The dimensions in `dropped` must come out with size 1.
//
// A part of a dimension is `picked` if it is at most half of it: summing it over the shards then
// costs no more than gathering them.
class Slice : public Family {
 public:
  explicit Slice(std::vector<Expr> arguments) : arguments_(std::move(arguments)) {}

  absl::Status Bind(Signature& signature) const override {
    const Operand& x = signature.inputs[0];
    Windows windows;
    SPMD_RETURN_IF_ERROR(Read(signature, windows));
    Operand& out = signature.AddOutput(0);
    for (int dim = 0; dim < x.rank; ++dim) {
      const Window& window = windows[dim];
      const int64_t size = x.sizes[dim];
      if (window.whole && !window.dropped) {
        signature.AddDim(out, AddInputFactor(signature, dim, size, kKept));
      } else if (window.IsAligned(size)) {
        const int64_t blocks = size / (window.length * window.step);
        if (blocks > 1) AddInputFactor(signature, dim, blocks, kPicked);
        signature.AddDim(out, AddInputFactor(signature, dim, window.length, kKept));
        if (window.step > 1) AddInputFactor(signature, dim, window.step, Group::kWhole);
      } else {
        const bool small = size == kUnknown ? window.dropped : 2 * window.length <= size;
        AddInputFactor(signature, dim, size, small && window.length > 0 ? kPicked : kMoved);
        if (!window.dropped) signature.AddDim(out, signature.AddFactor(window.length, kMoved));
      }
    }
    return absl::OkStatus();
  }

  void FitAttrs(const Signature& signature, const CallShapes& shapes, Attrs& attrs) const override {
    const Operand& x = signature.inputs[0];
    Windows windows;
    Read(signature, windows).IgnoreError();
    Shape starts = ListOf(arguments_[kStarts], signature);
    Shape ends = ListOf(arguments_[kEnds], signature);
    Shape steps = ListOf(arguments_[kSteps], signature);
    for (size_t i = 0; i < starts.size(); ++i) {
      const int dim = DimAt(signature, i);
      const int64_t size = shapes.inputs[0][dim];
      const int64_t before =
          std::count_if(&windows[0], &windows[dim], std::mem_fn(&Window::dropped));
      const int64_t length = windows[dim].dropped ? 1 : shapes.outputs[0][dim - before];
      const bool same = size == x.sizes[dim] && length == windows[dim].length;
      if (same || size == kUnknown || windows[dim].length == kUnknown) continue;
      const bool fits = Window::Of(size, starts[i], ends[i], windows[dim].step).length == length;
      if (x.sizes[dim] == kUnknown && fits) continue;
      const Window fitted = windows[dim].Fitted(x.sizes[dim], size, length);
      starts[i] = fitted.start;
      ends[i] = fitted.start + fitted.length * fitted.step;
      if (ends[i] < 0) ends[i] = -size - 1;
      if (!steps.empty()) steps[i] = fitted.step;
    }
    SetAttr(arguments_[kStarts], {.list = std::move(starts)}, attrs);
    SetAttr(arguments_[kEnds], {.list = std::move(ends)}, attrs);
    SetAttr(arguments_[kSteps], {.list = std::move(steps)}, attrs);
  }

  bool traces() const override { return true; }
  void TraceOutputs(const Signature& signature, Trace& trace) const override {
    const Operand& x = signature.inputs[0];
    Windows windows;
    Read(signature, windows).IgnoreError();
    Value value = trace.inputs[0];
    for (int dim = 0, kept = 0; dim < x.rank; ++dim) {
      const Window& window = windows[dim];
      const Loops own = window.dropped ? Loops() : LoopsAt(signature.outputs[0], kept++);
      const Loops along = Without(LoopsAt(x, dim), own);
      if (along.empty()) continue;
      if (window.IsAligned(x.sizes[dim])) {
        const int64_t block = window.start / (window.length * window.step);
        const Value origin = trace.formula.Iota({});
        value = Take(value, along, origin + (block * window.step + window.start % window.step));
      } else {
        value = Take(value, along, trace.formula.Iota(own) * window.step + window.start);
      }
    }
    trace.outputs[0] = value;
  }

 private:
  enum Argument { kAxes, kStarts, kEnds, kSteps, kDropped };
  using Windows = std::array<Window, kMaxRank>;

  int DimAt(const Signature& signature, size_t entry) const {
    const absl::Span<const int64_t> axes = EvaluateList(arguments_[kAxes], signature);
    const int64_t axis = axes.empty() ? static_cast<int64_t>(entry) : axes[entry];
    return static_cast<int>(axis < 0 ? axis + signature.inputs[0].rank : axis);
  }

  absl::Status CheckLists(const Signature& signature) const {
    const Operand& x = signature.inputs[0];
    const size_t count = EvaluateList(arguments_[kStarts], signature).size();
    for (Argument argument : {kAxes, kEnds, kSteps}) {
      const Expr& list = arguments_[argument];
      if (list.kind != Expr::kAttr || EvaluateList(list, signature).size() == count) continue;
      return Invalid(PathOf(list), "needs ", count, " entries, as ", arguments_[kStarts].text,
                     " has");
    }
    if (count > x.rank) {
      return BadShape(signature, x, absl::StrCat("has too few dimensions to slice ", count));
    }
    uint64_t dims = 0;
    return ResolveAxes(EvaluateList(arguments_[kAxes], signature), x.rank, arguments_[kAxes], dims);
  }

  absl::Status Read(const Signature& signature, Windows& windows) const {
    const Operand& x = signature.inputs[0];
    const auto list = [&](Argument argument) {
      return EvaluateList(arguments_[argument], signature);
    };
    SPMD_RETURN_IF_ERROR(CheckLists(signature));
    for (int dim = 0; dim < x.rank; ++dim) windows[dim].length = x.sizes[dim];
    for (size_t i = 0; i < list(kStarts).size(); ++i) {
      const int64_t step = list(kSteps).empty() ? 1 : list(kSteps)[i];
      if (step == 0) return Invalid(PathOf(arguments_[kSteps]), "entry ", i, " cannot be 0");
      const int dim = DimAt(signature, i);
      const int64_t start = list(kStarts)[i];
      // Paddle spells x[i] as the window from i to i + 1, also where i is -1.
      const bool last = start == -1 && list(kEnds)[i] == 0 && step == 1 &&
                        std::ranges::contains(list(kDropped), dim);
      windows[dim] = Window::Of(x.sizes[dim], start, last ? kMaxElements : list(kEnds)[i], step);
    }
    for (int64_t axis : list(kDropped)) {
      int dim = 0;
      SPMD_RETURN_IF_ERROR(ResolveAxis(axis, x.rank, arguments_[kDropped], dim));
      Window& window = windows[dim];
      if (window.length != 1 && (window.length != kUnknown || window.whole)) {
        return Invalid(PathOf(arguments_[kDropped]), "dimension ", dim, " is not sliced to size 1");
      }
      window.length = 1;
      window.dropped = true;
    }
    return absl::OkStatus();
  }

  std::vector<Expr> arguments_;
};

// pad(paddings, value): two amounts for each dimension, before and after. A negative one crops.
class Pad : public Family {
 public:
  explicit Pad(std::vector<Expr> arguments)
      : paddings_(std::move(arguments[0])), value_(std::move(arguments[1])) {}

  absl::Status Bind(Signature& signature) const override {
    const Operand& x = signature.inputs[0];
    const absl::Span<const int64_t> paddings = EvaluateList(paddings_, signature);
    if (paddings.size() != size_t{2} * x.rank) {
      return Invalid(PathOf(paddings_), "needs ", 2 * x.rank, " entries, two for each dimension");
    }
    Operand& out = signature.AddOutput(0);
    for (int dim = 0; dim < x.rank; ++dim) {
      const int64_t before = std::clamp(paddings[2 * dim], -2 * kMaxElements, 2 * kMaxElements);
      const int64_t after = std::clamp(paddings[2 * dim + 1], -2 * kMaxElements, 2 * kMaxElements);
      const bool kept = before == 0 && after == 0;
      const int64_t size = x.sizes[dim];
      if (size != kUnknown && size + std::min({before, after, before + after}) < 0) {
        return Invalid(PathOf(paddings_), "crop more than the ", size, " of dimension ", dim);
      }
      const int factor = AddInputFactor(signature, dim, size, kept ? kKept : kMoved);
      const int64_t padded = size == kUnknown ? kUnknown : before + size + after;
      signature.AddDim(out, kept ? factor : signature.AddFactor(padded, kMoved));
    }
    return absl::OkStatus();
  }

  // Keeps what is added within the new output's size, and what is cropped within the input's.
  void FitAttrs(const Signature& signature, const CallShapes& shapes, Attrs& attrs) const override {
    Shape paddings = ListOf(paddings_, signature);
    for (size_t i = 0; i < paddings.size(); ++i) {
      const int64_t from = shapes.inputs[0][i / 2];
      const int64_t to = shapes.outputs[0][i / 2];
      const bool same =
          from == signature.inputs[0].sizes[i / 2] && to == signature.outputs[0].sizes[i / 2];
      if (!same && std::min(from, to) > 0)
        paddings[i] = std::clamp(paddings[i], -(from + 1) / 2, to);
    }
    SetAttr(paddings_, {.list = std::move(paddings)}, attrs);
  }

  bool traces() const override { return true; }
  void TraceOutputs(const Signature& signature, Trace& trace) const override {
    Formula& formula = trace.formula;
    const absl::Span<const int64_t> paddings = EvaluateList(paddings_, signature);
    Value value = trace.inputs[0];
    const Value fill = Cast(formula.Number(Evaluate(value_, signature), false), value.dtype());
    for (int dim = 0; dim < signature.inputs[0].rank; ++dim) {
      const int from = trace.input_loops[0][dim];
      const int to = trace.output_loops[0][dim];
      if (from == to) continue;
      const Value shifted = formula.Iota({to}) - paddings[2 * dim];
      const Value position = Where(shifted < formula.size(from), shifted, -1);
      value = Where(position < 0, fill, Take(value, {from}, position));
    }
    trace.outputs[0] = value;
  }

 private:
  Expr paddings_;
  Expr value_;
};

// roll(shifts, axes): with no axis, the elements roll as one row.
class Roll : public Family {
 public:
  explicit Roll(std::vector<Expr> arguments)
      : shifts_(std::move(arguments[0])), axes_(std::move(arguments[1])) {}

  absl::Status Bind(Signature& signature) const override {
    const Operand& x = signature.inputs[0];
    const absl::Span<const int64_t> shifts = EvaluateList(shifts_, signature);
    const absl::Span<const int64_t> axes = EvaluateList(axes_, signature);
    if (shifts.size() != std::max<size_t>(axes.size(), 1)) {
      return Invalid(PathOf(shifts_), "needs one entry for each axis, or one if there is no axis");
    }
    uint64_t rolled = axes.empty() && shifts[0] != 0 ? ~uint64_t{0} : 0;
    for (size_t i = 0; i < axes.size(); ++i) {
      int dim = 0;
      SPMD_RETURN_IF_ERROR(ResolveAxis(axes[i], x.rank, axes_, dim));
      if (shifts[i] != 0) rolled |= Bit(dim);
    }
    Operand& out = signature.AddOutput(0);
    for (int dim = 0; dim < x.rank; ++dim) {
      const int group = Contains(rolled, dim) ? kMoved : kKept;
      signature.AddDim(out, AddInputFactor(signature, dim, x.sizes[dim], group));
    }
    return absl::OkStatus();
  }

  bool traces() const override { return true; }
  void TraceOutputs(const Signature& signature, Trace& trace) const override {
    const absl::Span<const int64_t> shifts = EvaluateList(shifts_, signature);
    const absl::Span<const int64_t> axes = EvaluateList(axes_, signature);
    const Loops& all = trace.input_loops[0];
    Value value = trace.inputs[0];
    for (size_t i = 0; i < shifts.size(); ++i) {
      const Loops along = axes.empty() ? all : Loops{all[(axes[i] + all.size()) % all.size()]};
      const int64_t size = trace.formula.size(along);
      if (size <= 1 || shifts[i] == 0) continue;
      const Value shifted = trace.formula.Iota(along) - (shifts[i] % size + size) % size;
      value = Take(value, along, Where(shifted < 0, shifted + size, shifted));
    }
    trace.outputs[0] = value;
  }

 private:
  Expr shifts_;
  Expr axes_;
};

}  // namespace

std::vector<FamilyInfo> SliceFamilies() {
  return {
      {"slice", "lllll", "x -> out", {"kept", "moved", "picked"}, MakeFamily<Slice>},
      {"pad", "ln", "x -> out", {"kept", "moved"}, MakeFamily<Pad>},
      {"roll", "ll", "x -> out", {"kept", "moved"}, MakeFamily<Roll>},
  };
}

}  // namespace spmd

// Families whose indices are coordinates in several dimensions of the first input.
//
// The factors `v` are those dimensions, and `n` are the indices' own. The meaning sees the second
// input as one position in `v`, so it reads as it does for a lookup in one dimension.

#include <algorithm>
#include <bit>
#include <utility>

#include "spmd/rules/families/helpers.h"
#include "spmd/rules/meaning/trace.h"

namespace spmd {
namespace {

enum IndexingGroup { kKept = 1, kIndexed, kEntries, kNarrow };

Loops LoopsOf(const Signature& signature, int group) {
  Loops loops;
  ForEach(signature.FactorsOf(Bit(group)), [&](int factor) { loops.push_back(factor); });
  return loops;
}

// Gives `count` dimensions of `x` factors of `v`, and the rest kept ones. They are those in the bit
// mask `dims` or, if that is empty, the leading ones. Each factor has its dimension's index.
absl::Status AddIndexedFactors(Signature& signature, Operand& x, int64_t count, uint64_t dims = 0) {
  if (count > x.rank) {
    return BadShape(signature, x, absl::StrCat("has too few dimensions for ", count, " indices"));
  }
  for (int dim = 0; dim < x.rank; ++dim) {
    const bool indexed = dims == 0 ? dim < count : Contains(dims, dim);
    signature.AddTerm(x, dim, signature.AddFactor(x.sizes[dim], indexed ? kIndexed : kKept));
  }
  return absl::OkStatus();
}

class Indexing : public Family {
 public:
  bool traces() const override { return true; }

  // As in Paddle, a negative coordinate counts from the end. One that is out of range gives a
  // position past the end, which stops the run.
  void TraceOutputs(const Signature& signature, Trace& trace) const override {
    const Loops indexed = LoopsOf(signature, kIndexed);
    Value position = trace.formula.Iota({});
    Value strays = position;
    for (int i = 0; i < indexed.size(); ++i) {
      const int64_t size = signature.size(indexed[i]);
      const Value given = Cast(Coordinate(signature, trace, i), DType::kInt64);
      position = position * size + Where(given < 0, given + size, given);
      strays = strays + Where(given < size, given < -size, 1);
    }
    trace.inputs[1] = Where(Equal(strays, 0), position, trace.formula.size(indexed));
  }

 protected:
  // The coordinate in the factor `i` of `v`.
  virtual Value Coordinate(const Signature& signature, Trace& trace, int i) const = 0;

  // Scales a sample from [0, 1) to a coordinate, which may be negative.
  static Value Scaled(Value sample, Value size) {
    return Apply(Function::kFloor, (2 * sample - 1) * size);
  }
  static Value SizeOf(int factor, Trace& trace) {
    return trace.formula.Number(static_cast<double>(trace.formula.size(factor)), true);
  }

  // `entries` is shaped as the elements that the indices name. They are the output, unless there is
  // a third input to write to them.
  static absl::Status AddResult(Signature& signature, const Operand& entries) {
    const bool writes = signature.form().inputs.size() > 2;
    if (writes) SPMD_RETURN_IF_ERROR(BroadcastTo(signature, signature.inputs.back(), entries));
    Operand& out = signature.AddOutput(0);
    for (Term term : (writes ? signature.inputs[0] : entries).terms()) {
      signature.AddDim(out, term.factor);
    }
    return absl::OkStatus();
  }

  static void AddKeptDims(Signature& signature, Operand& entries, FactorSet among = ~FactorSet{0}) {
    ForEach(signature.FactorsOf(Bit(kKept)) & among,
            [&](int factor) { signature.AddDim(entries, factor); });
  }
};

// coordinates(): the last dimension of the index lists coordinates in the leading dimensions.
class Coordinates : public Indexing {
 public:
  explicit Coordinates(std::vector<Expr>&&) {}

  absl::Status Bind(Signature& signature) const override {
    Operand& index = signature.inputs[1];
    if (index.rank == 0 || index.shape().back() == kUnknown) {
      return BadShape(signature, index, "needs a last dimension of known size, for coordinates");
    }
    SPMD_RETURN_IF_ERROR(AddIndexedFactors(signature, signature.inputs[0], index.shape().back()));
    Operand entries(0);
    for (int dim = 0; dim < index.rank; ++dim) {
      const bool last = dim + 1 == index.rank;
      const int factor = signature.AddFactor(index.sizes[dim], last ? Group::kWhole : kEntries);
      signature.AddTerm(index, dim, factor);
      if (!last) signature.AddDim(entries, factor);
    }
    AddKeptDims(signature, entries);
    return AddResult(signature, entries);
  }

  void TraceSamples(const Signature& signature, Trace& trace) const override {
    const Value which = trace.formula.Iota({trace.input_loops[1].back()});
    Value size = trace.formula.Iota({});
    for (int factor : LoopsOf(signature, kIndexed)) {
      size = Where(Equal(which, factor), SizeOf(factor, trace), size);
    }
    trace.inputs[1] = Scaled(trace.inputs[1], size);
  }

 private:
  Value Coordinate(const Signature&, Trace& trace, int i) const override {
    return Take(trace.inputs[1], {trace.input_loops[1].back()}, trace.formula.Number(i, true));
  }
};

// index_list(axes): a list of indices, which broadcast together, one for each of `axes` or else for
// each leading dimension; then any values to write. As in NumPy, the indices' dimensions take the
// place of the indexed ones if those are adjacent, and otherwise come first.
class IndexList : public Indexing {
 public:
  explicit IndexList(std::vector<Expr> arguments) : axes_(std::move(arguments[0])) {}

  absl::Status Bind(Signature& signature) const override {
    const absl::Span<Operand> indices(&signature.inputs[1],
                                      signature.inputs.size() + 1 - signature.form().inputs.size());
    SPMD_RETURN_IF_ERROR(AddAxes(signature, std::ssize(indices)));
    Broadcast broadcast;
    for (const Operand& index : indices) {
      SPMD_RETURN_IF_ERROR(broadcast.Include(signature, index, 0, index.rank));
    }
    broadcast.AddFactors(signature, kEntries);
    for (Operand& index : indices) broadcast.AddTerms(signature, index, 0, index.rank);
    Operand entries(0);
    const FactorSet indexed = signature.FactorsOf(Bit(kIndexed));
    const int first = std::countr_zero(indexed);
    const FactorSet before = std::has_single_bit((indexed >> first) + 1) ? Bit(first) - 1 : 0;
    AddKeptDims(signature, entries, before);
    broadcast.AddDims(signature, entries);
    AddKeptDims(signature, entries, ~before);
    return AddResult(signature, entries);
  }

  void TraceSamples(const Signature& signature, Trace& trace) const override {
    const Loops indexed = LoopsOf(signature, kIndexed);
    for (int i = 0; i < indexed.size(); ++i) {
      trace.inputs[1 + i] = Scaled(trace.inputs[1 + i], SizeOf(indexed[i], trace));
    }
  }

 private:
  absl::Status AddAxes(Signature& signature, int64_t count) const {
    Operand& x = signature.inputs[0];
    const absl::Span<const int64_t> axes = EvaluateList(axes_, signature);
    if (!axes.empty() &&
        (std::ssize(axes) != count || axes[0] < 0 || !std::ranges::is_sorted(axes))) {
      return Invalid(PathOf(axes_), "needs a dimension for each of the ", count,
                     " indices, ascending and not negative");
    }
    uint64_t dims = 0;
    SPMD_RETURN_IF_ERROR(ResolveAxes(axes, x.rank, axes_, dims));
    return AddIndexedFactors(signature, x, count, dims);
  }

  Value Coordinate(const Signature&, Trace& trace, int i) const override {
    return trace.inputs[1 + i];
  }

  Expr axes_;
};

// along_axis(axis): the index has the rank of the first input, and holds coordinates in `axis`. In
// another dimension it may be `narrow`, and then names only the leading part. If it is only read,
// the first input broadcasts.
class AlongAxis : public Indexing {
 public:
  explicit AlongAxis(std::vector<Expr> arguments) : axis_(std::move(arguments[0])) {}

  absl::Status Bind(Signature& signature) const override {
    Operand& x = signature.inputs[0];
    Operand& index = signature.inputs[1];
    if (index.rank != x.rank) {
      return BadShape(signature, index, absl::StrCat("needs rank ", x.rank, ", as the first has"));
    }
    int axis = 0;
    SPMD_RETURN_IF_ERROR(ResolveAxis(EvaluateInteger(axis_, signature), x.rank, axis_, axis));
    for (int dim = 0; dim < x.rank; ++dim) {
      const int64_t size = x.sizes[dim];
      const int64_t own = index.sizes[dim];
      if (dim == axis || (own != kUnknown && own < size)) {
        signature.AddTerm(x, dim, signature.AddFactor(size, kIndexed));
        signature.AddTerm(index, dim, signature.AddFactor(own, dim == axis ? kEntries : kNarrow));
        continue;
      }
      const bool repeats = size == 1 && own != 1 && signature.inputs.size() == 2;
      const int factor = signature.AddFactor(repeats ? own : size, kKept);
      if (!repeats) signature.AddTerm(x, dim, factor);
      SPMD_RETURN_IF_ERROR(Match(signature, index, dim, factor));
    }
    return AddResult(signature, index);
  }

  void TraceSamples(const Signature& signature, Trace& trace) const override {
    trace.inputs[1] = Scaled(trace.inputs[1], SizeOf(LoopsOf(signature, kEntries)[0] - 1, trace));
  }

 private:
  // The index's factor comes right after the one that it indexes.
  Value Coordinate(const Signature& signature, Trace& trace, int i) const override {
    const int own = LoopsOf(signature, kIndexed)[i] + 1;
    return signature.group_index(own) == kEntries ? trace.inputs[1] : trace.formula.Iota({own});
  }

  Expr axis_;
};

}  // namespace

std::vector<FamilyInfo> IndexingFamilies() {
  return {
      {"coordinates",
       "",
       "x, index -> out | x, index, values -> out",
       {"kept", "v", "n"},
       MakeFamily<Coordinates>},
      {"index_list",
       "l",
       "x, indices* -> out | x, indices*, values -> out",
       {"kept", "v", "n"},
       MakeFamily<IndexList>},
      {"along_axis",
       "n",
       "x, index -> out | x, index, values -> out",
       {"kept", "v", "n", "narrow"},
       MakeFamily<AlongAxis>},
  };
}

}  // namespace spmd

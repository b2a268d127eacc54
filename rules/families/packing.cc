// One tensor is packed from parts: along a ragged factor, or along a dimension that they lack.

#include <algorithm>
#include <utility>

#include "spmd/rules/families/helpers.h"
#include "spmd/rules/meaning/trace.h"

namespace spmd {
namespace {

enum PackingGroup { kKept = 1, kPacked };

// One factor for each dimension, with the factor's index the dimension's.
void AddPackedFactors(Signature& signature, int axis, Signature::Packing packing) {
  for (int dim = 0; dim < signature.inputs[0].rank; ++dim) {
    signature.AddFactor(kUnknown, dim == axis ? kPacked : kKept);
  }
  signature.SetRagged(axis, packing);
}

// Matches the first `rank` factors, other than a ragged one.
absl::Status MatchPart(Signature& signature, Operand& input, int rank) {
  if (input.rank != rank) {
    return BadShape(signature, input, absl::StrCat("needs rank ", rank, ", as the first has"));
  }
  for (int dim = 0; dim < input.rank; ++dim) {
    if (dim == signature.ragged()) {
      signature.AddTerm(input, dim, dim);
    } else {
      SPMD_RETURN_IF_ERROR(Match(signature, input, dim, dim));
    }
  }
  return absl::OkStatus();
}

void AddOutputOfLength(Signature& signature, int64_t length) {
  Operand& out = signature.AddOutput(0);
  for (int dim = 0; dim < signature.factor_count(); ++dim) signature.AddDim(out, dim);
  out.sizes[signature.ragged()] = length;
}

// concat(axis)
class Concat : public Family {
 public:
  explicit Concat(std::vector<Expr> arguments) : axis_(std::move(arguments[0])) {}

  absl::Status Bind(Signature& signature) const override {
    const int rank = signature.inputs[0].rank;
    int axis = 0;
    SPMD_RETURN_IF_ERROR(ResolveAxis(EvaluateInteger(axis_, signature), rank, axis_, axis));
    AddPackedFactors(signature, axis, Signature::kPackedOutput);
    int64_t length = 0;
    for (Operand& input : signature.inputs) {
      SPMD_RETURN_IF_ERROR(MatchPart(signature, input, rank));
      const int64_t part = input.sizes[axis];
      length = SizeSum(length, part);
    }
    if (length == kUnknown) signature.KeepWhole(axis);
    AddOutputOfLength(signature, length);
    return absl::OkStatus();
  }

  bool traces() const override { return true; }
  void TraceOutputs(const Signature& signature, Trace& trace) const override {
    std::vector<Part> parts;
    parts.reserve(trace.inputs.size());
    for (size_t i = 0; i < trace.inputs.size(); ++i) {
      parts.push_back({trace.inputs[i], trace.input_loops[i][signature.ragged()]});
    }
    trace.outputs[0] = Join(parts, trace.output_loops[0][signature.ragged()]);
  }

 private:
  Expr axis_;
};

// split(axis, sections, count): into `count` equal parts if that is positive, else into
// `sections`, of which one may be -1 and take what is left.
class Split : public Family {
 public:
  explicit Split(std::vector<Expr> arguments) : arguments_(std::move(arguments)) {}

  absl::Status Bind(Signature& signature) const override {
    Operand& x = signature.inputs[0];
    int axis = 0;
    SPMD_RETURN_IF_ERROR(
        ResolveAxis(EvaluateInteger(arguments_[0], signature), x.rank, arguments_[0], axis));
    const int64_t count = EvaluateInteger(arguments_[2], signature);
    const bool equal = count > 0 || arguments_[1].kind != Expr::kAttr;
    if (count > 0 && !EvaluateList(arguments_[1], signature).empty()) {
      return Invalid(PathOf(arguments_[2]), "cannot be given together with ", arguments_[1].text);
    }
    AddPackedFactors(signature, axis, equal ? Signature::kEqualParts : Signature::kPackedInput);
    SPMD_RETURN_IF_ERROR(MatchPart(signature, x, x.rank));
    const int64_t length = x.sizes[axis];
    if (length == kUnknown) signature.KeepWhole(axis);
    return equal ? AddEqualParts(signature, length, count) : AddSections(signature, length);
  }

  void FitAttrs(const Signature& signature, const CallShapes& shapes, Attrs& attrs) const override {
    if (signature.has_equal_parts()) return;
    Shape sections;
    for (const Shape& part : shapes.outputs) sections.push_back(part[signature.ragged()]);
    SetAttr(arguments_[1], {.list = std::move(sections)}, attrs);
  }

  bool traces() const override { return true; }
  void TraceOutputs(const Signature& signature, Trace& trace) const override {
    const int axis = signature.ragged();
    int64_t offset = 0;
    for (size_t i = 0; i < trace.outputs.size(); ++i) {
      const Value position = trace.formula.Iota({trace.output_loops[i][axis]});
      trace.outputs[i] = Take(trace.inputs[0], {trace.input_loops[0][axis]}, position + offset);
      offset += signature.outputs[i].sizes[axis];
    }
  }

 private:
  absl::Status AddEqualParts(Signature& signature, int64_t length, int64_t count) const {
    if (count < 1 || count > kMaxOperands || (length != kUnknown && length % count != 0)) {
      return Invalid(PathOf(arguments_[2]), "must be from 1 to ", kMaxOperands,
                     " and divide the size ", length, ", but is ", count);
    }
    for (int64_t i = 0; i < count; ++i) {
      AddOutputOfLength(signature, length == kUnknown ? kUnknown : length / count);
    }
    return absl::OkStatus();
  }

  absl::Status AddSections(Signature& signature, int64_t length) const {
    const absl::Span<const int64_t> sections = EvaluateList(arguments_[1], signature);
    const int64_t open = std::ranges::count(sections, -1);
    if (sections.empty() || sections.size() > kMaxOperands || open > 1 ||
        std::ranges::min(sections) < -1) {
      return Invalid(PathOf(arguments_[1]), "must list from 1 to ", kMaxOperands,
                     " sizes, of which one may be -1");
    }
    int64_t total = 0;
    for (int64_t size : sections) {
      total = SizeSum(total, std::max<int64_t>(size, 0));
    }
    if (length != kUnknown && (open == 0 ? total != length : total > length)) {
      return Invalid(PathOf(arguments_[1]), "add up to ", total, ", but the dimension has ",
                     length);
    }
    for (int64_t size : sections) {
      AddOutputOfLength(signature, size >= 0 || length == kUnknown ? size : length - total);
    }
    return absl::OkStatus();
  }

  std::vector<Expr> arguments_;
};

// stack(axis)
class Stack : public Family {
 public:
  explicit Stack(std::vector<Expr> arguments) : axis_(std::move(arguments[0])) {}

  absl::Status Bind(Signature& signature) const override {
    const int rank = signature.inputs[0].rank;
    int axis = 0;
    SPMD_RETURN_IF_ERROR(ResolveAxis(EvaluateInteger(axis_, signature), rank + 1, axis_, axis));
    for (int dim = 0; dim < rank; ++dim) signature.AddFactor(kUnknown, kKept);
    const int stacked = signature.AddFactor(std::ssize(signature.inputs), kPacked);
    for (Operand& input : signature.inputs) SPMD_RETURN_IF_ERROR(MatchPart(signature, input, rank));
    Operand& out = signature.AddOutput(0);
    for (int dim = 0; dim <= rank; ++dim) {
      signature.AddDim(out, dim == axis ? stacked : dim < axis ? dim : dim - 1);
    }
    return absl::OkStatus();
  }

  bool traces() const override { return true; }
  void TraceOutputs(const Signature& signature, Trace& trace) const override {
    const int unit = trace.formula.AddLoop(1);
    std::vector<Part> parts;
    parts.reserve(trace.inputs.size());
    for (Value input : trace.inputs) parts.push_back({input, unit});
    trace.outputs[0] = Join(parts, signature.factor_count() - 1);
  }

 private:
  Expr axis_;
};

// unbind(axis)
class Unbind : public Family {
 public:
  explicit Unbind(std::vector<Expr> arguments) : axis_(std::move(arguments[0])) {}

  absl::Status Bind(Signature& signature) const override {
    Operand& x = signature.inputs[0];
    int axis = 0;
    SPMD_RETURN_IF_ERROR(ResolveAxis(EvaluateInteger(axis_, signature), x.rank, axis_, axis));
    if (x.sizes[axis] < 1 || x.sizes[axis] > kMaxOperands) {
      return BadShape(signature, x,
                      absl::StrCat("needs a known size from 1 to ", kMaxOperands, " in dimension ",
                                   axis, ", which gives the number of outputs"));
    }
    for (int dim = 0; dim < x.rank; ++dim) {
      signature.AddTerm(x, dim, signature.AddFactor(x.sizes[dim], dim == axis ? kPacked : kKept));
    }
    for (int64_t i = 0; i < x.sizes[axis]; ++i) {
      Operand& out = signature.AddOutput(0);
      for (int dim = 0; dim < x.rank; ++dim) {
        if (dim != axis) signature.AddDim(out, dim);
      }
    }
    return absl::OkStatus();
  }

  bool traces() const override { return true; }
  void TraceOutputs(const Signature& signature, Trace& trace) const override {
    const int axis = std::countr_zero(signature.FactorsOf(Bit(kPacked)));
    for (int i = 0; i < trace.outputs.size(); ++i) {
      trace.outputs[i] = Take(trace.inputs[0], {axis}, trace.formula.Number(i, true));
    }
  }

 private:
  Expr axis_;
};

}  // namespace

std::vector<FamilyInfo> PackingFamilies() {
  return {
      {"concat", "n", "x* -> out", {"kept", "packed"}, MakeFamily<Concat>},
      {"split", "nln", "x -> out*", {"kept", "packed"}, MakeFamily<Split>},
      {"stack", "n", "x* -> out", {"kept", "stacked"}, MakeFamily<Stack>},
      {"unbind", "n", "x -> out*", {"kept", "unbound"}, MakeFamily<Unbind>},
  };
}

}  // namespace spmd

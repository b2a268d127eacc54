// Families in which each dimension is one factor, and attributes say which are kept and where.

#include <utility>

#include "spmd/rules/families/helpers.h"

namespace spmd {
namespace {

enum DimensionGroup { kKept = 1, kReduced, kRepeated = kReduced, kSpared = kReduced };

// reduction(axes, keepdim, all): no axis also means all. Every output has the same shape.
class Reduction : public Family {
 public:
  explicit Reduction(std::vector<Expr> arguments) : arguments_(std::move(arguments)) {}

  absl::Status Bind(Signature& signature) const override {
    Operand& x = signature.inputs[0];
    const absl::Span<const int64_t> axes = EvaluateList(arguments_[0], signature);
    uint64_t reduced = ~uint64_t{0};
    if (!axes.empty() && EvaluateInteger(arguments_[2], signature) == 0) {
      // Paddle lets a scalar be reduced over axis 0 or -1.
      SPMD_RETURN_IF_ERROR(ResolveAxes(axes, std::max(x.rank, 1), arguments_[0], reduced));
    }
    for (int dim = 0; dim < x.rank; ++dim) {
      const int group = Contains(reduced, dim) ? kReduced : kKept;
      signature.AddTerm(x, dim, signature.AddFactor(x.sizes[dim], group));
    }
    const bool keep = EvaluateInteger(arguments_[1], signature) != 0;
    for (int formal = 0; formal < signature.form().outputs.size(); ++formal) {
      Operand& out = signature.AddOutput(formal);
      for (int dim = 0; dim < x.rank; ++dim) {
        if (!Contains(reduced, dim)) {
          signature.AddDim(out, dim);
        } else if (keep) {
          signature.AddSize(out, 1);
        }
      }
    }
    return absl::OkStatus();
  }

 private:
  std::vector<Expr> arguments_;
};

// transpose(perm)
class Transpose : public Family {
 public:
  explicit Transpose(std::vector<Expr> arguments) : perm_(std::move(arguments[0])) {}

  absl::Status Bind(Signature& signature) const override {
    Operand& x = signature.inputs[0];
    const absl::Span<const int64_t> perm = EvaluateList(perm_, signature);
    if (perm.size() != x.rank) {
      return Invalid(PathOf(perm_), "has ", perm.size(), " entries for a tensor of rank ", x.rank);
    }
    uint64_t dims = 0;
    SPMD_RETURN_IF_ERROR(ResolveAxes(perm, x.rank, perm_, dims));
    AddFactors(signature, x, kKept);
    Operand& out = signature.AddOutput(0);
    for (int64_t axis : perm) signature.AddDim(out, axis < 0 ? axis + x.rank : axis);
    return absl::OkStatus();
  }

 private:
  Expr perm_;
};

// unsqueeze(axes): as in Paddle, each axis counts in the shape that those before it have made.
class Unsqueeze : public Family {
 public:
  explicit Unsqueeze(std::vector<Expr> arguments) : axes_(std::move(arguments[0])) {}

  absl::Status Bind(Signature& signature) const override {
    Operand& x = signature.inputs[0];
    int rank = x.rank;
    uint64_t added = 0;
    for (int64_t axis : EvaluateList(axes_, signature)) {
      if (++rank > kMaxRank)
        return Invalid(PathOf(axes_), "makes more than ", kMaxRank, " dimensions");
      int dim = 0;
      SPMD_RETURN_IF_ERROR(ResolveAxis(axis, rank, axes_, dim));
      const uint64_t before = added & (Bit(dim) - 1);
      added = before | Bit(dim) | (added - before) << 1;
    }
    int factor = AddFactors(signature, x, kKept);
    Operand& out = signature.AddOutput(0);
    for (int dim = 0; dim < rank; ++dim) {
      if (Contains(added, dim)) {
        signature.AddSize(out, 1);
      } else {
        signature.AddDim(out, factor++);
      }
    }
    return absl::OkStatus();
  }

 private:
  Expr axes_;
};

// squeeze(axes): drops the dimensions of size 1 among `axes`, or among all if there is no axis. A
// named dimension of unknown size is taken to have size 1.
class Squeeze : public Family {
 public:
  explicit Squeeze(std::vector<Expr> arguments) : axes_(std::move(arguments[0])) {}

  absl::Status Bind(Signature& signature) const override {
    Operand& x = signature.inputs[0];
    const absl::Span<const int64_t> axes = EvaluateList(axes_, signature);
    uint64_t named = axes.empty() ? ~uint64_t{0} : 0;
    for (int64_t axis : axes) {
      int dim = 0;
      SPMD_RETURN_IF_ERROR(ResolveAxis(axis, std::max(x.rank, 1), axes_, dim));
      named |= Bit(dim);
    }
    uint64_t dropped = 0;
    for (int dim = 0; dim < x.rank; ++dim) {
      if (x.sizes[dim] == 1 || (x.sizes[dim] == kUnknown && !axes.empty())) dropped |= Bit(dim);
    }
    dropped &= named;
    Operand& out = signature.AddOutput(0);
    for (int dim = 0; dim < x.rank; ++dim) {
      if (!Contains(dropped, dim)) {
        // No `axes` can tell a shard of size 1 to drop nothing.
        const int group = dropped == 0 && Contains(named, dim) ? kSpared : kKept;
        const int factor = signature.AddFactor(x.sizes[dim], group);
        signature.AddTerm(x, dim, factor);
        signature.AddDim(out, factor);
      } else if (x.sizes[dim] == kUnknown) {
        signature.AddTerm(x, dim, signature.AddFactor(1, Group::kWhole));
      }
    }
    return absl::OkStatus();
  }

  void FitAttrs(const Signature& signature, const CallShapes&, Attrs& attrs) const override {
    const Operand& x = signature.inputs[0];
    const absl::Span<const Term> terms = x.terms();
    Shape dropped;
    for (int dim = 0; dim < x.rank; ++dim) {
      const auto term = std::ranges::find(terms, dim, &Term::dim);
      if (term == terms.end() || signature.group_index(term->factor) == Group::kWhole) {
        dropped.push_back(dim);
      }
    }
    if (!dropped.empty()) SetAttr(axes_, {.list = std::move(dropped)}, attrs);
  }

 private:
  Expr axes_;
};

// flatten(first, last): a scalar becomes a vector.
class Flatten : public Family {
 public:
  explicit Flatten(std::vector<Expr> arguments) : arguments_(std::move(arguments)) {}

  absl::Status Bind(Signature& signature) const override {
    Operand& x = signature.inputs[0];
    Operand& out = signature.AddOutput(0);
    if (x.rank == 0) {
      signature.AddSize(out, 1);
      return absl::OkStatus();
    }
    int first = 0;
    int last = 0;
    SPMD_RETURN_IF_ERROR(
        ResolveAxis(EvaluateInteger(arguments_[0], signature), x.rank, arguments_[0], first));
    SPMD_RETURN_IF_ERROR(
        ResolveAxis(EvaluateInteger(arguments_[1], signature), x.rank, arguments_[1], last));
    if (last < first) {
      return Invalid(PathOf(arguments_[1]), "names dimension ", last, ", which is before ", first);
    }
    for (int dim = 0; dim < x.rank; ++dim) {
      if (dim <= first || dim > last) signature.AddSize(out, 1);
      // Beside a factor of size 1, the others could only be cut evenly.
      if (x.sizes[dim] == 1 && dim >= first && dim <= last && first < last) continue;
      const int factor = signature.AddFactor(x.sizes[dim], kKept);
      signature.AddTerm(x, dim, factor);
      signature.ExtendDim(out, factor);
    }
    return absl::OkStatus();
  }

 private:
  std::vector<Expr> arguments_;
};

// tile(repeats): the shape and `repeats` are aligned at their ends.
class Tile : public Family {
 public:
  explicit Tile(std::vector<Expr> arguments) : repeats_(std::move(arguments[0])) {}

  absl::Status Bind(Signature& signature) const override {
    Operand& x = signature.inputs[0];
    const absl::Span<const int64_t> repeats = EvaluateList(repeats_, signature);
    if (repeats.size() > kMaxRank) return Within(PathOf(repeats_), CheckShape(repeats));
    Operand& out = signature.AddOutput(0);
    for (int back = std::max<int>(x.rank, repeats.size()); back > 0; --back) {
      const int64_t times = back <= repeats.size() ? repeats[repeats.size() - back] : 1;
      if (times < 0) return Invalid(PathOf(repeats_), "cannot repeat ", times, " times");
      signature.AddSize(out, 1);
      if (times != 1) signature.ExtendDim(out, signature.AddFactor(times, kRepeated));
      const int dim = x.rank - back;
      if (dim < 0 || (x.sizes[dim] == 1 && times != 1)) continue;
      const int factor = signature.AddFactor(x.sizes[dim], kKept);
      signature.AddTerm(x, dim, factor);
      signature.ExtendDim(out, factor);
    }
    return absl::OkStatus();
  }

  void FitAttrs(const Signature& signature, const CallShapes& shapes, Attrs& attrs) const override {
    const absl::Span<const int64_t> given = EvaluateList(repeats_, signature);
    Shape repeats(given.begin(), given.end());
    const Shape& from = shapes.inputs[0];
    for (size_t back = 1; back <= repeats.size(); ++back) {
      const int64_t own = back <= from.size() ? from[from.size() - back] : 1;
      if (own > 0) repeats[repeats.size() - back] = *(shapes.outputs[0].end() - back) / own;
    }
    SetAttr(repeats_, {.list = std::move(repeats)}, attrs);
  }

 private:
  Expr repeats_;
};

// expand(shape): broadcasts the first input to the shape of the second or, without one, to `shape`,
// in which -1 keeps a size.
class Expand : public Family {
 public:
  explicit Expand(std::vector<Expr> arguments) : shape_(std::move(arguments[0])) {}

  absl::Status Bind(Signature& signature) const override {
    Operand& x = signature.inputs[0];
    Operand* like = HasModel(signature) ? &signature.inputs[1] : nullptr;
    const absl::Span<const int64_t> shape =
        like != nullptr ? like->shape() : EvaluateList(shape_, signature);
    if (shape.size() > kMaxRank) return Within(PathOf(shape_), CheckShape(shape));
    const int added = static_cast<int>(shape.size()) - x.rank;
    Operand& out = signature.AddOutput(0);
    for (int dim = 0; dim < shape.size(); ++dim) {
      int64_t size = shape[dim];
      const int64_t own = dim >= added ? x.sizes[dim - added] : 1;
      if (size == kUnknown && dim >= added && (like == nullptr || own != 1)) size = own;
      if (size < 0 && like == nullptr && (size != kUnknown || dim < added)) {
        return Invalid(PathOf(shape_), size, " is not a size for dimension ", dim);
      }
      signature.AddDim(out, signature.AddFactor(size, own == 1 && size != 1 ? kRepeated : kKept));
    }
    if (like != nullptr) SPMD_RETURN_IF_ERROR(BroadcastTo(signature, *like, out));
    return BroadcastTo(signature, x, out);
  }

  void FitAttrs(const Signature&, const CallShapes& shapes, Attrs& attrs) const override {
    SetAttr(shape_, {.list = shapes.outputs[0]}, attrs);
  }

 private:
  static bool HasModel(const Signature& signature) {
    return signature.inputs.size() > 1 && signature.inputs[1].present;
  }

  Expr shape_;
};

// shaped(shape): an output that is made from no input.
class Shaped : public Family {
 public:
  explicit Shaped(std::vector<Expr> arguments) : shape_(std::move(arguments[0])) {}

  absl::Status Bind(Signature& signature) const override {
    const absl::Span<const int64_t> shape = EvaluateList(shape_, signature);
    SPMD_RETURN_IF_ERROR(Within(PathOf(shape_), CheckShape(shape)));
    Operand& out = signature.AddOutput(0);
    for (int64_t size : shape) {
      if (size == kUnknown) return Invalid(PathOf(shape_), "needs known sizes");
      signature.AddDim(out, signature.AddFactor(size, kKept));
    }
    return absl::OkStatus();
  }

  void FitAttrs(const Signature&, const CallShapes& shapes, Attrs& attrs) const override {
    SetAttr(shape_, {.list = shapes.outputs[0]}, attrs);
  }

 private:
  Expr shape_;
};

}  // namespace

std::vector<FamilyInfo> DimensionFamilies() {
  return {
      {"reduction", "lnn", "x -> out, ...", {"kept", "r"}, MakeFamily<Reduction>},
      {"transpose", "l", "x -> out", {"kept"}, MakeFamily<Transpose>},
      {"unsqueeze", "l", "x -> out", {"kept"}, MakeFamily<Unsqueeze>},
      {"squeeze", "l", "x -> out", {"kept", "spared"}, MakeFamily<Squeeze>},
      {"flatten", "nn", "x -> out", {"kept"}, MakeFamily<Flatten>},
      {"tile", "l", "x -> out", {"kept", "repeated"}, MakeFamily<Tile>},
      {"expand", "l", "x -> out | x, model? -> out", {"kept", "repeated"}, MakeFamily<Expand>},
      {"shaped", "l", " -> out", {"kept"}, MakeFamily<Shaped>},
  };
}

}  // namespace spmd

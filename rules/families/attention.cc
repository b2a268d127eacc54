// Attention and rotary embedding, whose operands may have different numbers of heads.

#include <numeric>
#include <utility>

#include "spmd/rules/families/helpers.h"

namespace spmd {
namespace {

constexpr int kRank = 4;
constexpr int kHeadDim = 2;

// The factors of one dimension, of which either may be kNoFactor.
struct Pair {
  int major = kNoFactor;
  int minor = kNoFactor;
};

void AddTerms(Signature& signature, Operand& input, int dim, Pair pair) {
  for (int factor : {pair.major, pair.minor}) {
    if (factor != kNoFactor) signature.AddTerm(input, dim, factor);
  }
}

void AddDims(Signature& signature, Operand& output, std::initializer_list<Pair> dims) {
  for (Pair pair : dims) {
    signature.AddSize(output, 1);
    for (int factor : {pair.major, pair.minor}) {
      if (factor != kNoFactor) signature.ExtendDim(output, factor);
    }
  }
}

// Like Match, but the input may have size 1 there.
absl::Status MatchOrRepeat(Signature& signature, Operand& input, int dim, int factor) {
  if (dim < 0 || (input.sizes[dim] == 1 && signature.size(factor) != 1)) return absl::OkStatus();
  return Match(signature, input, dim, factor);
}

absl::Status CheckRanks(const Signature& signature) {
  for (int slot = 0; slot < 3; ++slot) {
    const Operand& input = signature.inputs[slot];
    if (input.present && input.rank != kRank) {
      return BadShape(signature, input, "needs 4 dimensions: batch, sequence, heads and features");
    }
  }
  return absl::OkStatus();
}

// attention(mask, seed, bounded, heads_first): the inputs are q, k and v, and `mask` and `seed`
// name two more, or one of those for none. The mask broadcasts to [batch, heads, queries, keys] or,
// if `bounded`, is [batch, heads, keys, bounds]; its heads are those of q or of k. The outputs are
// the result and, if wanted, the weights and one value for each query.
//
// The heads of q are (g, r): each of the g heads of k and v serves r of them.
class Attention : public Family {
 public:
  explicit Attention(std::vector<Expr> arguments) : arguments_(std::move(arguments)) {}

  absl::Status Bind(Signature& signature) const override {
    SPMD_RETURN_IF_ERROR(CheckRanks(signature));
    Operand& q = signature.inputs[0];
    Operand& k = signature.inputs[1];
    Operand& v = signature.inputs[2];
    Factors f = {.b = signature.AddFactor(q.sizes[0], kBatch)};
    SPMD_RETURN_IF_ERROR(AddHeads(signature, f.heads));
    const int head_dim = HeadDim(signature);
    const int row_dim = 3 - head_dim;
    f.s = signature.AddFactor(q.sizes[row_dim], kQueries);
    f.t = signature.AddFactor(k.sizes[row_dim], kKeys);
    const int d = signature.AddFactor(q.sizes[3], kDepth);
    const int e = signature.AddFactor(v.sizes[3], kValueDepth);

    for (Operand* input : {&q, &k, &v}) {
      const Pair heads = input == &q ? f.heads : Pair{f.heads.major};
      SPMD_RETURN_IF_ERROR(Match(signature, *input, 0, f.b));
      if (head_dim < row_dim) AddTerms(signature, *input, head_dim, heads);
      SPMD_RETURN_IF_ERROR(Match(signature, *input, row_dim, input == &q ? f.s : f.t));
      if (head_dim > row_dim) AddTerms(signature, *input, head_dim, heads);
      SPMD_RETURN_IF_ERROR(Match(signature, *input, 3, input == &v ? e : d));
    }
    if (Operand* mask = Named(signature, 0)) SPMD_RETURN_IF_ERROR(MatchMask(signature, *mask, f));
    if (Operand* seed = Named(signature, 1)) AddFactors(signature, *seed, kSeed);

    std::array<Pair, 2> middle = {Pair{f.s}, f.heads};
    if (head_dim < row_dim) std::swap(middle[0], middle[1]);
    AddDims(signature, signature.AddOutput(0), {{f.b}, middle[0], middle[1], {e}});
    if (signature.form().outputs.size() == 1) return absl::OkStatus();
    if (Operand& weights = signature.AddOutput(1); weights.present) {
      AddDims(signature, weights, {{f.b}, f.heads, {f.s}, {f.t}});
    }
    AddDims(signature, signature.AddOutput(2), {{f.b}, f.heads, {f.s}});
    return absl::OkStatus();
  }

 private:
  enum { kBatch = 1, kGroups, kRepeats, kQueries, kKeys, kDepth, kValueDepth, kBounds, kSeed };

  struct Factors {
    int b, s, t;
    Pair heads;
  };

  int HeadDim(const Signature& signature) const {
    return EvaluateInteger(arguments_[3], signature) != 0 ? 1 : kHeadDim;
  }
  int64_t HeadsOf(const Signature& signature, int slot) const {
    return signature.inputs[slot].sizes[HeadDim(signature)];
  }

  Operand* Named(Signature& signature, int argument) const {
    const Expr& name = arguments_[argument];
    if (name.kind != Expr::kInput || name.index < 3) return nullptr;
    return signature.inputs[name.index].present ? &signature.inputs[name.index] : nullptr;
  }

  // A factor of size 1 is left out, so that the other may be cut unevenly.
  absl::Status AddHeads(Signature& signature, Pair& heads) const {
    const int64_t all = HeadsOf(signature, 0);
    const int64_t of_k = HeadsOf(signature, 1);
    const int64_t of_v = HeadsOf(signature, 2);
    if (of_k != of_v && of_k != kUnknown && of_v != kUnknown) {
      return BadShape(signature, signature.inputs[2], absl::StrCat("needs ", of_k, " heads, as k"));
    }
    const int64_t groups = std::max(of_k, of_v);
    int64_t repeats = kUnknown;
    if (all != kUnknown && groups != kUnknown) {
      repeats = groups == 0 ? 1 : all / groups;
      if (repeats * groups != all) {
        return BadShape(signature, signature.inputs[0],
                        absl::StrCat("needs a multiple of the ", groups, " heads of k and v"));
      }
    }
    if (groups != 1 || repeats == 1) heads.major = signature.AddFactor(groups, kGroups);
    if (repeats != 1) heads.minor = signature.AddFactor(repeats, kRepeats);
    return absl::OkStatus();
  }

  absl::Status MatchMask(Signature& signature, Operand& mask, const Factors& f) const {
    const bool bounded = EvaluateInteger(arguments_[2], signature) != 0;
    if (mask.rank > kRank || (bounded && mask.rank < kRank)) {
      return BadShape(signature, mask, "needs 4 dimensions");
    }
    const int batch_dim = mask.rank - kRank;
    SPMD_RETURN_IF_ERROR(MatchOrRepeat(signature, mask, batch_dim, f.b));
    if (const int dim = batch_dim + 1; dim >= 0 && mask.sizes[dim] != 1) {
      const int64_t all = HeadsOf(signature, 0);
      const bool of_k = mask.sizes[dim] != all && mask.sizes[dim] != kUnknown &&
                        mask.sizes[dim] == HeadsOf(signature, 1);
      if (!of_k && mask.sizes[dim] != all && std::min(mask.sizes[dim], all) != kUnknown) {
        return BadShape(signature, mask, "needs one head, or as many as q or k has");
      }
      AddTerms(signature, mask, dim, of_k ? Pair{f.heads.major} : f.heads);
    }
    if (bounded) {
      SPMD_RETURN_IF_ERROR(Match(signature, mask, 2, f.t));
      return Match(signature, mask, 3, signature.AddFactor(kUnknown, kBounds));
    }
    SPMD_RETURN_IF_ERROR(MatchOrRepeat(signature, mask, batch_dim + 2, f.s));
    return MatchOrRepeat(signature, mask, batch_dim + 3, f.t);
  }

  std::vector<Expr> arguments_;
};

// rotary(time_major, adjacent, aligned): the inputs are q, k, v, the tables of sines and cosines,
// and the positions. The features are (p, two) if pairs are `adjacent`, and else (two, p). The
// tables' rows are the sequence if they are `aligned`, and else the factor n.
//
// Heads are (g, r), where g divides every operand's count and each has an r of its own. So k and v
// are cut as attention needs them, even over more devices than they have heads.
class Rotary : public Family {
 public:
  explicit Rotary(std::vector<Expr> arguments) : arguments_(std::move(arguments)) {}

  absl::Status Bind(Signature& signature) const override {
    SPMD_RETURN_IF_ERROR(CheckRanks(signature));
    const int64_t depth = signature.inputs[0].sizes[3];
    if (depth > 0 && depth % 2 != 0) {
      return BadShape(signature, signature.inputs[0], "needs an even size in its last dimension");
    }
    Factors f = {.b = signature.AddFactor(kUnknown, kBatch), .common = CommonHeads(signature)};
    if (f.common != 0) f.g = signature.AddFactor(f.common, kGroups);
    f.s = signature.AddFactor(kUnknown, kSequence);
    f.p = signature.AddFactor(depth == kUnknown ? kUnknown : depth / 2, kPairs);
    const int two = signature.AddFactor(2, kTwo);
    f.features = Flag(signature, 1) ? Pair{f.p, two} : Pair{two, f.p};

    std::array<Pair, 3> heads;
    for (int slot = 0; slot < 3; ++slot) {
      SPMD_RETURN_IF_ERROR(MatchRotated(signature, slot, f, heads[slot]));
    }
    SPMD_RETURN_IF_ERROR(MatchPositions(signature, f));
    for (int slot = 0; slot < 3; ++slot) {
      Operand& out = signature.AddOutput(slot);
      if (!out.present) continue;
      const Pair leading = Leading(signature, f);
      AddDims(signature, out, {{leading.major}, {leading.minor}, heads[slot], f.features});
    }
    return absl::OkStatus();
  }

 private:
  enum { kBatch = 1, kSequence, kGroups, kPairs, kTwo, kRows, kFirstRepeats };

  struct Factors {
    int b, s, p;
    int g = kNoFactor;
    int64_t common;
    Pair features;
  };

  bool Flag(const Signature& signature, int argument) const {
    return Evaluate(arguments_[argument], signature) != 0;
  }
  Pair Leading(const Signature& signature, const Factors& f) const {
    return Flag(signature, 0) ? Pair{f.s, f.b} : Pair{f.b, f.s};
  }

  // The size of g, or 0 if each operand's heads are better off as a factor of their own. Counts
  // that are all unknown can be cut alike even if they differ.
  static int64_t CommonHeads(const Signature& signature) {
    int64_t common = 0;
    bool known = false;
    for (int slot = 0; slot < 3; ++slot) {
      const Operand& input = signature.inputs[slot];
      if (!input.present) continue;
      known |= input.sizes[kHeadDim] != kUnknown;
      common = std::gcd(common, std::max<int64_t>(input.sizes[kHeadDim], 1));
    }
    return !known ? kUnknown : common > 1 ? common : 0;
  }

  static absl::Status MatchFeatures(Signature& signature, Operand& input, const Factors& f) {
    const int64_t size = input.sizes[input.rank - 1];
    if (size != kUnknown && (size % 2 != 0 || !signature.Unify(f.p, size / 2))) {
      return BadShape(signature, input, "needs the same even size as q in its last dimension");
    }
    AddTerms(signature, input, input.rank - 1, f.features);
    return absl::OkStatus();
  }

  absl::Status MatchRotated(Signature& signature, int slot, const Factors& f, Pair& heads) const {
    Operand& input = signature.inputs[slot];
    if (!input.present) return absl::OkStatus();
    const Pair leading = Leading(signature, f);
    SPMD_RETURN_IF_ERROR(Match(signature, input, 0, leading.major));
    SPMD_RETURN_IF_ERROR(Match(signature, input, 1, leading.minor));
    heads.major = f.g;
    if (const int64_t count = input.sizes[kHeadDim]; f.g == kNoFactor || count != f.common) {
      heads.minor =
          signature.AddFactor(count / std::max<int64_t>(f.common, 1), kFirstRepeats + slot);
    }
    AddTerms(signature, input, kHeadDim, heads);
    return MatchFeatures(signature, input, f);
  }

  absl::Status MatchPositions(Signature& signature, const Factors& f) const {
    Operand& positions = signature.inputs[5];
    if (positions.present) {
      if (positions.rank != 2) return BadShape(signature, positions, "must be [batch, sequence]");
      SPMD_RETURN_IF_ERROR(MatchOrRepeat(signature, positions, 0, f.b));
      SPMD_RETURN_IF_ERROR(Match(signature, positions, 1, f.s));
    }
    if (signature.inputs[3].present != signature.inputs[4].present) {
      return Invalid("inputs", "give the tables of both sines and cosines, or neither");
    }
    int rows = Flag(signature, 2) ? f.s : kNoFactor;
    for (Operand* table : {&signature.inputs[3], &signature.inputs[4]}) {
      if (!table->present) continue;
      if (table->rank != 2 && (table->rank != kRank || table->sizes[kHeadDim] != 1)) {
        return BadShape(signature, *table, "must be [rows, features] or [1, rows, 1, features]");
      }
      if (rows == kNoFactor) rows = signature.AddFactor(kUnknown, kRows);
      SPMD_RETURN_IF_ERROR(MatchOrRepeat(signature, *table, table->rank - kRank, f.b));
      SPMD_RETURN_IF_ERROR(Match(signature, *table, table->rank == 2 ? 0 : 1, rows));
      SPMD_RETURN_IF_ERROR(MatchFeatures(signature, *table, f));
    }
    return absl::OkStatus();
  }

  std::vector<Expr> arguments_;
};

}  // namespace

std::vector<FamilyInfo> AttentionFamilies() {
  return {{"attention",
           "oonn",
           "q, k, v, mask?, seed? -> out, weights?, totals? | q, k, v, mask? -> out",
           {"b", "g", "r", "s", "t", "d", "e", "bounds", "seed"},
           MakeFamily<Attention>},
          {"rotary",
           "nnn",
           "q, k?, v?, sin?, cos?, positions? -> q, k?, v?",
           {"b", "s", "g", "p", "two", "n", "rq", "rk", "rv"},
           MakeFamily<Rotary>}};
}

}  // namespace spmd

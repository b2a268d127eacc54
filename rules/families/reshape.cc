// Reshapes: both shapes are split into the largest factors that they share.

#include <algorithm>
#include <numeric>
#include <utility>

#include "spmd/rules/families/helpers.h"
#include "spmd/rules/meaning/trace.h"

namespace spmd {
namespace {

constexpr int kShared = 1;

using Sizes = absl::InlinedVector<int64_t, kMaxRank>;

// Stands distinct primes in for unknown sizes, so that the arithmetic on sizes needs no special
// case: whatever has one of them as a divisor is unknown.
class StandIns {
 public:
  // A new one that divides none of the sizes in use.
  int64_t Next(absl::Span<const int64_t> from, absl::Span<const int64_t> to) {
    const auto divides = [&](int64_t size) { return size > 0 && size % last_ == 0; };
    do {
      ++last_;
    } while (!IsPrime(last_) || std::ranges::any_of(from, divides) ||
             std::ranges::any_of(to, divides));
    product_ = SizeProduct(product_, last_);
    return last_;
  }

  bool any() const { return product_ > 1; }
  int64_t Real(int64_t size) const {
    return any() && size > 0 && std::gcd(size, product_) > 1 ? kUnknown : size;
  }

 private:
  static bool IsPrime(int64_t number) {
    for (int64_t divisor = 2; divisor * divisor <= number; ++divisor) {
      if (number % divisor == 0) return false;
    }
    return true;
  }

  int64_t last_ = 1;
  int64_t product_ = 1;
};

// Walks one side's dimensions. Places are products of sizes, counted from the major end.
struct Side {
  Operand& operand;
  absl::Span<const int64_t> sizes;
  int dim = 0;
  int64_t start = 1;    // of the dimension
  int64_t covered = 1;  // by its terms so far

  bool done() const { return dim == sizes.size(); }
  int64_t size() const { return sizes[dim]; }
  int64_t end() const { return start * size(); }
};

// The common divisor of two places; mostly one divides the other.
int64_t Gcd(int64_t a, int64_t b) {
  if (a > b) std::swap(a, b);
  return a == b || b % a == 0 ? a : std::gcd(a, b);
}

class Factoring {
 public:
  Factoring(Signature& signature, const StandIns& stand_ins)
      : signature_(signature), stand_ins_(stand_ins) {}

  // Two dimensions share the places that lie in both and nest with the ends of both.
  void Run(Side from, Side to) {
    while (!from.done() || !to.done()) {
      const bool both = !from.done() && !to.done();
      const bool from_unit = !from.done() && from.size() == 1;
      const bool to_unit = !to.done() && to.size() == 1;
      if (from_unit && to_unit && from.start == to.start) {
        Share(from, to, 1);
        Leave(from);
        Leave(to);
      } else if (from_unit || to_unit || !both) {
        Leave(from_unit || to.done() ? from : to);
      } else {
        Overlap(from, to);
      }
    }
  }

 private:
  void Overlap(Side& from, Side& to) {
    const int64_t from_end = from.end();
    const int64_t to_end = to.end();
    const int64_t end = Gcd(from_end, to_end);
    const int64_t start = from.start == to.start
                              ? from.start
                              : SizeProduct(from.start / Gcd(from.start, to.start), to.start);
    if (start < end && end % start == 0) {
      Cover(from, start);
      Cover(to, start);
      Share(from, to, end / start);
      from.covered = to.covered = end;
    }
    if (from_end <= to_end) Leave(from);
    if (to_end <= from_end) Leave(to);
  }

  void Share(Side& from, Side& to, int64_t size) {
    const int factor = signature_.AddFactor(stand_ins_.Real(size), kShared);
    signature_.AddTerm(from.operand, from.dim, factor);
    signature_.AddTerm(to.operand, to.dim, factor);
  }

  // What the other side does not share becomes a factor that is never cut.
  void Cover(Side& side, int64_t place) {
    if (side.covered == place) return;
    const int64_t size = stand_ins_.Real(place / side.covered);
    signature_.AddTerm(side.operand, side.dim, signature_.AddFactor(size, Group::kWhole));
    side.covered = place;
  }

  void Leave(Side& side) {
    side.start = side.end();
    Cover(side, side.start);
    ++side.dim;
  }

  Signature& signature_;
  const StandIns& stand_ins_;
};

// Adds the output of shape `to` and the factors, for as many elements as `from` has.
void AddReshaped(Signature& signature, const Sizes& from, const Sizes& to,
                 const StandIns& stand_ins) {
  Operand& x = signature.inputs[0];
  Operand& out = signature.AddOutput(0);
  for (int64_t size : to) signature.AddSize(out, stand_ins.Real(size));
  if (Elements(from) == 0) {
    AddFactors(signature, x, Group::kWhole);
    AddFactors(signature, out, Group::kWhole);
  } else {
    Factoring(signature, stand_ins).Run({x, from}, {out, to});
  }
}

// reshape(shape): as in Paddle, 0 copies the input's size and one -1 takes what is left. For an
// empty input and no -1, a 0 is a size.
class Reshape : public Family {
 public:
  explicit Reshape(std::vector<Expr> arguments) : shape_(std::move(arguments[0])) {}

  absl::Status Bind(Signature& signature) const override {
    const Operand& x = signature.inputs[0];
    const absl::Span<const int64_t> shape = EvaluateList(shape_, signature);
    if (shape.size() > kMaxRank) return Within("attrs", CheckShape(shape));
    Sizes from(x.shape().begin(), x.shape().end());
    Sizes to(shape.begin(), shape.end());
    if (std::ranges::contains(from, 0) && !std::ranges::contains(from, kUnknown) && !to.empty() &&
        std::ranges::min(to) == 0) {
      AddReshaped(signature, from, to, StandIns());
      return absl::OkStatus();
    }
    int open = -1;
    for (int dim = 0; dim < to.size(); ++dim) {
      if (to[dim] < -1 || (to[dim] == 0 && dim >= x.rank) || (to[dim] == -1 && open >= 0)) {
        return Invalid(PathOf(shape_), "entry ", dim, " cannot be ", to[dim],
                       "; a 0 copies the input's size there, and only one entry can be -1");
      }
      if (to[dim] == -1) open = dim;
    }
    if (open >= 0) to[open] = 1;
    StandIns stand_ins;
    uint64_t guessed = 0;
    if (std::ranges::contains(from, kUnknown))
      guessed = ChooseUnknowns(from, to, open >= 0, stand_ins);
    for (int dim = 0; dim < to.size(); ++dim) {
      if (to[dim] == 0) to[dim] = from[dim];
    }
    const int64_t elements = Elements(from);
    if (const int64_t rest = Elements(to); open >= 0 && rest > 0) to[open] = elements / rest;
    if (Elements(to) != elements || elements > kMaxElements) {
      return BadShape(signature, x,
                      "does not have the number of elements that " + PathOf(shape_) + " needs");
    }
    AddReshaped(signature, from, to, stand_ins);
    for (size_t i = 0; guessed != 0 && i < x.term_count; ++i) {
      if (Contains(guessed, x.term_array[i].dim)) signature.KeepWhole(x.term_array[i].factor);
    }
    return absl::OkStatus();
  }

  void FitAttrs(const Signature& signature, const CallShapes& shapes, Attrs& attrs) const override {
    Shape shape = shapes.outputs[0];
    const absl::Span<const int64_t> given = EvaluateList(shape_, signature);
    for (size_t dim = 0; dim < shape.size(); ++dim) {
      if (signature.outputs[0].sizes[dim] == kUnknown) shape[dim] = given[dim];
    }
    SetAttr(shape_, {.list = std::move(shape)}, attrs);
  }

  bool traces() const override { return true; }
  void TraceOutputs(const Signature&, Trace& trace) const override {
    trace.outputs[0] = Reinterpret(trace.inputs[0], trace.output_loops[0]);
  }

 private:
  // The first unknown size that is not copied takes the divisor that `to` needs, and nothing more
  // unless `to` has an open entry. If another could supply that divisor as well, the dimensions
  // from the first to the last such one have guessed factors, and are returned as a bit mask.
  static uint64_t ChooseUnknowns(Sizes& from, const Sizes& to, bool open, StandIns& stand_ins) {
    const auto copied = [&](size_t dim) { return dim < to.size() && to[dim] == 0; };
    int64_t have = 1;
    int64_t need = 1;
    uint64_t unknowns = 0;
    for (size_t dim = 0; dim < from.size(); ++dim) {
      if (copied(dim)) continue;
      if (from[dim] > 0) have = SizeProduct(have, from[dim]);
      unknowns |= from[dim] == kUnknown ? Bit(dim) : 0;
    }
    for (int64_t size : to) need = SizeProduct(need, std::max<int64_t>(size, 1));
    int64_t lacking = need / std::gcd(need, have);
    const bool guess = lacking > 1 && std::popcount(unknowns) > 1;
    for (size_t dim = 0; dim < from.size(); ++dim) {
      if (from[dim] != kUnknown) continue;
      const bool solved = !copied(dim) && !open;
      const int64_t multiple = copied(dim) ? 1 : std::exchange(lacking, 1);
      from[dim] = solved ? multiple : SizeProduct(multiple, stand_ins.Next(from, to));
    }
    return guess ? Bit(std::bit_width(unknowns)) - Bit(std::countr_zero(unknowns)) : 0;
  }

  Expr shape_;
};

}  // namespace

std::vector<FamilyInfo> ReshapeFamilies() {
  return {{"reshape", "l", "x -> out", {"shared"}, MakeFamily<Reshape>}};
}

}  // namespace spmd

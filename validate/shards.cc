#include "spmd/validate/shards.h"

#include <cmath>
#include <cstring>
#include <utility>

#include "spmd/region.h"

namespace spmd {
namespace {

// The grid has this many steps on each side of 0. Floats step by an eighth, so that even bfloat16
// holds the sum of many.
constexpr int64_t kSteps = 16;
double StepOf(DType dtype) { return IsFloat(dtype) ? 0.125 : 1; }

// Splits one element of a tensor into terms, each of which goes to its own buffer.
class Splitter {
 public:
  Splitter(const Buffer& whole, int64_t count, Random& random, double scale)
      : whole_(whole), terms_(count, whole), random_(random), scale_(scale) {}

  std::vector<Buffer> Split(Reduce reduce) && {
    for (index_ = 0; index_ < whole_.size(); ++index_) {
      holder_ = random_.Below(std::ssize(terms_));
      if (reduce == Reduce::kProd) {
        SplitProduct();
      } else if (IsAdditive(reduce)) {
        SplitSum(reduce == Reduce::kAvg);
      } else {
        SplitExtreme(reduce == Reduce::kMax || reduce == Reduce::kAny ? -1 : 1);
      }
    }
    return std::move(terms_);
  }

 private:
  // Adds `steps` of the grid to a term. Returns whether that was exact.
  bool Shift(Buffer& term, int64_t steps) const {
    if (!IsFloat(term.dtype())) {
      term.SetInteger(index_, Apply(Function::kAdd, term.GetInteger(index_), steps, 0));
      return true;
    }
    const double before = term.Get(index_);
    const double shift = static_cast<double>(steps) * StepOf(term.dtype()) * scale_;
    term.Set(index_, before + shift);
    return !std::isfinite(before) || term.Get(index_) - shift == before;
  }

  // Terms trade random amounts in a ring, so the amounts cancel and every running sum stays small.
  void SplitSum(bool average) {
    int64_t received = 0;
    for (int64_t i = 0; i < std::ssize(terms_); ++i) {
      if (!average && i != holder_) terms_[i].Set(index_, 0);
    }
    for (int64_t i = 0; i < std::ssize(terms_); ++i) {
      const int64_t given = i + 1 == std::ssize(terms_) ? 0 : random_.Between(-kSteps, kSteps);
      if (!Shift(terms_[i], received - given)) return SplitOffGrid(average);
      received = given;
    }
  }

  // For a value that a trade would round. Doubling is exact: 2v - v is v, and 2v + 0 is v + v.
  void SplitOffGrid(bool average) {
    const double value = whole_.Get(index_);
    for (Buffer& term : terms_) term.Set(index_, average ? value : 0);
    terms_[holder_].Set(index_, 2 * value);
    terms_[(holder_ + 1) % terms_.size()].Set(index_, average ? 0 : -value);
  }

  // The same ring, with factors that are signs and, for floats, powers of two.
  void SplitProduct() {
    constexpr double kFactors[] = {1, -1, 2, -2};
    double received = 1;
    for (int64_t i = 0; i < std::ssize(terms_); ++i) {
      const bool last = i + 1 == std::ssize(terms_);
      const double given = last ? 1 : kFactors[random_.Below(IsFloat(whole_.dtype()) ? 4 : 2)];
      terms_[i].Set(index_, (i == holder_ ? whole_.Get(index_) : 1) * received / given);
      received = given;
    }
  }

  // One term is the value, and the others lie to the side of it that `direction` gives.
  void SplitExtreme(int direction) {
    const double value = whole_.Get(index_);
    const int64_t reach = whole_.dtype() == DType::kBool ? 1 : kSteps;
    for (int64_t i = 0; i < std::ssize(terms_); ++i) {
      if (i == holder_) continue;
      const int64_t steps = direction * random_.Between(0, reach);
      Shift(terms_[i], steps);
      const bool wrapped = (terms_[i].Get(index_) - value) * direction < 0;
      if (wrapped) terms_[i].Set(index_, value);
      // An empty shard's term is the identity.
      if (IsFloat(whole_.dtype()) && random_.OneIn(8)) terms_[i].Set(index_, direction * HUGE_VAL);
    }
  }

  const Buffer& whole_;
  std::vector<Buffer> terms_;
  Random& random_;
  double scale_;
  int64_t index_ = 0;   // the element that is being split
  int64_t holder_ = 0;  // the term that starts with its value
};

Buffer Select(const Buffer& whole, const std::vector<int64_t>& indices) {
  Buffer shard(whole.dtype(), std::ssize(indices));
  const size_t item = ItemBytes(whole.dtype());
  for (size_t i = 0; i < indices.size(); ++i) {
    std::memcpy(shard.data() + i * item, whole.data() + indices[i] * item, item);
  }
  return shard;
}

}  // namespace

// Were extremes common, every long shard would hold one, and a missing max or `any` would not show.
Buffer Draw(DType dtype, int64_t count, Random& random, double scale) {
  constexpr int64_t kLong = 32;
  const double step = IsFloat(dtype) ? StepOf(dtype) * scale : 1;
  const int64_t low = dtype == DType::kBool || dtype == DType::kUint8 ? 0 : -kSteps;
  const int64_t high = dtype == DType::kBool ? 1 : kSteps;
  int64_t common_low = low;
  int64_t common_high = high;
  if (count >= kLong && dtype != DType::kBool) {
    common_low += 2;
    common_high -= 2;
  } else if (count >= kLong) {  // in turn: mixed, nearly all false, nearly all true
    if (const int64_t turn = random.NextTurn() % 3; turn > 0) common_low = common_high = turn - 1;
  }
  Buffer values(dtype, count);
  for (int64_t i = 0; i < count; ++i) {
    values.Set(i, static_cast<double>(random.Between(common_low, common_high)) * step);
  }
  if (count >= kLong) {
    for (int64_t extreme : {low, high})
      values.Set(random.Below(count), static_cast<double>(extreme) * step);
  }
  return values;
}

std::vector<Buffer> Distribute(const Buffer& whole, const TensorSpec& tensor, const Mesh& mesh,
                               Random& random, double scale) {
  const Layout& layout = tensor.layout;
  std::vector<Buffer> terms;
  if (layout.is_partial()) {
    terms = Splitter(whole, GroupSize(layout.partial()), random, scale).Split(layout.reduce());
  }
  std::vector<Buffer> shards;
  shards.reserve(mesh.size());
  for (int64_t position = 0; position < mesh.size(); ++position) {
    const Buffer& term =
        terms.empty() ? whole : terms[mesh.IndexInGroup(position, layout.partial())];
    shards.push_back(layout.is_cut() ? Select(term, HeldIndices(tensor, mesh, position)) : term);
  }
  return shards;
}

Function Folding(Reduce reduce) {
  if (IsAdditive(reduce)) return Function::kAdd;
  if (reduce == Reduce::kProd || reduce == Reduce::kAll) return Function::kMultiply;
  return reduce == Reduce::kMin ? Function::kMinimum : Function::kMaximum;
}

Buffer Assemble(const std::vector<Buffer>& shards, const TensorSpec& tensor, const Mesh& mesh) {
  const Layout& layout = tensor.layout;
  Buffer whole(tensor.dtype, Elements(tensor.shape));
  const Function fold = Folding(layout.reduce());
  for (int64_t position : mesh.Group(0, PartsOf(layout.all_cuts()))) {
    const std::vector<int64_t> group = mesh.Group(position, layout.partial());
    const std::vector<int64_t> indices = HeldIndices(tensor, mesh, position);
    for (int64_t i = 0; i < std::ssize(indices); ++i) {
      double number = shards[position].Get(i);
      int64_t integer = shards[position].GetInteger(i);
      for (size_t member = 1; member < group.size(); ++member) {
        number = Apply(fold, number, shards[group[member]].Get(i), 0.0);
        integer = Apply(fold, integer, shards[group[member]].GetInteger(i), int64_t{0});
      }
      if (layout.reduce() == Reduce::kAvg) number /= static_cast<double>(group.size());
      IsFloat(tensor.dtype) ? whole.Set(indices[i], number) : whole.SetInteger(indices[i], integer);
    }
  }
  return whole;
}

std::vector<int64_t> HeldIndices(const TensorSpec& tensor, const Mesh& mesh, int64_t position) {
  if (Elements(tensor.shape) == 0) return {};
  std::vector<int64_t> indices = {0};
  const Region region = HeldRegion(tensor.shape, tensor.layout, mesh, position);
  for (int dim = 0; dim < tensor.rank(); ++dim) {
    std::vector<int64_t> longer;
    longer.reserve(indices.size() * Length(region[dim]));
    for (int64_t outer : indices) {
      for (const Interval& interval : region[dim]) {
        for (int64_t i = interval.begin; i < interval.end; ++i) {
          longer.push_back(outer * tensor.shape[dim] + i);
        }
      }
    }
    indices = std::move(longer);
  }
  return indices;
}

}  // namespace spmd

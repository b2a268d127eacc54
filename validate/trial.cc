#include "spmd/validate/trial.h"

#include <algorithm>
#include <numeric>
#include <utility>
#include <vector>

#include "spmd/error.h"
#include "spmd/pieces.h"
#include "spmd/rules/resize.h"
#include "spmd/validate/shrink_cuts.h"

namespace spmd {
namespace {

// Gives `tensors` the shapes of `resized`, and keeps their layouts.
bool Follow(Operands& tensors, const Operands& resized, FollowCuts follow) {
  for (size_t i = 0; i < std::min(tensors.size(), resized.size()); ++i) {
    if (!tensors[i]) continue;
    TensorSpec& tensor = *tensors[i];
    if (!resized[i] || resized[i]->rank() != tensor.rank()) return false;
    for (int dim = 0; dim < tensor.layout.cut_rank(); ++dim) {
      const std::optional<CutList> cuts =
          follow(tensor.shape[dim], tensor.layout.cuts(dim), resized[i]->shape[dim]);
      if (!cuts) return false;
      tensor.layout.SetCuts(dim, *cuts);
    }
    tensor.shape = resized[i]->shape;
  }
  return true;
}

bool Follow(Decision& decision, const Decision& resized, FollowCuts follow) {
  return Follow(decision.inputs, resized.inputs, follow) &&
         Follow(decision.outputs, resized.outputs, follow) &&
         Follow(decision.output_grads, resized.outputs, follow) &&
         Follow(decision.input_grads, resized.inputs, follow);
}

// Renews the answer after the tensors have changed. Fails unless the rule gives the same layouts.
bool Reanswer(Trial& trial) {
  Decision answer;
  for (const Query& asked : {AskAgain(trial.query, trial.answer), trial.query}) {
    if (!Infer(asked, answer).ok() || !SameTensors(answer, trial.answer)) continue;
    trial.answer = std::move(answer);
    return true;
  }
  return false;
}

// A number that every group of devices that cuts `size` divides.
int64_t Period(const Trial& trial, const FreeSize& size) {
  const Query& query = trial.query;
  int64_t period = 1;
  const auto include = [&](const Operands& tensors, FreeSize::Place place) {
    if (place.operand >= tensors.size() || !tensors[place.operand]) return;
    period = std::lcm(period, GroupSize(PartsOf(tensors[place.operand]->layout.cuts(place.dim))));
  };
  for (FreeSize::Place place : size.places) {
    include(place.output ? query.outputs : query.inputs, place);
    include(place.output ? trial.answer.outputs : trial.answer.inputs, place);
    if (place.output) include(query.output_grads, place);
    if (place.output && trial.claim) include(trial.claim->outputs, place);
  }
  return period;
}

std::vector<int64_t> ValuesOf(const std::vector<FreeSize>& sizes) {
  std::vector<int64_t> values;
  values.reserve(sizes.size());
  for (const FreeSize& size : sizes) values.push_back(size.value);
  return values;
}

// Inputs count first: a smaller window gives a larger output, until the input shrinks too.
std::pair<double, double> Bulk(const Trial& trial) {
  return {HeldElements({.inputs = trial.answer.inputs}), HeldElements(trial.answer)};
}

class Shrinker {
 public:
  explicit Shrinker(Trial& trial) : trial_(trial) {}

  // Makes the trial smaller; false if it cannot. One size's change may free another that was stuck.
  absl::StatusOr<bool> Step() {
    SPMD_ASSIGN_OR_RETURN(sizes_, FreeSizes(trial_.query));
    if (sizes_.size() > kMaxRank && !std::exchange(tried_all_, true) && ShrinkAll()) return true;
    if (ShrinkLargest()) return true;
    stuck_.clear();
    return ShrinkLargest();
  }

 private:
  bool ShrinkLargest() {
    std::vector<size_t> order(sizes_.size());
    std::iota(order.begin(), order.end(), 0);
    std::ranges::stable_sort(order, std::greater(), [&](size_t i) { return sizes_[i].value; });
    stuck_.resize(sizes_.size());
    for (size_t index : order) {
      if (stuck_[index] || effort_left_ <= 0) continue;
      if (ShrinkSize(index)) return true;
      stuck_[index] = true;
    }
    return false;
  }

  // Sizes that are equal may have to stay so, as the parts of equal blocks do, so each new value is
  // tried for the one size and then for all that equal it.
  bool ShrinkSize(size_t index) {
    const int64_t value = sizes_[index].value;
    for (int64_t smaller : SmallerSizes(value, Period(trial_, sizes_[index]))) {
      std::vector<int64_t> values = ValuesOf(sizes_);
      values[index] = smaller;
      if (Try(values)) return true;
      if (!std::ranges::contains(values, value)) continue;
      std::ranges::replace(values, value, smaller);
      if (Try(values)) return true;
    }
    return false;
  }

  // For long lists of operands. The largest size stays ahead, so that unequal blocks stay unequal.
  bool ShrinkAll() {
    const int64_t largest = std::ranges::max(ValuesOf(sizes_));
    for (const int64_t rounds : {2, 4, 8, 16, 64}) {
      std::vector<int64_t> values;
      for (const FreeSize& size : sizes_) {
        const int64_t period = Period(trial_, size);
        const int64_t ahead = size.value == largest ? 1 : 0;
        values.push_back(std::min(size.value, size.value % period + (rounds + ahead) * period));
      }
      if (Try(values)) return true;
    }
    return false;
  }

  bool Try(const std::vector<int64_t>& values) {
    for (const bool fewer : {false, true}) {
      effort_left_ -= std::ssize(trial_.answer.inputs) + std::ssize(trial_.answer.outputs);
      BlockResize blocks{fewer};
      for (size_t i = 0; i < values.size(); ++i) {
        if (values[i] != sizes_[i].value) blocks.sizes[sizes_[i].value] = values[i];
      }
      std::optional<Trial> shrunk = AtSizes(
          trial_, values,
          [&](int64_t from, Cuts cuts, int64_t to) { return ResizeCuts(from, cuts, to, blocks); });
      if (shrunk && shrunk->answer.cooperative == trial_.answer.cooperative &&
          Bulk(*shrunk) < Bulk(trial_)) {
        trial_ = *std::move(shrunk);
        return true;
      }
    }
    return false;
  }

  Trial& trial_;
  std::vector<FreeSize> sizes_;
  std::vector<bool> stuck_;  // by size
  bool tried_all_ = false;
  int64_t effort_left_ = 50000;  // counted in tensors resized; it bounds the time of a refusal
};

bool HasUnknownSize(const Operands& tensors) {
  return std::ranges::any_of(tensors, [](const std::optional<TensorSpec>& tensor) {
    return tensor && Elements(tensor->shape) == kUnknown;
  });
}

int64_t SizeFor(int64_t period, int64_t rounds, bool uneven) {
  return rounds * period + (uneven ? std::max<int64_t>(period - 1, 1) : 0);
}

std::optional<CutList> SameCuts(int64_t, Cuts cuts, int64_t new_size) {
  CutList same(cuts.begin(), cuts.end());
  SimplifyCuts(new_size, same);
  return same;
}

}  // namespace

absl::StatusOr<Trial> Claimed(const Query& query, const Decision& claim) {
  const Direction direction =
      query.direction == Direction::kGrad ? Direction::kGrad : Direction::kForward;
  Trial trial{{query.op, direction, query.attrs, claim.inputs, {}, claim.output_grads}};
  SPMD_RETURN_IF_ERROR(Infer(trial.query, trial.answer));
  trial.claim = Decision{claim.inputs, claim.outputs, claim.output_grads, claim.input_grads};
  return trial;
}

absl::StatusOr<Trial> AsItStands(const Query& query, const Decision& decision) {
  Trial trial{query};
  const bool same = Infer(query, trial.answer).ok() && SameTensors(trial.answer, decision) &&
                    trial.answer.cooperative == decision.cooperative;
  return same ? std::move(trial) : Claimed(query, decision);
}

Query AskAgain(const Query& query, const Decision& decision) {
  Query again = query;
  if (query.direction == Direction::kBackward) {
    again.outputs = decision.outputs;
  } else {
    again.inputs = decision.inputs;
    again.output_grads = decision.output_grads;
  }
  return again;
}

bool SameTensors(const Decision& a, const Decision& b) {
  return a.inputs == b.inputs && a.outputs == b.outputs && a.output_grads == b.output_grads &&
         a.input_grads == b.input_grads;
}

std::optional<Trial> AtSizes(Trial trial, const std::vector<int64_t>& values, FollowCuts follow) {
  absl::StatusOr<Query> resized = Resized(trial.query, values);
  Decision shapes;
  if (!resized.ok() || !Infer(*resized, shapes).ok()) return std::nullopt;
  Query& query = trial.query;
  query.attrs = std::move(resized->attrs);
  if (!Follow(query.inputs, shapes.inputs, follow) ||
      !Follow(query.outputs, shapes.outputs, follow) ||
      !Follow(query.output_grads, shapes.outputs, follow) ||
      !Follow(trial.answer, shapes, follow) ||
      (trial.claim && !Follow(*trial.claim, shapes, follow))) {
    return std::nullopt;
  }
  if (!Reanswer(trial)) return std::nullopt;
  return trial;
}

std::optional<Trial> Widened(Trial trial) {
  bool floats = false;
  const auto widen = [&](std::initializer_list<Operands*> sides) {
    for (Operands* side : sides) {
      for (std::optional<TensorSpec>& tensor : *side) {
        if (!tensor || !IsFloat(tensor->dtype)) continue;
        tensor->dtype = DType::kFloat64;
        floats = true;
      }
    }
  };
  widen({&trial.query.inputs, &trial.query.outputs, &trial.query.output_grads});
  for (Decision* decision : {&trial.answer, trial.claim ? &*trial.claim : &trial.answer}) {
    widen({&decision->inputs, &decision->outputs, &decision->output_grads, &decision->input_grads});
  }
  if (!floats || !Reanswer(trial)) return std::nullopt;
  return trial;
}

absl::StatusOr<Trial> WithKnownSizes(Trial trial) {
  if (!HasUnknownSize(trial.query.inputs)) return trial;
  SPMD_ASSIGN_OR_RETURN(const std::vector<FreeSize> sizes, FreeSizes(trial.query));
  // Later tries have more divisors, or room for a window or a slice: in all the unknown sizes, or,
  // as that may pass the limit on elements, in one.
  const size_t singles = std::min<size_t>(sizes.size(), kMaxRank);
  for (const int64_t rounds : {2, 3, 4, 12, 24, 120, 1024, 5040, 65536, 1 << 24}) {
    for (size_t only = 0; only <= singles; ++only) {
      for (const bool uneven : {true, false}) {
        std::vector<int64_t> values = ValuesOf(sizes);
        for (size_t i = 0; i < sizes.size(); ++i) {
          if (values[i] != kUnknown) continue;
          values[i] =
              SizeFor(Period(trial, sizes[i]), only == 0 || only == i + 1 ? rounds : 2, uneven);
        }
        std::optional<Trial> known = AtSizes(trial, values, SameCuts);
        if (known && !HasUnknownSize(known->query.inputs)) return *std::move(known);
      }
    }
  }
  return Invalid("inputs",
                 "found no values for the unknown sizes that the op accepts with these "
                 "layouts; give the sizes");
}

absl::StatusOr<Trial> Shrunk(Trial trial, double work, RunSize& size) {
  Shrinker shrinker(trial);
  for (bool shrinking = true;;) {
    const double held = HeldElements(trial.answer);
    if (held <= work || !shrinking) {
      SPMD_ASSIGN_OR_RETURN(size, ReferenceSize(trial.query));
      size = {size.work + held, size.elements + held};
      if (size.work <= work || !shrinking) return trial;
    }
    SPMD_ASSIGN_OR_RETURN(shrinking, shrinker.Step());
  }
}

}  // namespace spmd

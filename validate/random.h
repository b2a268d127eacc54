// Random choices that are the same on every platform.
#pragma once

#include <cstdint>
#include <iterator>
#include <utility>

#include "spmd/function.h"

namespace spmd {

class Random {
 public:
  explicit Random(int64_t seed) : seed_(seed) {}

  // From 0 up to, but not including, `count`.
  int64_t Below(int64_t count) {
    return static_cast<int64_t>(Uniform(seed_, counter_++) * static_cast<double>(count));
  }
  // Both ends are included.
  int64_t Between(int64_t low, int64_t high) { return low + Below(high - low + 1); }
  double Real(double low, double high) { return low + (high - low) * Uniform(seed_, counter_++); }
  bool OneIn(int64_t count) { return Below(count) == 0; }
  // 0, then 1, and so on: for choices that must all come up within a few draws.
  int64_t NextTurn() { return turn_++; }

  // Requires that there is a choice.
  template <typename Choices>
  auto& Pick(Choices& choices) {
    return choices[Below(std::ssize(choices))];
  }

  template <typename Items>
  void Shuffle(Items& items) {
    for (int64_t i = std::ssize(items); i > 1; --i) std::swap(items[i - 1], items[Below(i)]);
  }

 private:
  int64_t seed_;
  int64_t counter_ = 0;
  int64_t turn_ = 0;
};

}  // namespace spmd

// Holds what a run sent against what was declared.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"

#include "spmd/validate/verdict.h"

namespace spmd {

inline bool SameBytes(double a, double b) { return std::abs(a - b) <= 1e-9 * std::min(a, b); }

// What the busiest device is to receive in the collectives that have this label.
struct Charge {
  std::string label;
  double bytes = 0;
  // An op's own exchange goes where its data say, so there `bytes` bounds the devices' mean.
  bool inside_op = false;
};

class Traffic {
 public:
  Traffic(const Program& program, const RunResult& run);

  // Collectives in a loop are taken trip by trip, and those that never ran pass.
  void Check(const Charge& charge, Verdict& verdict) const;

 private:
  struct Received {
    int instructions = 0;
    int calls = 0;
    double bytes = 0;
    bool exchanges = false;
  };

  absl::flat_hash_map<std::string, std::vector<Received>> received_;  // by label, then by device
};

}  // namespace spmd

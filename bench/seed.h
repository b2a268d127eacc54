// What the benchmarks' random inputs are drawn from.
#pragma once

#include <cstdlib>

namespace spmd {

// `./dev bench --peers` sets SPMD_BENCH_SEED anew for each run.
inline unsigned BenchSeed() {
  const char* seed = std::getenv("SPMD_BENCH_SEED");
  return seed == nullptr ? 1 : std::strtoul(seed, nullptr, 10);
}

}  // namespace spmd

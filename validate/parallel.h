// Spreads independent jobs over threads.
#pragma once

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <thread>
#include <vector>

namespace spmd {

// Calls `job(index, on_caller)` for each index below `count`, starting them in order. The caller's
// thread is one of the `threads`; 0 is one for each core.
template <typename Job>
void InParallel(int64_t count, int threads, Job job) {
  std::atomic<int64_t> next = 0;
  const auto work = [&](bool on_caller) {
    for (int64_t index = next++; index < count; index = next++) job(index, on_caller);
  };
  const int64_t wanted = threads > 0 ? threads : std::thread::hardware_concurrency();
  std::vector<std::thread> helpers;
  while (std::ssize(helpers) + 1 < std::min(wanted, count)) helpers.emplace_back(work, false);
  work(true);
  for (std::thread& helper : helpers) helper.join();
}

}  // namespace spmd

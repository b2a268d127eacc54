// Uncached planning, by mesh rank, of the requests in reshards.jsonl or in the file that
// SPMD_BENCH_RESHARDS names. The mesh of rank 5 has 131,072 devices.
#include <benchmark/benchmark.h>

#include <algorithm>
#include <chrono>
#include <cstdlib>
#include <fstream>
#include <vector>

#include "spmd/frontend/request_reader.h"
#include "spmd/frontend/reshard_request.h"
#include "spmd/reshard/traffic.h"

namespace spmd {
namespace {

std::vector<ReshardRequest> Requests(int64_t mesh_rank, const ReshardFlags& flags) {
  const char* drawn = std::getenv("SPMD_BENCH_RESHARDS");
  std::ifstream file(drawn == nullptr ? SPMD_BENCH_FOLDER "/reshards.jsonl" : drawn);
  RequestReader reader(file);
  std::vector<ReshardRequest> requests;
  while (const auto json = reader.Next()) {
    ReshardRequest request = ReadReshard(json->value(), flags).value();
    if (request.reshard.mesh.rank() == mesh_rank) requests.push_back(std::move(request));
  }
  return requests;
}

double Median(std::vector<double> values) {
  std::ranges::sort(values);
  return values[values.size() / 2];
}

// An iteration takes each request once, so no request warms the branch predictor for itself. The
// counters are over requests, each at its median time.
template <typename Call>
void TimeEach(benchmark::State& state, const ReshardFlags& flags, Call call) {
  using Clock = std::chrono::steady_clock;
  const std::vector<ReshardRequest> requests = Requests(state.range(0), flags);
  std::vector<std::vector<double>> times(requests.size());
  for (auto _ : state) {
    for (size_t i = 0; i < requests.size(); ++i) {
      const Clock::time_point start = Clock::now();
      benchmark::DoNotOptimize(call(requests[i].reshard, requests[i].options));
      times[i].push_back(std::chrono::duration<double, std::micro>(Clock::now() - start).count());
    }
  }
  std::vector<double> medians(times.size());
  std::ranges::transform(times, medians.begin(), Median);
  state.counters["median_us"] = Median(medians);
  state.counters["worst_us"] = std::ranges::max(medians);
}

void PlanReshards(benchmark::State& state, const ReshardFlags& flags) {
  TimeEach(state, flags, [](const Reshard& reshard, const ReshardOptions& options) {
    return PlanReshard(reshard, options).value().bytes;
  });
}

void BoundReshards(benchmark::State& state) {
  TimeEach(state, {}, [](const Reshard& reshard, const ReshardOptions&) {
    return LeastBytes(reshard.mesh, reshard.from, reshard.to);
  });
}

void EachRank(benchmark::internal::Benchmark* benchmark) {
  benchmark->ArgName("rank")->DenseRange(1, 5)->Unit(benchmark::kMicrosecond);
}

BENCHMARK_CAPTURE(PlanReshards, any_steps, {})->Apply(EachRank);
BENCHMARK_CAPTURE(PlanReshards, portable, {.portable = true})->Apply(EachRank);
BENCHMARK_CAPTURE(PlanReshards, infiniband, {.network = "infiniband"})->Apply(EachRank);
BENCHMARK(BoundReshards)->Apply(EachRank);

}  // namespace
}  // namespace spmd

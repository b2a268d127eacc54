// Whole graphs: a Llama-3 training step with AdamW, sharded from annotations and by search.
#include <benchmark/benchmark.h>

#include "llama.h"

#include "spmd/graph/planner.h"
#include "spmd/graph/planning/stages.h"
#include "spmd/graph/search.h"
#include "spmd/graph/summary.h"

namespace spmd {
namespace {

PlanSpec AdamWOn(absl::string_view mesh) {
  return {.mesh = *ParseMesh(mesh), .training = {.optimizer = Optimizer::kAdamW}};
}

PlanSpec Megatron() {
  PlanSpec spec = AdamWOn("dp=8,tp=8");
  spec.shard = MegatronAnnotations(spec.mesh);
  return spec;
}

// What Shardy's propagation does, and the partitioning too: the training step is already there.
void CompleteAndPartition(benchmark::State& state) {
  const PlanSpec spec = Megatron();
  const Graph step =
      TrainingStep(LlamaBuilder({.layers = state.range(0)}).Build(), spec.training).value();
  for (auto _ : state) benchmark::DoNotOptimize(planning::CompleteAndPartition(step, spec).value());
  state.counters["nodes"] = static_cast<double>(step.nodes.size());
}
BENCHMARK(CompleteAndPartition)
    ->ArgName("layers")
    ->Arg(2)
    ->Arg(32)
    ->Arg(320)
    ->Unit(benchmark::kMillisecond);

// From a copy of the model to the plan's summary.
void PlanTrainingStep(benchmark::State& state) {
  const Graph model = LlamaBuilder({.layers = state.range(0)}).Build();
  for (auto _ : state)
    benchmark::DoNotOptimize(Summarize(PlanGraph(model, Megatron(), true).value()));
}
BENCHMARK(PlanTrainingStep)->ArgName("layers")->Arg(32)->Arg(320)->Unit(benchmark::kMillisecond);

void Search(benchmark::State& state, LlamaSizes sizes, const char* mesh, double memory_limit) {
  const Graph model = LlamaBuilder(sizes).Build();
  PlanSpec spec = AdamWOn(mesh);
  spec.memory_limit = static_cast<int64_t>(memory_limit);
  for (auto _ : state) {
    const SearchResult found = SearchGraph(model, spec, {.train = true}).value();
    state.counters["over_bound"] = Summarize(found.plan).seconds / found.lower_bound_seconds;
  }
}
BENCHMARK_CAPTURE(Search, 8B_8x8_80GB, {}, "8x8", 80e9)->Unit(benchmark::kMillisecond);
BENCHMARK_CAPTURE(Search, 8B_8x8_8GB, {}, "8x8", 8e9)->Unit(benchmark::kMillisecond);
BENCHMARK_CAPTURE(Search, 405B_8x8x8_80GB, kLlama405B, "8x8x8", 80e9)
    ->Unit(benchmark::kMillisecond);
BENCHMARK_CAPTURE(Search, 405B_8x8x8_30GB, kLlama405B, "8x8x8", 30e9)
    ->Unit(benchmark::kMillisecond);

}  // namespace
}  // namespace spmd

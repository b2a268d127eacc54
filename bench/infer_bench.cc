// Times Infer, shape inference included, on queries that all differ in shapes and layouts.

#include <benchmark/benchmark.h>

#include <algorithm>
#include <random>
#include <string>
#include <vector>

#include "seed.h"

#include "spmd/rules/infer.h"
#include "spmd/rules/registry.h"
#include "spmd/rules/resize.h"
#include "spmd/text.h"

namespace spmd {
namespace {

constexpr size_t kQueries = 256;
constexpr const char* kMeshes[] = {"8", "2x4", "2x2x2", "2x2x2x4"};

// The calls that bench/peers times on DTensor, under its names for them.
struct Call {
  const char* name;
  const char* op;
  const char* words;
  bool can_conflict = true;
};
constexpr Call kCalls[] = {
    {"mm", "matmul", "[64,32] [32,128]"},
    {"bmm", "matmul", "[32,64,32] [32,32,128]"},
    {"add", "add", "[32,64,128] [32,64,128]"},
    {"softmax", "softmax", "[32,64,128]"},
    {"split", "split_with_num", "[32,64,128] num=2 axis=2"},
    {"view", "reshape", "[32,64,128] shape=[2048,128]", false},
    {"layer_norm", "layer_norm", "[32,64,128] [128] [128] begin_norm_axis=2"},
    {"embedding", "embedding", "i64[32,64] [1024,128]"},
    {"sum", "sum", "[32,64,128] axis=[1]", false},
    {"cat", "concat", "[32,64,128] [32,64,128] axis=2"},
    {"cross_entropy", "softmax_with_cross_entropy", "[32,64,1024] i64[32,64,1]"},
};

// Each axis cuts a random dimension or, now and then, is partial or idle.
void DrawLayout(const Mesh& mesh, std::mt19937& random, TensorSpec& tensor) {
  std::vector<CutList> cuts(tensor.rank());
  AxisParts partial;
  for (int axis = 0; axis < mesh.rank(); ++axis) {
    const int choice = static_cast<int>(random() % (tensor.rank() + 2));
    if (choice < tensor.rank()) {
      cuts[choice].push_back(Cut::By(mesh.Axis(axis)));
    } else if (choice == tensor.rank() && IsFloat(tensor.dtype)) {
      partial.push_back(mesh.Axis(axis));
    }
  }
  for (int dim = 0; dim < tensor.rank(); ++dim) tensor.layout.SetCuts(dim, cuts[dim]);
  tensor.layout.SetPartial(partial, Reduce::kSum);
}

Query DrawQuery(const Query& call, const Mesh& mesh, std::mt19937& random) {
  const std::vector<FreeSize> sizes = FreeSizes(call).value();
  std::vector<int64_t> values;
  values.reserve(sizes.size());
  for (const FreeSize& size : sizes) {
    values.push_back(size.value > 1 ? size.value * static_cast<int64_t>(1 + random() % 4)
                                    : size.value);
  }
  Query query = Resized(call, values).value_or(call);
  for (std::optional<TensorSpec>& input : query.inputs) {
    if (input) DrawLayout(mesh, random, *input);
  }
  return query;
}

// Whether an input loses a cut or a pending reduction.
bool Conflicts(const Query& query, const Decision& decision) {
  for (size_t i = 0; i < query.inputs.size(); ++i) {
    if (!query.inputs[i]) continue;
    const Layout& given = query.inputs[i]->layout;
    const Layout& needed = decision.inputs[i]->layout;
    if (!std::ranges::includes(needed.partial(), given.partial())) return true;
    for (int dim = 0; dim < given.cut_rank(); ++dim) {
      if (needed.cuts(dim).subspan(0, given.cuts(dim).size()) != given.cuts(dim)) return true;
    }
  }
  return false;
}

// Queries without conflict are the answers to random ones, with some inputs left replicated.
std::vector<Query> DrawQueries(const Query& call, const Mesh& mesh, bool conflict) {
  std::mt19937 random(BenchSeed());
  std::vector<Query> queries;
  Decision decision;
  for (size_t tries = 0; queries.size() < kQueries && tries < 100 * kQueries; ++tries) {
    Query query = DrawQuery(call, mesh, random);
    if (!Infer(query, decision).ok() || (conflict && !Conflicts(query, decision))) continue;
    for (size_t i = 0; !conflict && i < query.inputs.size(); ++i) {
      query.inputs[i] = decision.inputs[i];
      if (i > 0 && query.inputs[i] && random() % 4 == 0) query.inputs[i]->layout.Clear();
    }
    queries.push_back(std::move(query));
  }
  return queries;
}

void TimeInfer(benchmark::State& state, const std::string& op, const std::string& words,
               const char* mesh_text, bool conflict) {
  const Mesh mesh = ParseMesh(mesh_text).value();
  const Query call = ParseCall(*Registry::Builtin().Find(op).value(), words, mesh).value();
  const std::vector<Query> queries = DrawQueries(call, mesh, conflict);
  if (queries.size() < kQueries) return state.SkipWithError("too few queries could be drawn");
  Decision decision;
  size_t next = 0;
  for ([[maybe_unused]] auto iteration : state) {
    benchmark::DoNotOptimize(Infer(queries[next++ % kQueries], decision).ok());
  }
}

const bool kRegistered = [] {
  for (const bool conflict : {false, true}) {
    for (const Call& call : kCalls) {
      if (conflict && !call.can_conflict) continue;
      for (const char* mesh : kMeshes) {
        const std::string name =
            std::string(conflict ? "infer/conflict/" : "infer/agree/") + call.name + "/" + mesh;
        benchmark::RegisterBenchmark(name.c_str(), TimeInfer, call.op, call.words, mesh, conflict)
            ->MinTime(0.05);
      }
    }
  }
  for (const std::string& op : Registry::Builtin().Names()) {
    const std::string example = Registry::Builtin().Find(op).value()->examples()[0];
    benchmark::RegisterBenchmark(("infer/op/" + op).c_str(), TimeInfer, op, example, "2x4", false)
        ->MinTime(0.02);
  }
  return true;
}();

}  // namespace
}  // namespace spmd

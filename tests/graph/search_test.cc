#include "spmd/graph/search.h"

#include <algorithm>
#include <deque>

#include "spmd/graph/planner.h"
#include "spmd/graph/planning/completion.h"
#include "spmd/graph/planning/elimination.h"
#include "spmd/graph/planning/partition.h"
#include "spmd/graph/planning/stages.h"
#include "spmd/graph/summary.h"
#include "spmd/validate/graph.h"
#include "tests/graph/models.h"
#include "tests/graph/random_graph.h"

namespace spmd::planning {
namespace {

// Calls `visit` with every way to pick below `sizes`.
template <typename Visit>
void ForEachPicks(const std::vector<int32_t>& sizes, Visit visit) {
  std::vector<int32_t> picks(sizes.size());
  for (size_t carry = 0; carry < sizes.size();) {
    visit(picks);
    for (carry = 0; carry < sizes.size() && ++picks[carry] == sizes[carry]; ++carry)
      picks[carry] = 0;
  }
}

TEST(Eliminator, IsExactOrBracketsTheLeastCost) {
  int inexact = 0;
  for (int seed = 0; seed < 200; ++seed) {
    Random random(seed);
    std::deque<Table> tables;
    const auto draw = [&](int32_t entries) {
      for (double& entry : tables.emplace_back(entries))
        entry = static_cast<double>(random.Below(20));
      return &tables.back();
    };
    std::vector<int32_t> sizes(random.Between(1, 7));
    std::vector<const Table*> own;
    std::vector<Coupling> couplings;
    for (int32_t v = 0; v < sizes.size(); ++v) {
      own.push_back(draw(sizes[v] = static_cast<int32_t>(random.Between(1, 3))));
      for (int32_t other = 0; other < v; ++other) {
        if (!random.OneIn(4)) couplings.push_back({v, other, draw(sizes[v] * sizes[other])});
      }
    }
    const auto cost_of = [&](const std::vector<int32_t>& picks) {
      double cost = 0;
      for (size_t v = 0; v < picks.size(); ++v) cost += (*own[v])[picks[v]];
      for (const Coupling& pair : couplings)
        cost += (*pair.table)[picks[pair.first] * sizes[pair.second] + picks[pair.second]];
      return cost;
    };
    double least = kInfinite;
    ForEachPicks(sizes, [&](const auto& picks) { least = std::min(least, cost_of(picks)); });

    const Solution exact = Eliminator(sizes, couplings, kInfinite).Solve(own);
    EXPECT_EQ(exact.bound, least) << seed;
    EXPECT_EQ(cost_of(exact.picks), least) << seed;
    const Solution cramped = Eliminator(sizes, couplings, 1).Solve(own);
    EXPECT_LE(cramped.bound, least) << seed;
    EXPECT_EQ(cramped.cost, cost_of(cramped.picks)) << seed;
    inexact += cramped.bound < least;
  }
  EXPECT_GT(inexact, 10);
}

// Two or three ops on 4 x 4 matrices, so that every plan can be tried.
Graph TinyGraph(Random& random) {
  Model model;
  TensorIds made = {model.Op("matmul", {model.Input("x", "[4,4]"), model.Weight("w", "[4,4]")})};
  const std::vector<const char*> unary = {"tanh", "softmax", "cumsum", "scale"};
  if (random.OneIn(2)) made.push_back(model.Op(random.Pick(unary), {made[0]}));
  const char* last = random.OneIn(2) ? "add" : "matmul";
  if (made.size() == 1) made.push_back(model.Op(last, {made[0], model.Weight("v", "[4,4]")}));
  return model.Done({made.back()});
}

// The summary of every plan that the menus allow.
std::vector<Summary> AllPlans(const Graph& model, const PlanSpec& spec, bool train) {
  const Prepared prepared = Ok(Prepare(model, spec, train, Registry::Builtin()));
  Context context(prepared.graph, spec);
  context.annotated = Ok(Annotate(prepared.graph, spec, context.layouts));
  const Sites sites = FindSites(context);
  Menus menus(context, sites);
  Ok(Complete(menus));
  Widen(menus);
  std::vector<int32_t> sizes;
  sizes.reserve(menus.of_site.size());
  for (ListId menu : menus.of_site) sizes.push_back(static_cast<int32_t>(menus.list(menu).size()));
  std::vector<Summary> summaries;
  ForEachPicks(sizes, [&](const auto& picks) {
    summaries.push_back(Summarize(Finish(Ok(Partition(menus, picks)), prepared, spec)));
  });
  return summaries;
}

TEST(Search, EqualsExhaustiveSearchOnSmallGraphs) {
  int constrained = 0;
  for (int seed = 0; seed < 16; ++seed) {
    Random random(seed);
    const Graph model = TinyGraph(random);
    PlanSpec spec = SpecOn("a=2");
    if (random.OneIn(2)) spec = SpecOn("a=2", {{"x", random.OneIn(2) ? "[?@a,?]" : "[?,?@a]"}});
    spec.training.optimizer = static_cast<Optimizer>(random.Below(3));
    spec.device = {.flops = static_cast<double>(random.Between(1, 40)),
                   .bandwidth = static_cast<double>(random.Between(10, 200))};
    spec.network.other = {static_cast<double>(random.Below(3)),
                          static_cast<double>(random.Between(2, 50))};
    const bool train = !random.OneIn(3);
    const std::vector<Summary> all = AllPlans(model, spec, train);
    const int64_t smallest =
        std::ranges::min(all, {}, [](const Summary& s) { return s.peak.total(); }).peak.total();
    const Summary fastest = std::ranges::min(all, {}, &Summary::seconds);
    for (const int64_t limit :
         {fastest.peak.total(), (fastest.peak.total() + smallest) / 2, smallest}) {
      double least = kInfinite;
      for (const Summary& plan : all)
        least = plan.peak.total() <= limit ? std::min(least, plan.seconds) : least;
      constrained += least > fastest.seconds;
      spec.memory_limit = limit;
      const SearchResult found = Ok(SearchGraph(model, spec, {.train = train}));
      EXPECT_NEAR(Summarize(found.plan).seconds, least, 1e-9 * least) << seed;
      EXPECT_LE(Summarize(found.plan).peak.total(), limit) << seed;
      EXPECT_LE(found.lower_bound_seconds, least * (1 + 1e-9)) << seed;
    }
    spec.memory_limit = smallest - 1;
    EXPECT_THAT(SearchGraph(model, spec, {.train = train}),
                FailsWith("the smallest plan found needs"))
        << seed;
  }
  EXPECT_GT(constrained, 5);
}

TEST(Search, ValidatesKeepsAnnotationsAndNeverLosesToCompletion) {
  const auto backend = Ok(MakeBackend());
  for (int seed = 0; seed < 20; ++seed) {
    RandomRequest request = MakeRandomRequest(seed, 6, 4);
    request.spec.device = {1e6, 1e6, 1e6};  // so slow that splitting pays
    const SearchResult found =
        Ok(SearchGraph(request.graph, request.spec, {.train = request.train}));
    const double seconds = Summarize(found.plan).seconds;
    EXPECT_EQ(Ok(ValidateGraphPlan(found.plan, *backend)).failure, "") << seed;
    EXPECT_LE(seconds, Summarize(Ok(PlanGraph(request.graph, request.spec, request.train))).seconds)
        << seed;
    EXPECT_LE(found.lower_bound_seconds, seconds) << seed;
  }
}

PlanSpec AdamWOn(absl::string_view mesh, std::optional<int64_t> memory_limit = {}) {
  PlanSpec spec = SpecOn(mesh);
  spec.training.optimizer = Optimizer::kAdamW;
  spec.memory_limit = memory_limit;
  return spec;
}

TEST(Search, TradesTimeForMemoryAndSavesASpecThatPlansTheSame) {
  const Graph model = Mlp(16, 1 << 17, 2048, "bf16");
  const Summary fastest =
      Summarize(Ok(SearchGraph(model, AdamWOn("a=2,b=4"), {.train = true})).plan);
  for (const double share : {1.0, 0.97, 0.93}) {
    const auto limit = static_cast<int64_t>(share * static_cast<double>(fastest.peak.total()));
    const SearchResult found = Ok(SearchGraph(model, AdamWOn("a=2,b=4", limit), {.train = true}));
    const Summary summary = Summarize(found.plan);
    EXPECT_LE(summary.peak.total(), limit);
    EXPECT_EQ(summary.seconds > fastest.seconds, share < 1);
    // Temporaries, which the bound leaves out, are a fifth of this model's peak.
    EXPECT_LE(summary.seconds, (share < 1 ? 1.05 : 1.001) * found.lower_bound_seconds);

    const PlanSpec saved = Ok(SpecOf(found.plan, model, true));
    EXPECT_LE(saved.shard.size(), share < 1 ? 16 : 5);
    const Summary again = Summarize(Ok(PlanGraph(model, saved, true)));
    EXPECT_DOUBLE_EQ(again.seconds, summary.seconds);
    EXPECT_DOUBLE_EQ(again.bytes, summary.bytes);
  }
}

TEST(Search, CutsTheStateOfAnAnnotatedGradientAndWritesThatDown) {
  const Graph model = Mlp(1, 64, 1024);
  PlanSpec spec = SpecOn(
      "a=4", {{"x", "[?@a,?]"}, {"*.up*", "[?,?]"}, {"*.down", "[?,?]"}, {"*.down.grad", "[?,?]"}});
  spec.training.optimizer = Optimizer::kAdamW;
  spec.strict = true;
  const Memory whole = Summarize(Ok(PlanGraph(model, spec, true))).peak;
  spec.memory_limit = whole.total() - whole.state / 4;
  const SearchResult found = Ok(SearchGraph(model, spec, {.train = true}));
  const Summary summary = Summarize(found.plan);
  EXPECT_EQ(summary.peak.gradients, whole.gradients);
  EXPECT_LT(summary.peak.state, whole.state * 3 / 4);
  const PlanSpec saved = Ok(SpecOf(found.plan, model, true));
  EXPECT_DOUBLE_EQ(Summarize(Ok(PlanGraph(model, saved, true))).seconds, summary.seconds);
}

TEST(Search, GivesItsFirstPlanWhenTimeIsUpAndStopsWhenTold) {
  const Graph model = Mlp(2, 1 << 16, 1024);
  const SearchResult hurried =
      Ok(SearchGraph(model, AdamWOn("a=4"), {.train = true, .time_limit = 0}));
  const SearchResult full = Ok(SearchGraph(model, AdamWOn("a=4"), {.train = true}));
  EXPECT_GT(Summarize(hurried.plan).seconds, Summarize(full.plan).seconds);
  EXPECT_LE(hurried.lower_bound_seconds, Summarize(full.plan).seconds);
  EXPECT_THAT(
      SearchGraph(model, AdamWOn("a=4"), {.poll = [] { return absl::CancelledError("enough"); }}),
      FailsWith("enough"));
}

TEST(Search, ChoosesAMeshThatFollowsTheNodes) {
  const Graph model = Mlp(4, 1 << 14, 8192, "bf16");
  const MeshSearchResult found = Ok(SearchMeshes(model, AdamWOn("1"), 32, 8, {.train = true}));
  EXPECT_EQ(ToText(found.best.plan.spec.mesh), "outer=4,inner=8");
  EXPECT_EQ(found.trials.size(), 5);
  EXPECT_TRUE(std::ranges::is_sorted(found.trials, {}, &MeshTrial::seconds));
  EXPECT_EQ(found.trials[0].seconds, Summarize(found.best.plan).seconds);
  EXPECT_THAT(SearchMeshes(model, AdamWOn("1", 1000), 32, 8, {.train = true}),
              FailsWith("of parameters"));
}

}  // namespace
}  // namespace spmd::planning

#include "spmd/graph/planner.h"

#include <algorithm>

#include "spmd/graph/summary.h"
#include "spmd/validate/graph.h"
#include "tests/graph/models.h"

namespace spmd {
namespace {

using testing::AllOf;
using testing::Contains;
using testing::ElementsAre;
using testing::IsEmpty;
using testing::UnorderedElementsAre;

// A plan that gives the numbers of one device.
GraphPlan Planned(Graph graph, PlanSpec spec, bool train = false) {
  GraphPlan plan = Ok(PlanGraph(std::move(graph), std::move(spec), train));
  EXPECT_EQ(Ok(ValidateGraphPlan(plan, *Ok(MakeBackend()))).failure, "");
  return plan;
}

// Such as "backward all_reduce dp gradient_reduction 96", with the bytes last.
std::vector<std::string> Collectives(const GraphPlan& plan) {
  std::vector<std::string> lines;
  for (const PlannedCollective& collective : Summarize(plan).collectives) {
    const Action& action = plan.actions[collective.action];
    lines.push_back(absl::StrCat(Name(action.phase), " ", Name(collective.kind), " ",
                                 ToText(collective.axes, plan.spec.mesh), " ", Name(action.purpose),
                                 " ", collective.bytes));
  }
  return lines;
}

std::string Home(const GraphPlan& plan, absl::string_view name) {
  const auto found = std::ranges::find(plan.graph.tensors, name, &Tensor::name);
  return ToText(plan.tensor(plan.homes.at(found - plan.graph.tensors.begin())), plan.spec.mesh);
}

TEST(Completion, SpreadsAnnotationsBothWays) {
  Model model;
  const TensorId a = model.Named("a", model.Op("tanh", {model.Input("x", "[8,6]")}));
  const TensorId b = model.Named("b", model.Op("exp", {a}));
  const TensorId c =
      model.Named("c", model.Op("transpose", {b}, {{"perm", std::vector<int64_t>{1, 0}}}));
  const GraphPlan plan = Planned(model.Done({c}), SpecOn("dp=2", {{"b", "[?@dp,?]"}}));
  EXPECT_EQ(Home(plan, "x"), "f32[8@dp,6]");
  EXPECT_EQ(Home(plan, "a"), "f32[8@dp,6]");
  EXPECT_EQ(Home(plan, "c"), "f32[6,8@dp]");
  EXPECT_THAT(Collectives(plan), IsEmpty());
}

TEST(Completion, AddsPartialsBeforeReducingThemOnceAtTheNarrowDtype) {
  Model model;
  const TensorId x = model.Input("x", "bf16[8,4]");
  const TensorId sum = model.Op("add", {model.Op("matmul", {x, model.Weight("w0", "bf16[4,6]")}),
                                        model.Op("matmul", {x, model.Weight("w1", "bf16[4,6]")})});
  const TensorId wide = model.Op("cast", {sum}, {{"dtype", std::string("float32")}});
  const Graph graph = model.Done({model.Op("tanh", {wide}), model.Op("exp", {wide})});
  EXPECT_THAT(Collectives(Planned(graph, SpecOn("tp=2", {{"w?", "[?@tp,?]"}}))),
              ElementsAre("forward all_reduce tp activation 96"));
}

TEST(Completion, ReducesAfterAnOpThatShrinksTheTensor) {
  Model model;
  const TensorId product =
      model.Op("matmul", {model.Input("x", "[8,4]"), model.Weight("w", "[4,6]")});
  const Graph graph = model.Done({model.Op("sum", {product}, {{"axis", std::vector<int64_t>{0}}})});
  EXPECT_THAT(Collectives(Planned(graph, SpecOn("tp=2", {{"w", "[?@tp,?]"}}))),
              ElementsAre("forward all_reduce tp output 24"));
}

TEST(Completion, SharesAGatherAndSumsItsReadersGradientsFirst) {
  Model model;
  const TensorId h = model.Named(
      "h", model.Op("multiply", {model.Input("x", "[2,8]"), model.Weight("gain", "[2,8]")}));
  TensorIds products;
  for (const char* name : {"q", "k", "v"})
    products.push_back(model.Op("tanh", {model.Op("matmul", {h, model.Weight(name, "[8,32]")})}));
  const Graph graph = model.Done({model.Op("add_n", products)});
  const PlanSpec spec = SpecOn(
      "tp=2", {{"h", "[?@tp,?]"}, {"gain", "[?@tp,?]"}, {"?", "[?,?@tp]"}, {"[xh]", "[?@tp,?]"}});
  EXPECT_THAT(
      Collectives(Planned(graph, spec, true)),
      ElementsAre("forward all_gather tp conflict 32", "backward reduce_scatter tp activation 32"));
}

TEST(Completion, SettlesAConflictByMovingTheSmallerSide) {
  const auto plan = [](const char* x, const char* w) {
    Model model;
    const TensorId product = model.Op("matmul", {model.Input("x", x), model.Weight("w", w)});
    return Collectives(
        Planned(model.Done({product}), SpecOn("a=2", {{"x", "[?@a,?]"}, {"w", "[?,?@a]"}})));
  };
  EXPECT_THAT(plan("[64,4]", "[4,8]"), ElementsAre("forward all_gather a parameter_gather 64"));
  EXPECT_THAT(plan("[8,4]", "[4,64]"), ElementsAre("forward all_gather a conflict 64"));
}

TEST(Completion, GathersBeforeAnOpThatRepeatsElements) {
  Model model;
  const TensorId repeated =
      model.Op("expand", {model.Input("x", "[8,1]")}, {{"shape", std::vector<int64_t>{8, 16}}});
  const Graph graph = model.Done({model.Named("y", repeated)});
  EXPECT_THAT(Collectives(Planned(graph, SpecOn("a=2", {{"x", "[?@a,?]"}, {"y", "[?,?]"}}))),
              ElementsAre("forward all_gather a activation 16"));
}

TEST(Completion, GathersASmallTableThatNoBatchConflictsWith) {
  Model model;
  const TensorId places = Ok(model.AddSource("places", Role::kBuffer, {64}, DType::kInt64));
  const TensorId rows = model.Op("embedding", {places, model.Weight("table", "[4,2]")});
  const Graph graph =
      model.Done({model.Op("add", {model.Input("x", "[2,64,2]"), model.Op("tanh", {rows})})});
  EXPECT_THAT(
      Collectives(Planned(graph, SpecOn("dp=2", {{"x", "[?@dp,?,?]"}, {"table", "[?@dp,?]"}}))),
      ElementsAre("forward all_gather dp parameter_gather 16"));
}

TEST(Completion, KeepsTheBatchCutWhereGatheringItWouldSaveTraffic) {
  const GraphPlan plan = Planned(Mlp(2, 2, 16), SpecOn("dp=2", {{"x", "[?@dp,?]"}}), true);
  EXPECT_EQ(Home(plan, "layers.1.out"), "f32[2@dp,16]");
}

TEST(Completion, NamesTheOpAndTheAnnotationBehindACollective) {
  const GraphPlan plan =
      Planned(Mlp(2, 4, 8), SpecOn("tp=2", {{"*.up", "[?,?@tp]"}, {"*.down", "[?@tp,?]"}}), true);
  std::vector<std::string> causes;
  for (const PlannedCollective& collective : Summarize(plan).collectives) {
    const Action& action = plan.actions[collective.action];
    ASSERT_NE(action.node, kNone);
    ASSERT_EQ(action.causes.size(), 1);
    causes.push_back(
        absl::StrCat(Name(action.phase), " ", plan.spec.shard[action.causes[0]].pattern));
  }
  EXPECT_THAT(causes, ElementsAre("forward *.down", "forward *.down", "backward *.up"));
}

TEST(Completion, HoistsAGatherOutOfALoopAndAgreesOnThePredicate) {
  Model model;
  const TensorId w = model.Weight("w", "[4,4]");
  const TensorId bound =
      Ok(model.AddSource("bound", Role::kBuffer, {}, DType::kFloat32, {.range = {{300, 400}}}));
  const TensorId x = Ok(model.BeginLoop({model.Op("abs", {model.Input("x", "[64,4]")})}, 5))[0];
  Ok(model.While(model.Op("less_than", {model.Op("sum", {x}), bound})));
  Ok(model.EndLoop({model.Op("add", {x, model.Op("sigmoid", {model.Op("matmul", {x, w})})})}));
  const GraphPlan plan = Planned(model.Done({model.Named("y", x)}),
                                 SpecOn("dp=2", {{"x", "[?@dp,?]"}, {"w", "[?,?@dp]"}}));
  EXPECT_THAT(Collectives(plan), ElementsAre("forward all_gather dp parameter_gather 32",
                                             "forward all_reduce dp activation 20"));
  EXPECT_EQ(Home(plan, "y"), "f32[64@dp,4]");
}

TEST(Completion, RunsAnOpWithNoRuleReplicatedAndListsIt) {
  Model model;
  const Graph graph = model.Done(
      {Ok(model.AddUnknown("mystery", {model.Input("x", "[8,2]")}, {TensorSpec{{3}}}))[0]});
  PlanSpec spec = SpecOn("dp=2", {{"x", "[?@dp,?]"}});
  const GraphPlan plan = Ok(PlanGraph(graph, spec, false));
  EXPECT_THAT(Summarize(plan).fallbacks, ElementsAre("mystery"));
  EXPECT_THAT(Collectives(plan), ElementsAre("forward all_gather dp activation 32"));
  spec.strict = true;
  EXPECT_THAT(PlanGraph(graph, spec, false), FailsWith("mystery has no rule"));
}

TEST(Completion, StrictRefusesAConflictUnlessAnAnnotationAsksForTheReshard) {
  Model model;
  const TensorId copy = model.Named("copy", model.Op("tanh", {model.Input("b", "[4,4]")}));
  const Graph graph = model.Done({model.Op("add", {model.Input("a", "[4,4]"), copy})});
  PlanSpec spec = SpecOn("dp=2", {{"a", "[?@dp,?]"}, {"b", "[?,?@dp]"}});
  spec.strict = true;
  EXPECT_THAT(
      PlanGraph(graph, spec, false),
      AllOf(FailsWith("shard[\"a\"]"), FailsWith("shard[\"b\"]"), FailsWith("conflicts with")));
  spec.shard.push_back({"copy", spec.shard[0].layout});
  EXPECT_THAT(Collectives(Planned(graph, spec)),
              ElementsAre("forward all_to_all dp annotation 16"));
}

TEST(Annotations, TheLastPatternWinsAndFaultsAreNamed) {
  const auto plan = [](const std::vector<std::pair<std::string, std::string>>& shard) {
    return PlanGraph(Mlp(2, 4, 8), SpecOn("tp=2", shard), false);
  };
  const GraphPlan overridden = Ok(plan({{"*.up", "[?,?@tp]"}, {"layers.[1].up", "[?,?]"}}));
  EXPECT_EQ(Home(overridden, "layers.0.up"), "f32[8,32@tp]");
  EXPECT_EQ(Home(overridden, "layers.1.up"), "f32[8,32]");
  EXPECT_THAT(plan({{"*.dwon", "[?,?]"}}),
              AllOf(FailsWith("shard[\"*.dwon\"]: matches no tensor"), FailsWith("*.down")));
  EXPECT_THAT(PlanGraph(Mlp(1, 4, 8), SpecOn("tp=2", {{"*.up", "[?,?]+sum(tp)"}}), true),
              FailsWith("no reduction can be pending"));
  EXPECT_THAT(plan({{"*.up.grad", "[?,?]"}}), FailsWith("only in a training step"));
  EXPECT_THAT(plan({{"*.up", "[?@tp]"}}),
              FailsWith("has 1 entry, but the pattern matches layers.0.up"));
}

TEST(TrainingStep, ReducesGradientsOfAMeanOverEvenAndUnevenBatches) {
  for (const int64_t batch : {6, 7}) {
    PlanSpec spec = SpecOn("dp=3", {{"x", "[?@dp,?]"}});
    spec.bucket_bytes = 0;
    EXPECT_THAT(Collectives(Planned(Mlp(1, batch, 3), spec, true)),
                ElementsAre(testing::StartsWith("forward all_reduce dp output"),
                            "backward all_reduce dp gradient_reduction 192",
                            "backward all_reduce dp gradient_reduction 192"));
  }
}

TEST(TrainingStep, KeepsAnAveragePendingThroughAProduct) {
  Model model;
  const TensorId product =
      model.Op("matmul", {model.Input("x", "[8,4]"), model.Weight("w", "[4,2]")});
  const TensorId averaged = Ok(model.AddCollective(
      {.reduce = Reduce::kAvg, .axes = {"dp"}, .op = "c_allreduce_avg"}, product));
  const Graph graph = model.Done({model.Op("tanh", {averaged})});
  EXPECT_THAT(Collectives(Planned(graph, SpecOn("dp=2", {{"x", "[?,?]+avg(dp)"}}), true)),
              Contains("forward all_reduce dp written 64"));
  EXPECT_THAT(PlanGraph(graph, SpecOn("dp=2"), true), FailsWith("would give wrong values"));
}

TEST(TrainingStep, TakesTheGradientOfTheBranchThatRuns) {
  Model model;
  const TensorId w = model.Weight("w", "[2]");
  Ok(model.If(model.Op("less_than", {model.Input("zero", "[1]"), model.Op("sum", {w})})));
  Ok(model.Else({model.Op("sqrt", {w})}));
  const TensorId result = Ok(model.EndIf({model.Op("square", {w})}))[0];
  const GraphPlan plan = Ok(PlanGraph(model.Done({result}), SpecOn("a=2", {{"w", "[?@a]"}}), true));
  const auto gradient = [&](std::vector<double> at) {
    GraphValidateOptions options{.values = {{"w", std::move(at)}, {"zero", std::vector<double>{0}}},
                                 .keep_outputs = true};
    const GraphVerdict verdict = Ok(ValidateGraphPlan(plan, *Ok(MakeBackend()), options));
    return std::get<std::vector<double>>(verdict.outputs.at(1).elements);
  };
  EXPECT_THAT(gradient({4, 16}), ElementsAre(0.25, 0.125));
  EXPECT_THAT(gradient({-4, -1}), ElementsAre(-8, -2));  // where the square root is NaN
}

TEST(TrainingStep, SyncsTheNormAndFoundInfOnceOverTheAxesThatCutGradients) {
  PlanSpec spec = SpecOn(
      "dp=2,tp=2", {{"x", "[?@dp,?]"}, {"layers.0.up", "[?,?@tp]"}, {"layers.0.down", "[?@tp,?]"}});
  spec.training = {.optimizer = Optimizer::kAdamW, .clip_norm = 0.01, .loss_scale = 1024};
  std::vector<std::string> lines = Collectives(Planned(Mlp(2, 4, 4), spec, true));
  std::erase_if(lines, [](const std::string& line) { return !line.starts_with("update"); });
  EXPECT_THAT(lines, UnorderedElementsAre("update all_reduce tp found_inf 1",
                                          "update all_reduce tp global_norm 4"));
}

TEST(TrainingStep, ShardedStateScattersGradientsAndGathersUpdates) {
  PlanSpec spec = SpecOn("dp=4", {{"x", "[?@dp,?]"}, {"*.exp_avg*", "[?@dp,?]"}});
  spec.training.optimizer = Optimizer::kAdamW;
  const GraphPlan plan = Planned(Mlp(1, 8, 4), spec, true);
  EXPECT_EQ(Home(plan, "layers.0.up.grad"), "f32[4@dp,16]");
  EXPECT_THAT(Collectives(plan),
              AllOf(Contains("backward reduce_scatter dp gradient_reduction 192").Times(2),
                    Contains("update all_gather dp update 192").Times(2), testing::SizeIs(5)));
  const Memory peak = Summarize(plan).peak;
  EXPECT_EQ(peak.parameters, 512);
  EXPECT_EQ(peak.gradients, 128);
  EXPECT_EQ(peak.state, 256 + 12);  // with the learning rate and the two powers
}

TEST(TrainingStep, GathersAShardedParameterAgainOnlyIfItsGradientReadsIt) {
  const GraphPlan plan = Planned(
      Mlp(2, 256, 4),
      SpecOn("dp=4", {{"x", "[?@dp,?]"}, {"*.up", "[?@dp,?]"}, {"*.down", "[?@dp,?]"}}), true);
  EXPECT_THAT(Collectives(plan),
              AllOf(Contains("forward all_gather dp parameter_gather 192").Times(4),
                    Contains("backward all_gather dp parameter_gather 192").Times(3),
                    Contains("backward reduce_scatter dp gradient_reduction 192").Times(4)));
}

TEST(Summary, CountsWhatIsHeldAndRefusesAPlanPastTheLimit) {
  Model model;
  const TensorId first = model.Op("exp", {model.Input("x", "[8,8]")});
  const Graph graph =
      model.Done({model.Op("sum", {model.Op("add", {first, model.Op("sin", {first})})})});
  PlanSpec spec = SpecOn("dp=2", {{"x", "[?@dp,?]"}});
  // The input, `first`, its sine and their sum, of 128 bytes each.
  EXPECT_EQ(Summarize(Planned(graph, spec)).peak.total(), 512);
  spec.memory_limit = 511;
  EXPECT_THAT(
      PlanGraph(graph, spec, false),
      FailsWith("memory_limit: is 511 B, but under these annotations a device needs 512 B"));
}

TEST(Summary, TimesAProductByItsFlopsAndACollectiveByItsLink) {
  Model model;
  const TensorId product =
      model.Op("matmul", {model.Input("x", "[8,4]"), model.Weight("w", "[4,6]")});
  PlanSpec spec = SpecOn("tp=2", {{"w", "[?@tp,?]"}});
  spec.device = {.flops = 2, .bandwidth = 1e9};
  spec.network.other = {.latency = 3, .bandwidth = 4};
  const Summary summary = Summarize(Planned(model.Done({product}), spec));
  EXPECT_DOUBLE_EQ(summary.compute_seconds, 2 * 8 * 2 * 6 / 2.0);
  EXPECT_DOUBLE_EQ(summary.seconds, 96 + 3 + 192 / 4.0);
}

TEST(Builder, NamesTheFault) {
  Model model;
  const TensorId x = model.Input("x", "[4]");
  EXPECT_THAT(model.AddSource("x", Role::kInput, {1}, DType::kBool), FailsWith("already"));
  EXPECT_THAT(model.Apply("nonzero", {x}), FailsWith("depends on the data"));
  EXPECT_THAT(model.If(x), FailsWith("must be one bool"));
  const TensorId w = model.Weight("w", "[4]");
  Ok(model.If(model.Op("any", {x})));
  const TensorId inner = model.Op("exp", {w});
  Ok(model.Else({inner}));
  EXPECT_THAT(model.Apply("exp", {inner}), FailsWith("only inside"));
  EXPECT_THAT(model.EndIf({model.Op("sum", {w})}), FailsWith("must be like"));
  const TensorId carried = Ok(model.BeginLoop(Ok(model.EndIf({w}))))[0];
  Ok(model.While(model.Op("any", {carried})));
  Ok(model.EndLoop({carried}));
  EXPECT_THAT(TrainingStep(model.Done({carried}), {}), FailsWith("has no gradient"));
}

}  // namespace
}  // namespace spmd

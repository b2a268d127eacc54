#include "spmd/validate/graph.h"

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <functional>

#include "gmock/gmock.h"

#include "spmd/graph/planner.h"
#include "tests/graph/random_graph.h"
#include "tests/status_matchers.h"

namespace spmd {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;

constexpr CheckKind kKinds[] = {CheckKind::kWhole, CheckKind::kPiecewise};

absl::StatusOr<GraphVerdict> Validate(const GraphPlan& plan, const GraphValidateOptions& options) {
  return ValidateGraphPlan(plan, *Ok(MakeBackend()), options);
}

GraphVerdict Check(const GraphPlan& plan, std::optional<CheckKind> kind = {}) {
  return Ok(Validate(plan, {.kind = kind}));
}

int64_t FromEnvironment(const char* name, int64_t fallback) {
  const char* text = std::getenv(name);
  return text == nullptr ? fallback : std::strtoll(text, nullptr, 10);
}

// Builds a graph from tensors in the short notation, whose layouts become annotations.
class Model {
 public:
  explicit Model(const char* mesh) { spec.mesh = Ok(ParseMesh(mesh)); }

  TensorId Source(const std::string& name, Role role, const std::string& text,
                  Contents contents = {}) {
    const TensorSpec tensor = Ok(ParseTensor(text, spec.mesh));
    spec.shard.push_back({name, tensor.layout});
    return Ok(builder.AddSource(name, role, tensor.shape, tensor.dtype, std::move(contents)));
  }
  TensorId Input(const std::string& name, const std::string& text) {
    return Source(name, Role::kInput, text);
  }
  TensorId Parameter(const std::string& name, const std::string& text) {
    return Source(name, Role::kParameter, text);
  }
  TensorId operator()(const char* op, TensorIds inputs, const NamedAttrs& attrs = {}) {
    return Ok(builder.Apply(op, std::move(inputs), attrs));
  }
  TensorId Annotated(TensorId tensor, const std::string& name, const std::string& text) {
    Ok(builder.Name(tensor, name));
    spec.shard.push_back({name, Ok(ParseTensor(text, spec.mesh)).layout});
    return tensor;
  }
  GraphPlan Plan(TensorId output, bool train = false) {
    return Ok(PlanGraph(Ok(std::move(builder).Finish({output})), spec, train));
  }

  GraphBuilder builder;
  PlanSpec spec;
};

// A Megatron MLP whose second bias, all zeros, is added before the reduction is finished.
GraphPlan Mlp(const char* mesh = "dp=2,tp=2", const std::string& width = "16") {
  Model m(mesh);
  m.spec.rewrite = false;
  m.spec.training.optimizer = Optimizer::kAdamW;
  const auto sized = [&](std::string text) {
    for (size_t at; (at = text.find('N')) != std::string::npos;) text.replace(at, 1, width);
    return "bf16" + text;
  };
  TensorId x = m("matmul", {m.Input("x", sized("[N@dp,N]")), m.Parameter("w1", sized("[N,N@tp]"))});
  x = m("matmul", {m("relu", {x}), m.Parameter("w2", sized("[N@tp,N]"))});
  x = m.Annotated(x, "product", sized("[N@dp,N]+sum(tp)"));
  const TensorId bias =
      m.Source("b2", Role::kParameter, sized("[N]"),
               {[]() -> absl::StatusOr<Literal> { return std::vector<double>{0}; }});
  x = m.Annotated(m("add", {x, bias}), "sum", sized("[N@dp,N]+sum(tp)"));
  x = m.Annotated(m("assign", {x}), "y", sized("[N@dp,N]"));
  return m.Plan(m("mean_all", {m("square", {x})}), true);
}

Action& FindAction(GraphPlan& plan, const std::function<bool(const Action&)>& matches) {
  const auto found = std::ranges::find_if(plan.actions, matches);
  if (found == plan.actions.end()) throw std::runtime_error("the plan has no such action");
  return *found;
}

Action& FindStep(GraphPlan& plan, Phase phase, StepKind kind) {
  return FindAction(plan, [&](const Action& action) {
    return action.kind != Action::kNode && action.phase == phase &&
           std::ranges::contains(plan.transitions[action.detail].plan.steps, kind, &Step::kind);
  });
}

Step& StepOf(GraphPlan& plan, Phase phase, StepKind kind) {
  std::vector<Step>& steps = plan.transitions[FindStep(plan, phase, kind).detail].plan.steps;
  return *std::ranges::find(steps, kind, &Step::kind);
}

Action& FindOp(GraphPlan& plan, absl::string_view op) {
  return FindAction(plan, [&](const Action& action) {
    return action.kind == Action::kNode && NameOf(plan.graph, plan.graph.nodes[action.node]) == op;
  });
}

void ExpectCaught(const GraphPlan& plan, const std::string& text) {
  for (CheckKind kind : kKinds)
    EXPECT_THAT(Check(plan, kind).failure, HasSubstr(text)) << Name(kind);
}

TEST(ValidateGraph, AcceptsARightPlanInBothWays) {
  const GraphPlan plan = Mlp();
  const GraphVerdict whole = Check(plan);
  const GraphVerdict pieces = Check(plan, CheckKind::kPiecewise);
  EXPECT_EQ(whole.kind, CheckKind::kWhole);
  for (const GraphVerdict& verdict : {whole, pieces}) {
    EXPECT_EQ(verdict.failure, "");
    EXPECT_THAT(verdict.unchecked, IsEmpty());
    EXPECT_GT(verdict.reshards, 0);
  }
  EXPECT_EQ(whole.decisions, pieces.decisions);
}

TEST(PlantedFault, AReshardIsDropped) {
  GraphPlan plan = Mlp();
  const Action dropped = FindStep(plan, Phase::kForward, StepKind::kAllReduce);
  plan.actions.erase(
      plan.actions.begin() +
      (&FindStep(plan, Phase::kForward, StepKind::kAllReduce) - plan.actions.data()));
  ExpectCaught(plan, "which nothing has written");
  for (Action& action : plan.actions) {
    std::ranges::replace(action.inputs, dropped.outputs[0], dropped.inputs[0]);
  }
  ExpectCaught(plan, "+sum(tp), but works on");
}

TEST(PlantedFault, ALayoutIsChanged) {
  GraphPlan plan = Mlp();
  const Action& matmul = FindOp(plan, "matmul");
  plan.versions[matmul.outputs[0]].layout = plan.versions[matmul.inputs[0]].layout;
  ExpectCaught(plan, "but works on bf16[16@dp,16@tp]");
}

TEST(PlantedFault, InputsAreSwapped) {
  GraphPlan plan = Mlp();
  std::ranges::reverse(FindOp(plan, "matmul").inputs);
  ExpectCaught(plan, "in place of x");
}

TEST(PlantedFault, AnAnnotationIsLost) {
  GraphPlan plan = Mlp();
  plan.spec.shard.push_back({"w?", {}});
  ExpectCaught(plan, "against the annotation \"w?\"");
}

TEST(PlantedFault, AnEventIsMissing) {
  GraphPlan plan = Mlp();
  Action& reduction = FindStep(plan, Phase::kForward, StepKind::kAllReduce);
  const auto index = static_cast<int32_t>(&reduction - plan.actions.data());
  reduction.on_communication_stream = true;
  reduction.waits_for = index - 1;
  plan.actions[index + 1].waits_for = index;
  EXPECT_EQ(Check(plan).failure, "");
  plan.actions[index + 1].waits_for = kNone;
  ExpectCaught(plan, "without waiting for the event");
}

TEST(PlantedFault, TrafficIsUnderstated) {
  GraphPlan plan = Mlp();
  StepOf(plan, Phase::kForward, StepKind::kAllReduce).bytes /= 2;
  ExpectCaught(plan, "declares 128 bytes, but moves 256");
}

// The rest fit together, so only a run shows them.

TEST(PlantedFault, APartialIsRelabelledAsWhole) {
  Model m("tp=2");
  const TensorId x = m.Input("x", "bf16[4,8@tp]");
  GraphPlan plan = m.Plan(m("matmul", {x, m.Parameter("w", "bf16[8@tp,64]")}));
  Action& matmul = FindOp(plan, "matmul");
  ASSERT_TRUE(plan.layout(matmul.outputs[0]).is_partial());
  plan.rulings[matmul.detail].decision.outputs[0]->layout.Clear();
  matmul.outputs[0] = plan.homes[plan.graph.outputs[0]];
  plan.actions = {matmul};
  ExpectCaught(plan, "action 0 (matmul");
}

TEST(PlantedFault, AGradientIsReducedOverTheWrongAxis) {
  GraphPlan plan = Mlp();
  Step& step = StepOf(plan, Phase::kBackward, StepKind::kAllReduce);
  step.axes = {plan.spec.mesh.Axis(1 - step.axes[0].axis)};
  ExpectCaught(plan, ".grad)");
}

TEST(PlantedFault, ABiasOfZerosIsCountedTwice) {
  GraphPlan plan = Mlp();
  StepOf(plan, Phase::kForward, StepKind::kToPartial).kind = StepKind::kSlice;
  ExpectCaught(plan, "(reshard, for b2)");
}

TEST(PlantedFault, LiesInABranchThatIsNotTaken) {
  Model m("dp=2,tp=2");
  const TensorId x = m.Input("x", "f32[4@tp]");
  Ok(m.builder.If(m.Source("never", Role::kInput, "bool[]", {.range = {{0, 1}}})));
  Ok(m.builder.Else({m("add", {x, m("tanh", {m.Annotated(m("sum", {x}), "total", "f32[]")})})}));
  GraphPlan plan = m.Plan(Ok(m.builder.EndIf({x}))[0]);
  EXPECT_EQ(Check(plan).failure, "");
  for (Transition& transition : plan.transitions) {
    for (Step& step : transition.plan.steps) step.axes = {plan.spec.mesh.Axis(0)};
  }
  ExpectCaught(plan, "run by itself");
}

TEST(PlantedFault, LiesInAnAnyWhoseTermsAreAllFalse) {
  Model m("dp=2,tp=2");
  GraphPlan plan =
      m.Plan(m("any", {m.Source("x", Role::kInput, "bool[4@tp]", {.range = {{0, 1}}})}));
  StepOf(plan, Phase::kForward, StepKind::kAllReduce).axes = {plan.spec.mesh.Axis(0)};
  ExpectCaught(plan, "run by itself");
}

TEST(PlantedFault, IsFoundOnAMeshTooLargeToRun) {
  for (const char* width : {"65536", "65531"}) {
    GraphPlan plan = Mlp("dp=32,tp=16,pp=4", width);
    const GraphVerdict verdict = Check(plan);
    EXPECT_EQ(verdict.kind, CheckKind::kPiecewise);
    EXPECT_EQ(verdict.failure, "");
    EXPECT_THAT(verdict.unchecked, IsEmpty());
    StepOf(plan, Phase::kForward, StepKind::kToPartial).kind = StepKind::kSlice;
    EXPECT_THAT(Check(plan).failure, HasSubstr("(reshard, for b2), run by itself"));
  }
}

TEST(ValidateGraph, AnswersWhateverIndexIsChanged) {
  const GraphPlan right = Mlp();
  Random random(1);
  for (int round = 0; round < 300; ++round) {
    GraphPlan plan = right;
    Action& action = random.Pick(plan.actions);
    Version& version = random.Pick(plan.versions);
    GraphNode& node = random.Pick(plan.graph.nodes);
    Tensor& tensor = random.Pick(plan.graph.tensors);
    const std::vector<int32_t*> indices = {
        &action.node,       &action.detail,  &action.waits_for, &action.inputs[0],
        &action.outputs[0], &version.tensor, &version.layout,   &random.Pick(plan.homes),
        &node.call,         &node.inputs[0], &tensor.type,      &tensor.primal};
    const bool in_no_list = random.OneIn(3);
    *random.Pick(indices) = in_no_list ? 1 << 20 : random.Between(kNone, 12);
    const absl::Status status = Validate(plan, {.kind = random.Pick(kKinds)}).status();
    if (!in_no_list) continue;
    EXPECT_THAT(status, FailsWith("refers to entry 1048576"));
  }
}

TEST(ValidateGraph, ChecksTheRestOfAGraphWithAnUnknownOp) {
  Model m("tp=2");
  const TensorId x = m("tanh", {m.Input("x", "f32[4@tp]")});
  const GraphPlan plan = m.Plan(Ok(m.builder.AddUnknown("mystery", {x}, {TensorSpec{{3}}}))[0]);
  const GraphVerdict verdict = Check(plan);
  EXPECT_EQ(verdict.failure, "");
  EXPECT_EQ(verdict.decisions, 1);
  EXPECT_THAT(verdict.unchecked, ElementsAre("mystery: it has no rule"));
  EXPECT_THAT(Validate(plan, {.kind = CheckKind::kWhole}), FailsWith("mystery has no rule"));
}

TEST(ValidateGraph, AcceptsTheGradientOfAnUnknownOpThatChangesTheShape) {
  Model m("tp=2");
  const TensorId x = m("tanh", {m.Parameter("w", "f32[4@tp]")});
  const TensorId y = Ok(m.builder.AddUnknown("mystery", {x}, {TensorSpec{}}))[0];
  EXPECT_EQ(Check(m.Plan(y, /*train=*/true)).failure, "");
}

TEST(ValidateGraph, IsInconclusiveIfNoPieceRuns) {
  Model m("tp=2");
  const TensorId x = m.Input("x", "f32[4]");
  const GraphVerdict verdict =
      Check(m.Plan(Ok(m.builder.AddUnknown("mystery", {x}, {TensorSpec{}}))[0]));
  EXPECT_TRUE(verdict.inconclusive);
  EXPECT_THAT(verdict.failure, HasSubstr("no piece"));
}

TEST(ValidateGraph, RefusesAWholeRunThatIsTooLarge) {
  EXPECT_THAT(Validate(Mlp("dp=2,tp=2", "65536"), {.keep_outputs = true}),
              FailsWith("elements, and the limit is 2e+08"));
}

TEST(ValidateGraph, StopsWhenProgressSaysSo) {
  const auto cancel = [](int64_t done, int64_t) {
    return done > 0 ? absl::CancelledError("enough") : absl::OkStatus();
  };
  for (CheckKind kind : kKinds) {
    EXPECT_THAT(Validate(Mlp(), {.kind = kind, .progress = cancel}), FailsWith("enough"));
  }
}

TEST(WholeRun, TakesValuesAndGivesOutputs) {
  using Floats = std::vector<double>;
  Model m("tp=2");
  const TensorId x = m.Input("x", "f32[3@tp]");
  const GraphPlan plan = m.Plan(m("sum", {m("multiply", {x, m.Parameter("w", "f32[3]")})}), true);
  const GraphVerdict verdict = Ok(
      Validate(plan, {.values = {{"x", Floats{1, 2, 3}}, {"w", Floats{2}}}, .keep_outputs = true}));
  ASSERT_EQ(verdict.outputs.size(), 2);
  EXPECT_THAT(std::get<Floats>(verdict.outputs[0].elements), ElementsAre(12));
  EXPECT_EQ(verdict.outputs[1].name, "w.grad");
  EXPECT_THAT(std::get<Floats>(verdict.outputs[1].elements), ElementsAre(1, 2, 3));
  EXPECT_THAT(Validate(plan, {.values = {{"x", Floats{1, 2}}}}), FailsWith("has 2 elements"));
  EXPECT_THAT(Validate(plan, {.values = {{"y", Floats{1}}}}), FailsWith("unknown source \"y\""));
}

TEST(WholeRun, IsInconclusiveOnNaN) {
  Model m("tp=2");
  const TensorId x = m("scale", {m("abs", {m.Input("x", "f32[4@tp]")})}, {{"scale", -1.0}});
  const GraphVerdict verdict = Check(m.Plan(m("log", {x})));
  EXPECT_TRUE(verdict.inconclusive);
  EXPECT_FALSE(verdict.ok());
}

TEST(WholeRun, DrawsAgainWhereAnOpNeedsPositiveValues) {
  Model m("tp=2");
  EXPECT_EQ(Check(m.Plan(m("sum", {m("log", {m.Input("x", "f32[64@tp]")})}))).failure, "");
}

TEST(WholeRun, DrawsIntegersThatTheOpsAccept) {
  Model m("tp=2");
  const TensorId mask = m.Input("a", "i64[8,16]");
  const TensorId labels = m.Input("b", "i64[128]");
  const TensorId rows = m("embedding", {m("cumsum", {mask}, {{"axis", int64_t{1}}}),
                                        m.Parameter("table", "f32[17,40@tp]")});
  const TensorId logits = m("reshape", {rows}, {{"shape", std::vector<int64_t>{128, 40}}});
  const TensorId column = m("reshape", {labels}, {{"shape", std::vector<int64_t>{128, 1}}});
  const TensorId loss = Ok(m.builder.Add("cross_entropy_with_softmax", {logits, column}))[1];
  const GraphPlan plan =
      Ok(PlanGraph(Ok(std::move(m.builder).Finish({loss, labels})), m.spec, false));
  const GraphVerdict verdict = Ok(Validate(plan, {.keep_outputs = true}));
  EXPECT_EQ(verdict.failure, "");
  const auto& drawn = std::get<std::vector<int64_t>>(verdict.outputs[1].elements);
  EXPECT_EQ(std::ranges::min(drawn), -100);
  EXPECT_GT(std::ranges::max(drawn), 30);
}

// The product's rounding differs with the order of its sum, and `floor` turns that into whole
// units.
TEST(WholeRun, RaisesNoAlarmWhereRoundingTipsAnOp) {
  Model m("tp=4");
  const TensorId x = m.Input("x", "bf16[64,64@tp]");
  const TensorId product = m("matmul", {x, m.Parameter("w", "bf16[64@tp,64]")});
  EXPECT_EQ(Check(m.Plan(m("floor", {m("scale", {product}, {{"scale", 8.0}})}))).failure, "");
}

TEST(TrainingStep, GivesTheGradientsOfFiniteDifferences) {
  using Floats = std::vector<double>;
  constexpr double kStep = 1e-6;
  for (int64_t seed = 0; seed < 40; ++seed) {
    Random random(seed);
    const GraphPlan plan = Ok(PlanGraph(RandomGraph::Make(random, 8, true), {}, true));
    const Graph& graph = plan.graph;
    // All parameters move at once, each element in a random direction.
    GraphValidateOptions at[3];
    absl::flat_hash_map<TensorId, Floats> directions;
    for (TensorId t = 0; t < graph.tensors.size(); ++t) {
      if (graph.tensors[t].role != Role::kParameter) continue;
      Floats values[3];
      for (int64_t i = 0; i < Elements(graph.type(t).shape); ++i) {
        const double value = random.Real(-0.5, 0.5);
        const double direction = directions[t].emplace_back(random.Real(-1, 1));
        for (int side : {0, 1, 2}) values[side].push_back(value + (side - 1) * kStep * direction);
      }
      for (int side : {0, 1, 2}) at[side].values[graph.tensors[t].name] = values[side];
    }
    std::vector<GraphVerdict::Output> outputs[3];
    for (int side : {0, 1, 2}) {
      at[side].keep_outputs = true;
      outputs[side] = Ok(Validate(plan, at[side])).outputs;
    }
    double slope = 0;
    for (const GraphVerdict::Output& output : outputs[1]) {
      const Tensor& tensor = graph.tensors[output.tensor];
      if (tensor.role != Role::kGradient) continue;
      const Floats& grad = std::get<Floats>(output.elements);
      slope =
          std::inner_product(grad.begin(), grad.end(), directions[tensor.primal].begin(), slope);
    }
    const auto loss = [&](int side) { return std::get<Floats>(outputs[side][0].elements)[0]; };
    EXPECT_NEAR(slope, (loss(2) - loss(0)) / (2 * kStep), 1e-5 * (1 + std::abs(slope))) << seed;
  }
}

TEST(RandomGraphs, HavePlansThatValidate) {
  const int64_t cases = FromEnvironment("SPMD_TEST_GRAPHS", 150);
  const int64_t first = FromEnvironment("SPMD_TEST_SEED", 0);
  for (int64_t seed = first; seed < first + cases; ++seed) {
    const RandomRequest request = MakeRandomRequest(seed);
    const absl::StatusOr<GraphPlan> plan = PlanGraph(request.graph, request.spec, request.train);
    const CheckKind kind = seed % 10 == 0 ? CheckKind::kPiecewise : CheckKind::kWhole;
    const absl::StatusOr<GraphVerdict> verdict =
        plan.ok() ? Validate(*plan, {.kind = kind}) : plan.status();
    EXPECT_EQ(verdict.ok() ? verdict->failure : verdict.status().ToString(), "")
        << "SPMD_TEST_GRAPHS=1 SPMD_TEST_SEED=" << seed << "\n"
        << ToText(request);
  }
}

}  // namespace
}  // namespace spmd

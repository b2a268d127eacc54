// The rewrites of docs/rewrites.md.

#include "spmd/graph/rewrite.h"

#include <algorithm>
#include <functional>
#include <string>
#include <tuple>
#include <vector>

#include "absl/strings/str_join.h"

#include "spmd/graph/builder.h"
#include "spmd/graph/planner.h"
#include "spmd/graph/schedule.h"
#include "spmd/text.h"
#include "spmd/validate/graph.h"
#include "spmd/validate/lower_graph.h"
#include "tests/status_matchers.h"

namespace spmd {
namespace {

using enum DType;
using ::testing::DoubleNear;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;
using ::testing::Pointwise;
using ::testing::UnorderedElementsAre;

// Each pair is a pattern and a tensor in the short notation, of which the layout counts.
PlanSpec SpecFor(const char* mesh, const std::vector<std::pair<std::string, std::string>>& shard) {
  PlanSpec spec = {Ok(ParseMesh(mesh))};
  for (const auto& [pattern, tensor] : shard) {
    spec.shard.push_back({pattern, Ok(ParseTensor(tensor, spec.mesh)).layout});
  }
  return spec;
}

GraphVerdict Validate(const GraphPlan& plan) {
  GraphValidateOptions options;
  options.keep_outputs = true;
  // Given by name, so that they do not depend on the shape of the graph.
  for (TensorId t = 0; t < plan.graph.tensors.size(); ++t) {
    const Tensor& tensor = plan.graph.tensors[t];
    if (tensor.role != Role::kInput && tensor.role != Role::kParameter) continue;
    std::vector<double> elements(Elements(plan.graph.type(t).shape));
    for (int i = 0; i < elements.size(); ++i) elements[i] = (i * i + t) % 7 / 8.0 - 0.375;
    options.values[tensor.name] = elements;
  }
  return Ok(ValidateGraphPlan(plan, *Ok(MakeBackend()), options));
}

void ExpectSameNumbers(const GraphPlan& plan, const GraphPlan& model, double tolerance = 1e-5) {
  const GraphVerdict got = Validate(plan), wanted = Validate(model);
  ASSERT_EQ(got.failure, "");
  ASSERT_EQ(wanted.failure, "");
  ASSERT_EQ(got.outputs.size(), wanted.outputs.size());
  for (size_t i = 0; i < got.outputs.size(); ++i) {
    EXPECT_EQ(got.outputs[i].name, wanted.outputs[i].name);
    EXPECT_THAT(std::get<1>(got.outputs[i].elements),
                Pointwise(DoubleNear(tolerance), std::get<1>(wanted.outputs[i].elements)))
        << got.outputs[i].name;
  }
}

// "all_reduce(tp) b.grad" for each collective of a phase, with the tensors that it gives.
std::vector<std::string> Collectives(const GraphPlan& plan, Phase phase) {
  std::vector<std::string> found;
  for (const Action& action : plan.actions) {
    if (action.kind == Action::kNode || action.phase != phase) continue;
    for (const Step& step : plan.transitions[action.detail].plan.steps) {
      if (IsLocal(step.kind)) continue;
      found.push_back(absl::StrCat(Name(step.kind), "(", ToText(step.axes, plan.spec.mesh), ")"));
      for (VersionId output : action.outputs) {
        absl::StrAppend(&found.back(), " ", NameOf(plan.graph, plan.versions[output].tensor));
      }
    }
  }
  return found;
}

std::string Ops(const Graph& graph) {
  return absl::StrJoin(graph.nodes, " ", [&](std::string* text, const GraphNode& node) {
    text->append(NameOf(graph, node));
  });
}

WrittenCollective Written(WrittenCollective::Kind kind, Reduce reduce = Reduce::kSum) {
  constexpr const char* kNames[] = {"all_reduce", "reduce_scatter", "all_gather", "c_split"};
  return {kind, reduce, 0, {"tp"}, kNames[kind]};
}

// y = collectives(x w) + b, and the loss is the sum of tanh(y).
struct Layer {
  Shape x = {8, 4}, w = {4, 6}, b = {6};
  DType dtype = kFloat32, bias_dtype = kFloat32;
  bool casts_bias = false;
  bool bias_first = false;
  NamedAttrs matmul_attrs, add_attrs;
  std::vector<WrittenCollective> collectives;
  // Runs before the add, and may give a further output.
  std::function<TensorId(GraphBuilder&)> between;

  Graph Build() const {
    GraphBuilder builder;
    const auto named = [&](const char* name, absl::StatusOr<TensorId> made) {
      const TensorId tensor = Ok(std::move(made));
      Ok(builder.Name(tensor, name));
      return tensor;
    };
    const TensorId input = Ok(builder.AddSource("x", Role::kInput, x, dtype));
    const Role role = IsFloat(dtype) ? Role::kParameter : Role::kBuffer;
    const TensorId weight = Ok(builder.AddSource("w", role, w, dtype));
    TensorId bias = Ok(builder.AddSource("b", role, b, bias_dtype));
    TensorId h = named("product", builder.Apply("matmul", {input, weight}, matmul_attrs));
    for (const WrittenCollective& collective : collectives) {
      h = named(collective.op.c_str(), builder.AddCollective(collective, h));
    }
    if (casts_bias) bias = Ok(builder.Apply("cast", {bias}, {{"dtype", std::string(Name(dtype))}}));
    const TensorId further = between ? between(builder) : kNone;
    h = named(
        "y", builder.Apply("add", bias_first ? TensorIds{bias, h} : TensorIds{h, bias}, add_attrs));
    if (IsFloat(dtype)) h = Ok(builder.Apply("tanh", {h}));
    std::vector<TensorId> outputs = {named("loss", builder.Apply("sum", {h}))};
    if (further != kNone) outputs.push_back(further);
    return Ok(std::move(builder).Finish(outputs));
  }

  bool IsPromoted(const std::string& annotated = "") const {
    Graph graph = Build();
    const std::string before = Ops(graph);
    std::vector<Rewrite> made;
    Ok(PromoteBiases(graph, [&](TensorId t) { return NameOf(graph, t) == annotated; }, made));
    EXPECT_EQ(made.empty(), Ops(graph) == before);
    return !made.empty();
  }
};

const WrittenCollective kAllReduce = Written(WrittenCollective::kAllReduce);
const WrittenCollective kReduceScatter = Written(WrittenCollective::kReduceScatter);

// The parameters are DP, SP, a cast of the bias, and whether the collective is written in.
class PromotionTest : public testing::TestWithParam<std::tuple<bool, bool, bool, bool>> {};
INSTANTIATE_TEST_SUITE_P(, PromotionTest,
                         testing::Combine(testing::Bool(), testing::Bool(), testing::Bool(),
                                          testing::Bool()));

TEST_P(PromotionTest, KeepsTheLossAndTheGradients) {
  const auto [dp, sp, cast, written] = GetParam();
  Layer layer = {.bias_dtype = cast ? kFloat64 : kFloat32, .casts_bias = cast, .bias_first = dp};
  if (written) layer.collectives = {sp ? kReduceScatter : kAllReduce};
  const std::string rows = dp ? "8@dp" : "8";
  PlanSpec spec = SpecFor("dp=2,tp=2", {{"x", "[" + rows + ",4@tp]"},
                                        {"w", "[4@tp,6]"},
                                        {"b", "[6]"},
                                        {"y", "[" + rows + (sp ? "@tp,6]" : ",6]")}});
  const GraphPlan plan = Ok(PlanGraph(layer.Build(), spec, true));
  ASSERT_EQ(plan.rewrites.size(), 1);
  EXPECT_EQ(plan.rewrites[0].kind, Rewrite::kLinearPromotion);
  EXPECT_EQ(NameOf(plan.graph, plan.rewrites[0].tensor), "y");
  const std::string collective = sp ? "reduce_scatter" : "all_reduce";
  EXPECT_THAT(Ops(plan.graph), HasSubstr("linear_v2 " + (written ? collective + " tanh" : "tanh")));
  EXPECT_EQ(Collectives(plan, Phase::kForward)[0], collective + "(tp) y");
  spec.rewrite = false;
  const GraphPlan plain = Ok(PlanGraph(layer.Build(), spec, true));
  EXPECT_THAT(plain.rewrites, IsEmpty());
  ExpectSameNumbers(plan, plain);
}

TEST(Promotion, KeepsTheNumbersOfAnAverageAndOfATransposedWeight) {
  const Layer layer = {.w = {6, 4},
                       .matmul_attrs = {{"transpose_y", true}},
                       .collectives = {Written(WrittenCollective::kAllReduce, Reduce::kAvg)}};
  PlanSpec spec = SpecFor("tp=2", {{"x", "[8,4]+avg(tp)"}, {"w", "[6,4]"}});
  const GraphPlan plan = Ok(PlanGraph(layer.Build(), spec, false));
  EXPECT_EQ(plan.rewrites.size(), 1);
  spec.rewrite = false;
  ExpectSameNumbers(plan, Ok(PlanGraph(layer.Build(), spec, false)));
}

TEST(Promotion, NeedsALinearLayerAndItsBias) {
  EXPECT_TRUE(Layer().IsPromoted());
  EXPECT_TRUE((Layer{.x = {2, 8, 4}}.IsPromoted()));
  EXPECT_TRUE((Layer{.add_attrs = {{"axis", int64_t{1}}}}.IsPromoted()));
  EXPECT_FALSE((Layer{.x = {6, 4}, .add_attrs = {{"axis", int64_t{0}}}}.IsPromoted()));
  EXPECT_FALSE((Layer{.b = {1}}.IsPromoted()));
  EXPECT_FALSE((Layer{.b = {8, 6}}.IsPromoted()));
  EXPECT_FALSE((Layer{.w = {2, 4, 6}}.IsPromoted()));
  EXPECT_FALSE((Layer{.x = {4, 8}, .matmul_attrs = {{"transpose_x", true}}}.IsPromoted()));
  EXPECT_FALSE((Layer{.dtype = kBfloat16}.IsPromoted()));
  EXPECT_TRUE((Layer{.dtype = kBfloat16, .casts_bias = true}.IsPromoted()));
  EXPECT_FALSE((Layer{.dtype = kInt32, .bias_dtype = kInt32}.IsPromoted()));
}

TEST(Promotion, PassesOnlyOneSumOrAverage) {
  const auto passes = [](std::vector<WrittenCollective> collectives) {
    return Layer{.collectives = std::move(collectives)}.IsPromoted();
  };
  EXPECT_TRUE(passes({Written(WrittenCollective::kReduceScatter, Reduce::kAvg)}));
  EXPECT_FALSE(passes({Written(WrittenCollective::kAllReduce, Reduce::kMax)}));
  EXPECT_FALSE(passes({Written(WrittenCollective::kAllGather)}));
  EXPECT_FALSE(passes({kAllReduce, kReduceScatter}));
}

TEST(Promotion, LeavesWhatSomethingElseNeeds) {
  for (const char* name : {"product", "all_reduce"}) {
    Layer layer = {.collectives = {kAllReduce}};
    EXPECT_TRUE(layer.IsPromoted("y"));
    EXPECT_FALSE(layer.IsPromoted(name));
    layer.between = [&](GraphBuilder& builder) { return builder.Find(name); };
    EXPECT_FALSE(layer.IsPromoted());
    layer.between = [&](GraphBuilder& builder) {
      return Ok(builder.Apply("relu", {builder.Find(name)}));
    };
    EXPECT_FALSE(layer.IsPromoted());
  }
  const Layer frozen = {.between = [](GraphBuilder& builder) {
    builder.StopGradients(true);
    return kNone;
  }};
  EXPECT_FALSE(frozen.IsPromoted());
  EXPECT_THAT(
      Ok(PlanGraph(Layer().Build(), SpecFor("tp=2", {{"prod*", "[8@tp,6]"}}), false)).rewrites,
      IsEmpty());
}

TEST(Promotion, StaysInsideItsBranch) {
  GraphBuilder builder;
  const TensorId x = Ok(builder.AddSource("x", Role::kInput, {4, 4}, kFloat32));
  const TensorId b = Ok(builder.AddSource("b", Role::kInput, {4}, kFloat32));
  const TensorId outside = Ok(builder.Apply("matmul", {x, x}));
  Ok(builder.If(Ok(builder.AddSource("flag", Role::kBuffer, {}, kBool))));
  const TensorId inside = Ok(builder.Apply("matmul", {x, x}));
  const TensorId late_bias = Ok(builder.Apply("relu", {b}));
  Ok(builder.Else({Ok(builder.Apply("add", {inside, late_bias}))}));
  const TensorId y = Ok(builder.EndIf({Ok(builder.Apply("add", {outside, b}))}))[0];
  const Graph graph = Ok(std::move(builder).Finish({y}));
  const GraphPlan plan = Ok(PlanGraph(graph, SpecFor("tp=2", {{"x", "[4,4@tp]"}}), false));
  EXPECT_EQ(Ops(plan.graph), "matmul cond relu linear_v2 cond add cond");
  EXPECT_EQ(plan.graph.nodes[1].partner, 6);
  EXPECT_EQ(Validate(plan).failure, "");
}

TEST(ReduceScatter, ReplacesAnAllReduceAndOnesOwnSlice) {
  const Layer layer = {.collectives = {kAllReduce, Written(WrittenCollective::kOwnSlice)}};
  PlanSpec spec = SpecFor("tp=2", {{"x", "[8,4@tp]"}, {"w", "[4@tp,6]"}, {"b", "[6]"}});
  const GraphPlan plan = Ok(PlanGraph(layer.Build(), spec, true));
  ASSERT_EQ(plan.rewrites.size(), 1);
  EXPECT_EQ(plan.rewrites[0].kind, Rewrite::kReduceScatter);
  EXPECT_THAT(Collectives(plan, Phase::kForward),
              ElementsAre("reduce_scatter(tp) all_reduce", "all_reduce(tp) loss"));
  // The bias has met only a device's own rows, so its gradient needs a sum.
  EXPECT_THAT(Collectives(plan, Phase::kBackward),
              UnorderedElementsAre(HasSubstr("all_gather(tp)"), "all_reduce(tp) b.grad"));
  spec.rewrite = false;
  const GraphPlan plain = Ok(PlanGraph(layer.Build(), spec, true));
  EXPECT_EQ(Collectives(plain, Phase::kForward)[0], "all_reduce(tp) all_reduce");
  ExpectSameNumbers(plan, plain);
}

TEST(ReduceScatter, FollowsThePromotionOfABiasBeforeTheSlice) {
  GraphBuilder builder;
  const TensorId x = Ok(builder.AddSource("x", Role::kInput, {8, 4}, kFloat32));
  const TensorId w = Ok(builder.AddSource("w", Role::kParameter, {4, 6}, kFloat32));
  const TensorId b = Ok(builder.AddSource("b", Role::kParameter, {6}, kFloat32));
  TensorId h = Ok(builder.AddCollective(kAllReduce, Ok(builder.Apply("matmul", {x, w}))));
  h = Ok(builder.AddCollective(Written(WrittenCollective::kOwnSlice),
                               Ok(builder.Apply("add", {h, b}))));
  const TensorId loss = Ok(builder.Apply("sum", {Ok(builder.Apply("tanh", {h}))}));
  const Graph graph = Ok(std::move(builder).Finish({loss}));
  PlanSpec spec = SpecFor("tp=2", {{"x", "[8,4@tp]"}, {"w", "[4@tp,6]"}});
  const GraphPlan plan = Ok(PlanGraph(graph, spec, true));
  EXPECT_EQ(plan.rewrites.size(), 2);
  EXPECT_THAT(Collectives(plan, Phase::kForward)[0], HasSubstr("reduce_scatter(tp)"));
  // The bias now meets the gathered gradient, so its own needs no sum.
  EXPECT_THAT(Collectives(plan, Phase::kBackward), ElementsAre(HasSubstr("all_gather(tp)")));
  spec.rewrite = false;
  ExpectSameNumbers(plan, Ok(PlanGraph(graph, spec, true)));
}

// A training step under data parallelism, on layers that scale by a parameter of each dtype.
GraphPlan Scalings(const std::vector<DType>& dtypes, int64_t bucket_bytes, bool overlap = false) {
  GraphBuilder builder;
  TensorId h = Ok(builder.AddSource("x", Role::kInput, {64, 5}, kFloat32));
  for (size_t i = 0; i < dtypes.size(); ++i) {
    h = Ok(builder.Apply("cast", {h}, {{"dtype", std::string(Name(dtypes[i]))}}));
    const TensorId scale =
        Ok(builder.AddSource(absl::StrCat("w", i), Role::kParameter, {5}, dtypes[i]));
    h = Ok(builder.Apply("cos", {Ok(builder.Apply("multiply", {h, scale}))}));
  }
  const TensorId loss = Ok(builder.Apply("sum", {h}));
  PlanSpec spec = SpecFor("dp=4", {{"x", "[64@dp,5]"}, {"w?", "[5]"}});
  spec.training.optimizer = Optimizer::kSgd;
  spec.bucket_bytes = bucket_bytes;
  spec.overlap = overlap;
  return Ok(PlanGraph(Ok(std::move(builder).Finish({loss})), spec, true));
}

const std::vector<DType> kFiveFloats(5, kFloat32);

TEST(Buckets, FillUpToTheirLimitAndKeepTheNumbers) {
  const GraphPlan apart = Scalings(kFiveFloats, 0), paired = Scalings(kFiveFloats, 59);
  EXPECT_EQ(Collectives(apart, Phase::kBackward).size(), 5);
  EXPECT_THAT(Collectives(paired, Phase::kBackward),
              ElementsAre("all_reduce(dp) w4.grad w3.grad", "all_reduce(dp) w2.grad w1.grad",
                          "all_reduce(dp) w0.grad"));
  EXPECT_EQ(Collectives(Scalings(kFiveFloats, 60), Phase::kBackward).size(), 2);
  ExpectSameNumbers(paired, apart);

  const Action& bucket = *std::ranges::find_if(
      paired.actions, [](const Action& action) { return action.kind == Action::kBucket; });
  const Transition& joined = paired.transitions[bucket.detail];
  EXPECT_EQ(ToText(joined.from, paired.spec.mesh), "f32[10]+sum(dp)");
  const Plan planned = Ok(PlanReshard(paired.spec.mesh, joined.from, joined.to));
  EXPECT_EQ(joined.plan.bytes, planned.bytes);
  EXPECT_EQ(joined.plan.seconds, planned.seconds);
}

TEST(Buckets, HoldOneDtypeEach) {
  const GraphPlan plan = Scalings({kFloat32, kFloat64, kFloat32, kFloat64}, 1000);
  EXPECT_THAT(Collectives(plan, Phase::kBackward),
              ElementsAre("all_reduce(dp) w3.grad w1.grad", "all_reduce(dp) w2.grad w0.grad"));
  EXPECT_EQ(Validate(plan).failure, "");
}

TEST(Buckets, CloseBeforeTheirFirstReader) {
  GraphPlan plan = Scalings(kFiveFloats, 0);
  const auto reduction_of = [&](const char* name) {
    return std::ranges::find_if(plan.actions, [&](const Action& action) {
      return action.kind == Action::kReshard &&
             NameOf(plan.graph, plan.versions[action.outputs[0]].tensor) == name;
    });
  };
  // Updates w3 as soon as its gradient is there.
  const auto reduction = reduction_of("w3.grad");
  const auto update = std::ranges::find_if(plan.actions, [&](const Action& action) {
    return std::ranges::contains(action.inputs, reduction->outputs[0]);
  });
  std::rotate(reduction + 1, update, update + 1);
  plan.spec.bucket_bytes = 1000;
  ScheduleGradients(plan);
  EXPECT_THAT(
      Collectives(plan, Phase::kBackward),
      ElementsAre("all_reduce(dp) w4.grad w3.grad", "all_reduce(dp) w2.grad w1.grad w0.grad"));
}

// Hands the plan straight to the CPU back end, with inputs that are empty.
absl::Status RunUnchecked(const GraphPlan& plan) {
  const Program program = Ok(LowerPlan(plan, Watch::kOutputs)).program;
  ProgramInputs inputs;
  for (const DeviceProgram& device : program.devices) {
    std::vector<Buffer>& buffers = inputs.emplace_back();
    for (ValueId input : device.inputs) buffers.emplace_back(device.dtypes[input], 0);
  }
  return Ok(MakeBackend())->Run(program, inputs).status();
}

TEST(Overlap, ReducesAsideWithEventsThatAreAllNeeded) {
  for (int64_t bucket_bytes : {0, 40}) {
    const GraphPlan plan = Scalings(kFiveFloats, bucket_bytes, true);
    ExpectSameNumbers(plan, Scalings(kFiveFloats, 0));
    int events[2] = {};
    for (size_t i = 0; i < plan.actions.size(); ++i) {
      const Action& action = plan.actions[i];
      EXPECT_EQ(action.on_communication_stream, action.purpose == Purpose::kGradientReduction);
      if (action.waits_for == kNone) continue;
      ++events[action.on_communication_stream];
      // The backward pass never waits for a reduction.
      EXPECT_TRUE(action.on_communication_stream || action.phase == Phase::kUpdate);
      GraphPlan racing = plan;
      racing.actions[i].waits_for = kNone;
      EXPECT_THAT(Validate(racing).failure, HasSubstr("without waiting for the event"));
      EXPECT_THAT(RunUnchecked(racing), FailsWith("an event is missing"));
    }
    EXPECT_GE(events[0], 1);
    EXPECT_EQ(events[1], bucket_bytes == 0 ? 5 : 3);
  }
}

}  // namespace
}  // namespace spmd

// What an imported graph holds and computes.

#include <string>
#include <vector>

#include "spmd/executor/cpu/backend.h"
#include "spmd/frontend/pt2/import.h"
#include "spmd/graph/planner.h"
#include "spmd/graph/summary.h"
#include "spmd/text.h"
#include "spmd/validate/graph.h"
#include "tests/frontend/pt2_export.h"
#include "tests/status_matchers.h"

namespace spmd::pt2_test {
namespace {

using ::testing::Contains;
using ::testing::DoubleNear;
using ::testing::ElementsAre;
using ::testing::Pair;
using ::testing::Pointwise;

using Doubles = std::vector<double>;

Strings OpsOf(const Graph& graph) {
  Strings names;
  for (const GraphNode& node : graph.nodes) names.push_back(NameOf(graph, node));
  return names;
}

// The outputs of a run in which the input x holds `x`.
std::vector<Doubles> Computed(const Export& model, const Doubles& x, bool train = false) {
  const GraphPlan plan = Ok(PlanGraph(Ok(model.Import()), {.mesh = Ok(ParseMesh("dp=2"))}, train));
  GraphValidateOptions options;
  options.values["x"] = x;
  options.keep_outputs = true;
  const GraphVerdict verdict = Ok(ValidateGraphPlan(plan, *executor::MakeCpuBackend(), options));
  EXPECT_EQ(verdict.failure, "");
  std::vector<Doubles> outputs;
  outputs.reserve(verdict.outputs.size());
  for (const GraphVerdict::Output& output : verdict.outputs) {
    outputs.push_back(std::get<Doubles>(output.elements));
  }
  return outputs;
}

TEST(Import, ReadsStridedWeightsAndTrainsOnlyThoseThatNeedGradients) {
  EXPECT_THAT(Computed(Linear(), {1, 2, 3}, /*train=*/true),
              ElementsAre(ElementsAre(24, 52), ElementsAre(1, 2, 3, 1, 2, 3)));
}

TEST(Import, NamesTensorsAndScopes) {
  const Graph graph = Ok(Linear().Import());
  const TensorId linear = graph.nodes[0].outputs[0];
  EXPECT_EQ(NameOf(graph, 0), "m.w");
  EXPECT_EQ(NameOf(graph, linear), "linear");
  EXPECT_EQ(graph.scopes[graph.nodes[0].scope], "m.proj");
  EXPECT_EQ(graph.scopes[graph.nodes[1].scope], "m");
  EXPECT_THAT(graph.aliases,
              ElementsAre(Pair("m.proj:output", linear), Pair("m:output", graph.outputs[0])));
}

TEST(Import, TiesWeights) {
  for (const std::string member : {"0", ""}) {
    Export model;
    model
        .Weight("parameter", "a", "f32[2]", member,
                member.empty() ? std::vector<float>() : std::vector<float>{1, 2, 3})
        .Weight("parameter", "b", "f32[2]", member)
        .Weight("parameter", "other", "f32[2] 1 1", member)
        .Node("y", "f32[2]", "aten.add.Tensor", {{"self", T("b")}, {"other", T("other")}})
        .Node("z", "f32[2]", "aten.mul.Tensor", {{"self", T("y")}, {"other", T("b")}})
        .Output("z");
    const Graph graph = Ok(model.Import());
    EXPECT_THAT(graph.aliases, ElementsAre(Pair("m.b", 0)));
    EXPECT_EQ(NameOf(graph, 1), "m.other");
    EXPECT_EQ(graph.contents.size(), member.empty() ? 0 : 2);
  }
}

TEST(Import, PassesNoGradientThroughAFrozenAliasOfAParameter) {
  for (const char* kind : {"frozen", "buffer"}) {
    Export model;
    model.Weight("parameter", "w", "f32[]", "0", {3})
        .Weight(kind, "teacher", "f32[]", "0")
        .Input("x", "f32[]")
        .Node("y", "f32[]", "aten.mul.Tensor", {{"self", T("w")}, {"other", T("teacher")}})
        .Output("y");
    EXPECT_THAT(Computed(model, {0}, /*train=*/true), ElementsAre(Doubles{9}, Doubles{3}));
  }
}

TEST(Import, RefusesAWriteToABufferThatOverlapsAnother) {
  const auto with = [](const char* other) {
    return Export()
        .Weight("buffer", "a", "f32[2] 1 1", "0", {1, 2, 3, 4})
        .Weight("buffer", "b", other, "0")
        .Node("w", "f32[2] 1 1", "aten.neg_.default", {{"self", T("a")}})
        .Output("b")
        .Import();
  };
  for (const char* other : {"f32[4]", "f32[2]", "f32[1] 1 2"}) {
    EXPECT_THAT(with(other), FailsWith("m.a: the model changes it, but it shares memory with m.b"));
  }
  for (const char* other : {"f32[1]", "f32[1] 1 3"}) Ok(with(other));
}

TEST(Import, MarksAnInputThatIsWritten) {
  Export model;
  model.Input("x", "f32[2]")
      .Node("y", "f32[2]", "aten.neg_.default", {{"self", T("x")}})
      .Output("y");
  EXPECT_THAT(Ok(model.Import()).aliases, Contains(Pair("x:written", 0)));
}

TEST(Import, KnowsDetachInCoreAten) {
  for (const bool detached : {false, true}) {
    Export model;
    model.Weight("parameter", "w", "f32[]", "0", {3})
        .Input("x", "f32[]")
        .From(detached ? "detach_1;method_descriptor.detach" : "view_1;method_descriptor.view")
        .Node("c", "f32[]", "aten.alias.default", {{"self", T("w")}})
        .Node("y", "f32[]", "aten.mul.Tensor", {{"self", T("c")}, {"other", T("w")}})
        .Output("y");
    EXPECT_THAT(Computed(model, {0}, /*train=*/true)[1], ElementsAre(detached ? 3 : 6));
  }
}

TEST(Import, KnowsWhichEinsumIsAView) {
  const auto written = [](const char* equation, const char* name, const char* type) {
    Export model;
    model.Input("x", "f32[2,2]")
        .Node("e", "f32[2]", "aten.einsum.default",
              {{"equation", Substitute(R"({"as_string":"$0"})", equation)}, {"tensors", Ts({"x"})}})
        .Node("w", type, "aten.neg_.default", {{"self", T(name)}})
        .Output("e");
    return model;
  };
  EXPECT_THAT(Computed(written("ii->i", "x", "f32[2,2]"), {1, 2, 3, 4})[0], ElementsAre(-1, -4));
  EXPECT_THAT(Computed(written("ij->i", "x", "f32[2,2]"), {1, 2, 3, 4})[0], ElementsAre(3, 7));
  EXPECT_THAT(written("ii->i", "e", "f32[2]").Import(), FailsWith("this view from einsum"));
}

TEST(Import, FollowsAWriteToEachOfAListOfViews) {
  Export model;
  model.Input("x", "f32[2]")
      .Node("y", "f32[1,2]", "aten.ones.default", {{"size", Is("1,2")}})
      .Node({{"a", "f32[1,2]"}, {"b", "f32[1,2]"}}, "aten.broadcast_tensors.default",
            {{"tensors", Ts({"y", "x"})}})
      .Node("w", "f32[1,2]", "aten.neg_.default", {{"self", T("b")}})
      .Output("x")
      .Output("y");
  EXPECT_THAT(Computed(model, {3, 4}), ElementsAre(Doubles{-3, -4}, Doubles{1, 1}));
}

TEST(Import, KeepsOrRefusesIntegersThatAFloatWouldRound) {
  constexpr int64_t kLong = 6364136223846793005;
  Export model;
  model.Input("x", "f32[1]")
      .Node("n", "i64[1]", "aten.full.default", {{"size", Is("1")}, {"fill_value", I(kLong)}})
      .Node("d", "i64[1]", "aten.sub.Tensor", {{"self", T("n")}, {"other", I(kLong - 7)}})
      .Node("y", "f32[1]", "aten.mul.Tensor", {{"self", T("x")}, {"other", T("d")}})
      .Output("y");
  EXPECT_THAT(Computed(model, {1})[0], ElementsAre(7));
  model.Node("p", "i64[2]", "aten.constant_pad_nd.default",
             {{"self", T("n")}, {"pad", Is("0,1")}, {"value", I(kLong)}});
  EXPECT_THAT(model.Import(), FailsWith("would round 6364136223846793005"));
}

TEST(Import, HasPyTorchsGradientsWhereTheFormulaHasNone) {
  const auto gradient = [](const std::vector<float>& w, const char* target, Export::Inputs inputs) {
    Export model;
    inputs.emplace_back("self", T("w"));
    model.Weight("parameter", "w", "f32[2]", "0", w)
        .Input("x", "f32[2]")
        .Node("y", "f32[]", target, inputs)
        .Output("y");
    return Computed(model, {0, 0}, /*train=*/true)[1];
  };
  EXPECT_THAT(gradient({3, 3}, "aten.std.default", {}), ElementsAre(0, 0));
  EXPECT_THAT(gradient({0, 1}, "aten.binary_cross_entropy.default", {{"target", T("x")}}),
              ElementsAre(0, DoubleNear(5e11, 1e6)));
}

TEST(Import, AddsNoNodeForWhatChangesNothing) {
  Export model;
  model.Input("x", "f32[2,3]")
      .Node("a", "f32[2,3]", "aten.to.dtype",
            {{"self", T("x")}, {"dtype", R"({"as_scalar_type":7})"}})
      .Node("b", "f32[2,3]", "aten.view.default", {{"self", T("a")}, {"size", Is("-1,3")}})
      .Node("c", "f32[2,3]", "aten.dropout.default",
            {{"input", T("b")}, {"p", F(0.1)}, {"train", B(false)}})
      .Node("d", "f32[2,3]", "aten.add.Tensor", {{"self", T("c")}, {"other", I(0)}})
      .Node("e", "f32[2,3]", "aten.slice.Tensor", {{"self", T("d")}, {"end", I(INT64_MAX)}})
      .Node("f", "f32[2,3]", "aten.clone.default", {{"self", T("e")}})
      .Node("g", "f32[2,3]", "aten.mul.Tensor", {{"self", T("f")}, {"other", F(0.5)}})
      .Output("g");
  EXPECT_THAT(OpsOf(Ok(model.Import())), ElementsAre("scale"));
}

TEST(Import, PromotesAsPyTorchDoes) {
  const auto product = [](const char* x, const char* y, const char* recorded,
                          std::string other = T("y")) {
    return Export()
        .Input("x", x)
        .Input("y", y)
        .Node("z", recorded, "aten.mul.Tensor", {{"self", T("x")}, {"other", other}})
        .Output("z")
        .Import()
        .status();
  };
  Ok(product("bf16[2]", "f32[]", "bf16[2]"));
  Ok(product("bf16[2]", "f32[1]", "f32[2]"));
  Ok(product("i32[2]", "i64[]", "i32[2]"));
  Ok(product("i64[2]", "f64[]", "f64[2]"));
  Ok(product("i64[2]", "f64[]", "f32[2]", F(2)));
  Ok(product("bool[2]", "f64[]", "i64[2]", I(2)));
  EXPECT_THAT(
      product("bf16[2]", "f32[]", "f32[2]"),
      FailsWith("node z (mul.Tensor): the mapping gives bf16[2], but the archive records f32[2]"));
}

// As T5 shifts its labels. The results of the writes are never read.
TEST(Import, FollowsWritesThroughViews) {
  Export model;
  model.Input("x", "f32[2,3]")
      .Node("y", "f32[2,3]", "aten.zeros_like.default", {{"self", T("x")}})
      .Node("early", "f32[3,2] 1,3", "aten.t.default", {{"self", T("y")}})
      .Node("copied", "f32[2,3]", "aten.clone.default", {{"self", T("y")}})
      .Node("from", "f32[2,2] 3,1", "aten.slice.Tensor",
            {{"self", T("x")}, {"dim", I(1)}, {"end", I(-1)}})
      .Node("to", "f32[2,2] 3,1 1", "aten.slice.Tensor",
            {{"self", T("y")}, {"dim", I(1)}, {"start", I(1)}})
      .Node("w0", "f32[2,2] 3,1 1", "aten.copy_.default", {{"self", T("to")}, {"src", T("from")}})
      .Node("first", "f32[2] 3", "aten.select.int",
            {{"self", T("early")}, {"dim", I(0)}, {"index", I(0)}})
      .Node("w1", "f32[2] 3", "aten.fill_.Scalar", {{"self", T("first")}, {"value", I(7)}})
      .Node({{"top", "f32[1,3]"}, {"low", "f32[1,3] 3,1 3"}}, "aten.chunk.default",
            {{"self", T("y")}, {"chunks", I(2)}})
      .Node("w2", "f32[1,3] 3,1 3", "aten.neg_.default", {{"self", T("low")}})
      .Output("y")
      .Output("early")
      .Output("w0")
      .Output("copied");
  EXPECT_THAT(Computed(model, {1, 2, 3, 4, 5, 6}),
              ElementsAre(ElementsAre(7, 1, 2, -7, -4, -5), ElementsAre(7, -7, 1, -4, 2, -5),
                          ElementsAre(1, 2, -4, -5), ElementsAre(0, 0, 0, 0, 0, 0)));
}

TEST(Import, TellsFromStridesWhetherReshapeCopies) {
  const auto written = [](const char* target, const char* type) {
    Export model;
    model.Input("x", "f32[2,2]")
        .Node("y", "f32[2,2]", "aten.neg.default", {{"self", T("x")}})
        .Node("v", type, target, {{"self", T("y")}})
        .Node("r", "f32[4]", "aten.reshape.default", {{"self", T("v")}, {"shape", Is("4")}})
        .Node("w", "f32[4]", "aten.mul_.Tensor", {{"self", T("r")}, {"other", I(10)}})
        .Output("y");
    return Computed(model, {1, 2, 3, 4})[0];
  };
  EXPECT_THAT(written("aten.alias.default", "f32[2,2]"), ElementsAre(-10, -20, -30, -40));
  EXPECT_THAT(written("aten.t.default", "f32[2,2] 1,2"), ElementsAre(-1, -2, -3, -4));
}

TEST(Import, RefusesAWriteThatItCannotFollow) {
  Export model;
  model.Input("x", "f32[1]")
      .Node("e", "f32[3] 0", "aten.expand.default", {{"self", T("x")}, {"size", Is("3")}})
      .Node("w", "f32[3] 0", "aten.zero_.default", {{"self", T("e")}})
      .Output("x");
  EXPECT_THAT(model.Import(), FailsWith("writes through this view from expand"));
}

TEST(Import, UpdatesRunningStatisticsWithTheUnbiasedVariance) {
  Export model;
  model.Weight("buffer", "mean", "f32[1]", "0", {0})
      .Weight("buffer", "var", "f32[1]", "1", {1})
      .Input("x", "f32[2,1]")
      .Node("y", "f32[2,1]", "aten.batch_norm.default",
            {{"input", T("x")},
             {"weight", kNothing},
             {"running_mean", T("mean")},
             {"running_var", T("var")},
             {"training", B(true)},
             {"momentum", F(0.25)},
             {"eps", F(0)}})
      .Output("y");
  const auto near = [](const Doubles& values) { return Pointwise(DoubleNear(1e-6), values); };
  EXPECT_THAT(Computed(model, {2, 6}), ElementsAre(near({-1, 1}), near({1}), near({2.75})));
  const Graph graph = Ok(model.Import());
  EXPECT_EQ(NameOf(graph, graph.tensors[graph.outputs[2]].replaces), "m.var");
}

TEST(Import, PutsMutatedBuffersAfterTheOutputs) {
  Export model;
  model.Weight("buffer", "count", "f32[]", "0", {4})
      .Input("x", "f32[]")
      .Node("next", "f32[]", "aten.add.Tensor", {{"self", T("count")}, {"other", I(1)}})
      .Node("y", "f32[]", "aten.neg.default", {{"self", T("x")}})
      .Output("next", "m.count")
      .Output("y");
  EXPECT_THAT(Computed(model, {3}), ElementsAre(ElementsAre(-3), ElementsAre(5)));
}

// A graph of one op on its one operand.
std::string Unary(const std::string& target, const std::string& type,
                  const Export::Inputs& more = {}) {
  Export::Inputs inputs = {{"self", T("x")}};
  inputs.insert(inputs.end(), more.begin(), more.end());
  return Export().Input("x", "f32[]").Node("y", type, target, inputs).Output("y").AsArgument();
}

TEST(Import, StopsGradientsUnderNoGrad) {
  for (const bool enabled : {false, true}) {
    Export model;
    model.Weight("parameter", "w", "f32[]", "0", {3})
        .Input("x", "f32[]")
        .Node("c", "f32[]", "higher_order.wrap_with_set_grad_enabled",
              {{"", B(enabled)}, {"", Unary("aten.clone.default", "f32[]")}, {"", T("w")}})
        .Node("y", "f32[]", "aten.mul.Tensor", {{"self", T("c")}, {"other", T("w")}})
        .Output("y");
    EXPECT_THAT(Computed(model, {0}, /*train=*/true),
                ElementsAre(ElementsAre(9), ElementsAre(enabled ? 6 : 3)));
  }
}

TEST(Import, SuppliesTheCastsOfAutocast) {
  Export inner;
  inner.Input("a", "f32[2,2]")
      .Node("y", "bf16[2,2]", "aten.mm.default", {{"self", T("a")}, {"mat2", T("a")}})
      .Output("y");
  Export model;
  model.Input("x", "f32[2,2]")
      .Node("y", "bf16[2,2]", "higher_order.wrap_with_autocast",
            {{"", R"({"as_string":"cpu"})"},
             {"", R"({"as_scalar_type":13})"},
             {"", B(true)},
             {"", B(false)},
             {"", inner.AsArgument()},
             {"", T("x")}})
      .Output("y");
  EXPECT_THAT(OpsOf(Ok(model.Import())), ElementsAre("cast", "cast", "matmul"));
}

TEST(Import, NamesAnAutocastAroundTheExport) {
  Export model;
  model.Input("x", "f32[2,2]")
      .Node("y", "bf16[2,2]", "aten.mm.default", {{"self", T("x")}, {"mat2", T("x")}})
      .Output("y");
  EXPECT_THAT(model.Import(), FailsWith("inside `with torch.autocast`"));
}

TEST(Import, RunsBranchesAndLoops) {
  const std::string small = Unary("aten.lt.Scalar", "bool[]", {{"other", I(20)}});
  const std::string triple = Unary("aten.mul.Tensor", "f32[]", {{"other", I(3)}});
  Export model;
  model.Input("x", "f32[]")
      .Node("p", "bool[]", "aten.gt.Scalar", {{"self", T("x")}, {"other", I(0)}})
      .Node("a", "f32[]", "higher_order.cond",
            {{"", T("p")}, {"", triple}, {"", Unary("aten.neg.default", "f32[]")}, {"", Ts({"x"})}})
      .Node("b", "f32[]", "higher_order.while_loop",
            {{"", small}, {"", triple}, {"", Ts({"a"})}, {"", Ts({})}})
      .Output("a")
      .Output("b");
  EXPECT_THAT(Computed(model, {2}), ElementsAre(ElementsAre(6), ElementsAre(54)));
  EXPECT_THAT(Computed(model, {-7}), ElementsAre(ElementsAre(7), ElementsAre(21)));
}

TEST(Import, GivesSymbolicSizesOtherValues) {
  Export model;
  model.Input("x", "f32[77,2]")
      .Input("y", "f32[154]")
      .Node("flat", "f32[154]", "aten.view.default",
            {{"self", T("x")}, {"size", R"({"as_sym_ints":[{"as_name":"n"}]})"}})
      .Node("z", "f32[154]", "aten.add.Tensor", {{"self", T("flat")}, {"other", T("y")}})
      .Output("z");
  const auto result = [&](const ImportOptions& options) {
    const Graph graph = Ok(model.Import(options));
    return graph.type(graph.outputs[0]).shape;
  };
  EXPECT_THAT(result({}), ElementsAre(154));
  EXPECT_THAT(result({{{"x", {5, 2}}}}), ElementsAre(10));
  EXPECT_THAT(result({{{"y", {8}}}}), ElementsAre(8));
  EXPECT_THAT(model.Import({{{"x", {5, 3}}}}),
              FailsWith(R"(sizes["x"]: dimension 1 cannot be 3: it was exported as 2)"));
  EXPECT_THAT(model.Import({{{"y", {202}}}}), FailsWith("at most 200"));
  EXPECT_THAT(model.Import({{{"y", {9}}}}),
              FailsWith("the nearest size that the export allows is 10"));
  EXPECT_THAT(model.Import({{{"x", {5, 2}}, {"y", {8}}}}),
              FailsWith("the sizes before it make it 10"));
  EXPECT_THAT(model.Import({{{"xx", {5, 2}}}}), FailsWith("unknown input"));
  model.Node("found", "i64[99,1]", "aten.nonzero.default", {{"self", T("z")}});
  EXPECT_THAT(model.Import(),
              FailsWith("node found (nonzero): a size or number here depends on the data"));
}

// How many collectives a forward pass needs if its input x lies as given.
size_t CollectivesWith(const Export& model, const std::string& x) {
  PlanSpec spec{.mesh = Ok(ParseMesh("tp=2"))};
  spec.shard.push_back({"x", Ok(ParseTensor(x, spec.mesh)).layout});
  return Summarize(Ok(PlanGraph(Ok(model.Import()), spec, false))).collectives.size();
}

// The three parts of x that meet at `first` and `second`, taken from the last one back.
Export Slices(int first, int second) {
  const std::vector<int> bounds = {0, first, second, 12};
  Export model;
  model.Input("x", "f32[1,12]");
  for (const int part : {2, 1, 0}) {
    model
        .Node(absl::StrCat("p", part), Substitute("f32[1,$0]", bounds[part + 1] - bounds[part]),
              "aten.slice.Tensor",
              {{"self", T("x")},
               {"dim", I(-1)},
               {"start", I(bounds[part])},
               {"end", I(part == 2 ? INT64_MAX : bounds[part + 1])}})
        .Output(absl::StrCat("p", part));
  }
  return model;
}

TEST(Import, KeepsBlocksThroughSlicesOfAPackedProjection) {
  EXPECT_EQ(CollectivesWith(Slices(4, 8), "f32[1,12@blocks(3)@tp]"), 0);
  EXPECT_EQ(CollectivesWith(Slices(8, 10), "f32[1,12@blocks(8,2,2)@tp]"), 0);
  EXPECT_THAT(Computed(Slices(8, 10), {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11}),
              ElementsAre(Doubles{10, 11}, Doubles{8, 9}, Doubles{0, 1, 2, 3, 4, 5, 6, 7}));
}

TEST(Import, KeepsTheBatchCutThroughAnIndexThatCountsItsRows) {
  const auto indexed = [](int start, int end, int step) {
    Export model;
    model.Input("x", "f32[2,3]")
        .Node("rows", "i64[2]", "aten.arange.start_step",
              {{"start", I(start)}, {"end", I(end)}, {"step", I(step)}})
        .Node("columns", "i64[2]", "aten.arange.start", {{"start", I(1)}, {"end", I(3)}})
        .Node("y", "f32[2]", "aten.index.Tensor",
              {{"self", T("x")}, {"indices", Ts({"rows", "columns"})}})
        .Node("z", "f32[2]", "aten.relu.default", {{"self", T("y")}})
        .Output("z");
    return model;
  };
  EXPECT_EQ(CollectivesWith(indexed(0, 2, 1), "f32[2@tp,3]"), 0);
  EXPECT_THAT(Computed(indexed(0, 2, 1), {1, 2, 3, 4, 5, 6}), ElementsAre(Doubles{2, 6}));
  EXPECT_THAT(Computed(indexed(1, -1, -1), {1, 2, 3, 4, 5, 6}), ElementsAre(Doubles{5, 3}));
}

TEST(Import, ReadsAsStridedByTheRecordedStorage) {
  Export model;
  model.Input("x", "f32[2,3] 1,2")
      .Node("y", "f32[2] 3 1", "aten.as_strided.default",
            {{"self", T("x")}, {"size", Is("2")}, {"stride", Is("3")}, {"storage_offset", I(1)}})
      .Output("y");
  EXPECT_THAT(Computed(model, {1, 2, 3, 4, 5, 6}), ElementsAre(Doubles{4, 3}));
}

TEST(Import, MultipliesComplexNumbers) {
  Export model;
  model.Input("x", "f32[1,2]")
      .Node("z", "c64[1]", "aten.view_as_complex.default", {{"self", T("x")}})
      .Node("square", "c64[1]", "aten.mul.Tensor", {{"self", T("z")}, {"other", T("z")}})
      .Node("y", "f32[1,2]", "aten.view_as_real.default", {{"self", T("square")}})
      .Output("y");
  EXPECT_THAT(Computed(model, {2, 3}), ElementsAre(Doubles{-5, 12}));
  EXPECT_THAT(Export().Input("z", "c64[1]").Output("z").Import(), FailsWith("is complex"));
}

TEST(Import, GivesACustomOpTheRuleOfItsName) {
  Export model;
  model.Input("x", "f32[2]")
      .Node("y", "f32[2]", "mylib.twice.default", {{"x", T("x")}, {"plus", F(1)}})
      .Node("z", "f32[2]", "aten.relu.default", {{"self", T("y")}, {"newer_argument", I(1)}})
      .Output("z");
  EXPECT_THAT(OpsOf(Ok(model.Import())), ElementsAre("mylib.twice.default", "aten.relu.default"));
  Registry registry;
  Ok(registry.Load(
      R"({"version": 1, "ops": {"twice": {"aliases": ["mylib::twice"], "summary": "2x + plus.",
      "attrs": {"plus": "float = 0"}, "signature": "x[...] -> out[...]", "meaning": "out = 2 * x + plus",
      "examples": ["f32[4]"]}}})",
      "mine"));
  const Graph graph = Ok(model.Import({}, registry));
  EXPECT_EQ(OpsOf(graph)[0], "twice");
  EXPECT_EQ(graph.calls[0].query.attrs[0].number, 1);
}

}  // namespace
}  // namespace spmd::pt2_test

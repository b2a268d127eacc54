#include <algorithm>
#include <array>
#include <map>
#include <string>
#include <vector>

#include "absl/strings/str_replace.h"

#include "spmd/frontend/plan/notes.h"
#include "spmd/frontend/plan/page.h"
#include "spmd/frontend/plan/result_json.h"
#include "spmd/frontend/plan/result_text.h"
#include "spmd/frontend/plan/saved_plan.h"
#include "spmd/graph/builder.h"
#include "spmd/graph/planner.h"
#include "spmd/text.h"
#include "spmd/validate/graph.h"
#include "tests/graph/random_graph.h"
#include "tests/status_matchers.h"

namespace spmd {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsSupersetOf;
using ::testing::Not;

// Tests write JSON with ` for the double quote.
std::string Quoted(const std::string& text) { return absl::StrReplaceAll(text, {{"`", "\""}}); }

absl::StatusOr<Graph> GraphOf(const std::string& members, const NamedSizes& sizes = {}) {
  JsonDocument document;
  return ReadGraph(Ok(document.Parse(Quoted("{`spmd_graph`: 1, " + members + "}"))), sizes);
}

absl::StatusOr<Graph> WithOps(const std::string& ops) {
  return GraphOf(
      R"(`sizes`: {`n`: 4}, `rings`: {`0`: `tp`}, `inputs`: {`x`: `f32[n,2*n]`, `p`: `bool[]`},
                    `outputs`: [`y`], `ops`: [)" +
      ops + "]");
}

absl::StatusOr<SpecFile> SpecFileOf(const std::string& text) {
  JsonDocument document;
  return ReadSpec(Ok(document.Parse(Quoted(text))));
}

std::map<std::string, std::string> TypesOf(const Graph& graph) {
  std::map<std::string, std::string> types;
  ForEachName(graph, [&](const std::string& name, TensorId tensor) {
    types[name] = ToText(graph.type(tensor), Mesh());
  });
  return types;
}

PlanResult Example(const std::string& model, const std::string& spec,
                   const NamedSizes& sizes = {}) {
  const std::string folder = SPMD_EXAMPLES + model;
  SpecFile file = Ok(LoadSpec(folder + "/" + spec + ".json"));
  if (!sizes.empty()) file.sizes.named = sizes;
  return Ok(MakePlan(Ok(LoadModel(folder + "/graph.json", file.sizes)), file, /*search=*/false,
                     {.train = model != "loop"}));
}

GraphVerdict Validated(const GraphPlan& plan, const GraphValidateOptions& options = {}) {
  return Ok(ValidateGraphPlan(plan, *Ok(MakeBackend({})), options));
}

absl::StatusOr<GraphPlan> Reloaded(const std::string& text) {
  JsonDocument document;
  return ReadSavedPlan(Ok(document.Parse(text)));
}

std::string Edited(const std::string& text, const std::string& from, const std::string& to) {
  const std::string edited = absl::StrReplaceAll(text, {{Quoted(from), Quoted(to)}});
  EXPECT_NE(edited, text) << from;
  return edited;
}

TEST(NativeGraph, NamesTensorsAfterTheirScopes) {
  const Graph graph = Ok(GraphOf(R"(
      `sizes`: {`n`: 2, `h`: `4*n - 2`}, `inputs`: {`x`: `torch.bfloat16[ n, h ]`},
      `ops`: [{`scope`: `layers`, `repeat`: `n`, `parameters`: {`w`: `BF16[h/2,h]`},
               `ops`: [`h = matmul(x, w, trans_y=True)`, `x = matmul(h, w)`, `x = relu(x)`]},
              `a, _, c = split_with_num(concat([x, x], axis=0), num=3, axis=1)`,
              `y = add(layers.0.h, layers.1.h)`],
      `outputs`: [`c`, `y`])",
                                 {{"n", 2}}));
  const std::map<std::string, std::string> some = {{"layers.1.w", "bf16[3,6]"},
                                                   {"layers.1.h", "bf16[2,3]"},
                                                   {"layers.1.x#2", "bf16[2,6]"},
                                                   {"c", "bf16[4,2]"}};
  EXPECT_THAT(TypesOf(graph), IsSupersetOf(some));
  EXPECT_EQ(NameOf(graph, graph.nodes[3].inputs[0]), "layers.0.x#2");
}

TEST(NativeGraph, TakesOtherSizes) {
  const std::string members =
      "`sizes`: {`n`: 2, `m`: `n*n`}, `inputs`: {`x`: `[m]`}, `outputs`: `x`";
  EXPECT_EQ(TypesOf(Ok(GraphOf(members, {{"n", 3}})))["x"], "f32[9]");
  EXPECT_THAT(GraphOf(members, {{"nn", 3}}), FailsWith(R"(unknown size "nn"; did you mean "n")"));
}

TEST(NativeGraph, RunsLoopsAndBranchesAsTheyRead) {
  const Graph graph = Ok(GraphOf(R"(
      `buffers`: {`x`: {`type`: `f32[2,2]`, `values`: [[1, 2], [3, 4]]},
                  `limit`: {`shape`: [], `values`: 50}},
      `ops`: [{`while`: [`total = sum(x)`, `less_than(total, limit)`], `do`: `x = add(x, x)`},
              {`cond`: `less_than(max(x), limit)`, `then`: `y = scale(x, bias=0.5)`,
               `else`: [`y = x`, `x = square(x)`]}],
      `outputs`: [`x`, `y`])"));
  const SpecFile file = Ok(SpecFileOf("{`mesh`: `2`, `shard`: {`x`: [0, null]}}"));
  GraphValidateOptions options;
  options.keep_outputs = true;
  const GraphVerdict verdict = Validated(Ok(MakePlan(graph, file, false, {})).plan, options);
  ASSERT_EQ(verdict.failure, "");
  EXPECT_THAT(std::get<1>(verdict.outputs[0].elements), ElementsAre(8, 16, 24, 32));
  EXPECT_THAT(std::get<1>(verdict.outputs[1].elements), ElementsAre(8.5, 16.5, 24.5, 32.5));
}

TEST(NativeGraph, ForgetsTheNamesOfALoopOrBranchThatHasEnded) {
  const std::string both =
      R"({`while`: `q = logical_not(p)`, `do`: [`t = relu(x)`, `x = add(x, t)`]},
                              {`cond`: `p`, `else`: [`t = sum(x)`, `x = add(x, t)`]}, )";
  const Graph graph = Ok(WithOps(both + both + "`y = x`"));
  EXPECT_EQ(graph.nodes[graph.nodes.size() / 2].outputs.size(), 1);
}

TEST(NativeGraph, ReadsCollectivesAsPaddleSpellsThem) {
  const auto written = [](const std::string& call) {
    return Ok(WithOps("`y = " + call + "`")).collectives.at(0);
  };
  EXPECT_EQ(written("all_reduce(x, ring_id=0, reduce_type=1)").reduce, Reduce::kMax);
  EXPECT_EQ(written("all_reduce(x, reduce_type=4)").reduce, Reduce::kAvg);
  EXPECT_EQ(written("reduce(x, reduce_type=dist.ReduceOp.PROD, root_id=0)").reduce, Reduce::kProd);
  EXPECT_EQ(written("c_reducescatter(x, nranks=2)").kind, WrittenCollective::kReduceScatter);
  EXPECT_EQ(written("all_gather(x)").dim, 0);
  EXPECT_EQ(written("c_split(x)").dim, 1);
  EXPECT_THAT(written("c_allreduce_avg(x)").axes, ElementsAre("tp"));
}

TEST(NativeGraph, NamesThePlaceAndCauseOfAFault) {
  const std::pair<const char*, const char*> cases[] = {
      {"`y = rellu(x)`", R"x(ops[0]: in "y = rellu(x)": unknown op "rellu"; did you mean "relu")x"},
      {"`y = relu(xx)`", R"(unknown tensor "xx"; did you mean "x")"},
      {"`y = relu(x`", R"x(expected ")" at the end)x"},
      {"`y = softmax(x, 1)`", "an attribute needs its name"},
      {"`y = softmax(x, axsi=1)`", R"(did you mean "axis")"},
      {"`y = reshape(x, shape=[n/3, -1])`", "3 does not divide 4"},
      {"`y: f32[4] = relu(x)`", "y is f32[4,8], not f32[4]"},
      {"`y: f32[4@tp] = mine(x)`", "a graph has no layouts"},
      {"`y, z = relu(x)`", "gives only 1"},
      {"`relu(x)`", "needs a name"},
      {"`y = all_reduce(x, ring_id=3)`", "which mesh axes ring 3 spans"},
      {"`y = c_allreduce_sum(x, reduce_type=1)`", R"(unknown attribute "reduce_type")"},
      {"{`scope`: `m`, `repeat`: 2, `ops`: [`x = matmul(x, x)`]}",
       "ops[0].ops[0]: in \"x = matmul(x, x)\" of m.0"},
      {"{`scope`: `m`, `repeat`: 1e12}", "past the limit"},
      {"{`repeat`: 2}", "ops[0].scope: is missing"},
      {"{`while`: `p`, `do`: `x = sum(x)`}", "ops[0].do: x is f32[]"},
      {"{`while`: `x`, `do`: `x = relu(x)`}", "ops[0].while: must be one bool"},
      {"{`while`: `p`, `do`: `y = relu(x)`}", R"(outputs[0]: unknown tensor "y")"},
      {"{`cond`: `p`, `then`: `y = relu(x)`}", R"(outputs[0]: unknown tensor "y")"},
      {"{`scope`: `m`, `buffers`: {`b`: {`type`: `i8[2]`, `values`: [1, 300]}}}",
       "values[1]: 300 is no int8"},
      {"{`scope`: `m`, `buffers`: {`b`: {`type`: `[3]`, `values`: [1, 2]}}}", "has 2 entries"},
  };
  for (const auto& [ops, message] : cases) EXPECT_THAT(WithOps(ops), FailsWith(message)) << ops;
}

TEST(NativeGraph, ListsAnOpWithNoRuleAsAFallback) {
  const Graph graph = Ok(WithOps("`y: f32[n], z: i64[] = my.op(x, mode='fast')`"));
  const PlanResult result = Ok(MakePlan(graph, Ok(SpecFileOf("{`mesh`: `2`}")), false, {}));
  EXPECT_THAT(result.summary.fallbacks, ElementsAre("my.op"));
  EXPECT_THAT(Summarize(Ok(Reloaded(Ok(SavedPlanText(result.plan))))).fallbacks,
              ElementsAre("my.op"));
}

TEST(Spec, ReadsWhatItWrites) {
  const SpecFile file = Ok(SpecFileOf(R"({
      `mesh`: `dp=4,tp=4`, `node_size`: 4, `memory_limit`: `1.5 GiB`, `bucket_bytes`: `2mb`,
      `optimizer`: {`name`: `AdamW`, `beta2`: 0.95}, `clip_norm`: 1, `loss_scale`: 1024,
      `device`: {`flops`: 1e12}, `overlap`: true, `rewrite`: false, `sizes`: {`n`: 3, `x`: [2, 5]},
      `shard`: {`z`: [`dp`, `...`], `a`: {`dims_mapping`: [-1, [{`blocks`: 2}, 1]], `partial`: [0]},
                `m`: `replicated`, `b`: [null, {`axis`: `tp`, `size`: 2}]}})"));
  const PlanSpec& spec = file.spec;
  EXPECT_EQ(spec.memory_limit, 3 << 29);
  EXPECT_EQ(spec.bucket_bytes, 2'000'000);
  EXPECT_THAT(spec.network.axes, ElementsAre(kInfiniBand, kNvLink));
  EXPECT_EQ(spec.shard.at(0).rank, std::nullopt);
  EXPECT_EQ(spec.shard.at(1).rank, 2);
  const std::string text = SpecText(spec, file.sizes);
  for (const char* part :
       {"`z`:[`dp`,`...`],\n    `a`", "`beta2`:0.95", "`rewrite`:false", "`x`:[2,5]"}) {
    EXPECT_THAT(text, HasSubstr(Quoted(part)));
  }
  const SpecFile again = Ok(SpecFileOf(text));
  EXPECT_EQ(SpecText(again.spec, again.sizes), text);
  for (size_t i = 0; i < spec.shard.size(); ++i)
    EXPECT_TRUE(again.spec.shard[i].layout == spec.shard[i].layout);
}

TEST(Spec, NamesThePlaceAndCauseOfAFault) {
  const std::pair<const char*, const char*> cases[] = {
      {"`shard`: {`*.w`: [`pt`]}", R"(shard["*.w"][0]: unknown)"},
      {"`shard`: {`w`: [`...`, `tp`]}", "can only come last"},
      {"`shard`: {`w`: `tp`}", "shard.w: expected a list"},
      {"`memory_limit`: `80G`", "memory_limit: is ambiguous"},
      {"`memory_limit`: `lots`", "memory_limit: expected a number of bytes"},
      {"`optimizer`: `adam`", R"(did you mean "adamw")"},
      {"`optimizer`: {`name`: `sgd`, `beta1`: 0.5}", "optimizer.beta1: unknown key"},
      {"`devices`: 8", "mesh: is chosen"},
      {"`shards`: {}", R"(did you mean "shard")"},
  };
  for (const auto& [member, message] : cases) {
    EXPECT_THAT(SpecFileOf(absl::StrCat("{`mesh`: `tp=2`, ", member, "}")), FailsWith(message));
  }
}

// The calls and bytes on the activations of one transformer block, by phase and kind.
std::map<std::string, std::pair<int, double>> TrafficInABlock(const PlanResult& result) {
  std::map<std::string, std::pair<int, double>> traffic;
  const std::vector<CollectiveNote> notes = NotesOf(result.plan, result.summary);
  for (size_t i = 0; i < notes.size(); ++i) {
    const PlannedCollective& collective = result.summary.collectives[i];
    const Action& action = result.plan.actions[collective.action];
    if (!notes[i].scope.starts_with("layers.1.") || action.purpose == Purpose::kGradientReduction)
      continue;
    auto& [calls, bytes] = traffic[absl::StrCat(Name(action.phase), " ", Name(collective.kind))];
    ++calls;
    bytes += collective.bytes;
  }
  return traffic;
}

TEST(Examples, MoveWhatTheirSchemesPublish) {
  using Traffic = std::map<std::string, std::pair<int, double>>;
  const double all_reduce = AllReduceBytes(4 * 1024 * 4096 * 2, 4);
  EXPECT_EQ(TrafficInABlock(Example("transformer", "tp")),
            (Traffic{{"forward all_reduce", {2, 2 * all_reduce}},
                     {"backward all_reduce", {2, 2 * all_reduce}}}));
  EXPECT_EQ(TrafficInABlock(Example("transformer", "tp_sp")),
            (Traffic{{"forward all_gather", {2, all_reduce}},
                     {"forward reduce_scatter", {2, all_reduce}},
                     {"backward all_gather", {2, all_reduce}},
                     {"backward reduce_scatter", {2, all_reduce}}}));
  const Summary dp = Example("transformer", "dp").summary;
  const Summary fsdp = Example("transformer", "fsdp").summary;
  EXPECT_NEAR(dp.bytes, AllReduceBytes(dp.peak.parameters, 4), 8);
  EXPECT_GE(fsdp.bytes, dp.bytes);
  EXPECT_LE(fsdp.bytes, 1.5 * dp.bytes);
  EXPECT_EQ(4 * fsdp.peak.parameters, dp.peak.parameters);
  const Summary experts = Example("moe", "ep").summary;
  EXPECT_EQ(
      std::ranges::count(experts.collectives, CollectiveKind::kAllToAll, &PlannedCollective::kind),
      4);
}

TEST(Examples, RunWholeAtSmallSizes) {
  for (const std::string spec : {"dp", "tp", "tp_sp", "fsdp", "dp_tp_sp"}) {
    const NamedSizes sizes = {{"layers", 2}, {"batch", spec == "fsdp" ? 32 : 4},
                              {"seq", 4},    {"hidden", 16},
                              {"heads", 4},  {"vocab", 24}};
    const GraphVerdict verdict = Validated(Example("transformer", spec, sizes).plan);
    EXPECT_EQ(verdict.failure, "") << spec;
    EXPECT_EQ(verdict.kind, CheckKind::kWhole);
  }
}

TEST(Result, HasEveryNameAndCollectivesThatAddUp) {
  std::string text;
  JsonWriter writer(text);
  WritePlanMembers(Example("transformer", "dp_tp_sp"), writer.BeginObject());
  writer.EndObject();
  JsonDocument document;
  const Json json = Ok(document.Parse(text));
  double bytes = 0;
  std::vector<std::string> purposes;
  for (const Json collective : json["collectives"]) {
    bytes += Ok(collective["bytes"].Number());
    purposes.emplace_back(Ok(collective["purpose"].String()));
  }
  EXPECT_EQ(bytes, Ok(json["bytes"].Number()));
  EXPECT_THAT(purposes, IsSupersetOf({"inside_op", "gradient_reduction", "global_norm"}));
  for (const std::string suffix : {"", ".grad", ".exp_avg", ".exp_avg_sq"}) {
    EXPECT_THAT(text, testing::ContainsRegex("\"layers.3.mlp.up" + suffix +
                                             R"(":[^}]*\[\[\],\[1\]\],"partial":\[\])"));
  }
}

TEST(Result, FoldsLayersIntoTheSameFewLines) {
  const auto text = [](int64_t layers) {
    std::string out;
    AppendPlanText(Example("transformer", "tp", {{"layers", layers}}), out);
    return out;
  };
  EXPECT_EQ(std::ranges::count(text(40), '\n'), std::ranges::count(text(2), '\n'));
  EXPECT_THAT(text(40),
              testing::ContainsRegex(R"(40 x all_reduce over tp .* layers\.\*\.mlp\.out)"));
  EXPECT_THAT(text(40),
              HasSubstr(R"(finishes the sum that matmul left, for add; caused by "*.wo")"));
}

TEST(Result, GoesByModulesWhereNodesAreNumbered) {
  GraphBuilder builder;
  TensorId x = Ok(builder.AddSource("x", Role::kInput, {4, 64}, DType::kFloat32));
  for (const std::string layer : {"0", "1", "2"}) {
    const std::string scope = "layers." + layer;
    builder.SetScope(scope);
    x = Ok(builder.Apply("matmul", {x, Ok(builder.AddSource(scope + ".w", Role::kParameter,
                                                            {64, 64}, DType::kFloat32))}));
    Ok(builder.Name(x, "linear_" + layer));
    Ok(builder.Name(x, scope + ":output"));
  }
  const Graph graph = Ok(std::move(builder).Finish({x}));
  const SpecFile file =
      Ok(SpecFileOf("{`mesh`: `tp=2`, `shard`: {`*.w`: [0, null], `*:output`: `replicated`}}"));
  std::string text;
  AppendModelText(graph, text);
  AppendPlanText(Ok(MakePlan(graph, file, false, {})), text);
  EXPECT_THAT(text, HasSubstr("layers.*:output  f32[4,64]  x 3"));
  EXPECT_THAT(text, testing::ContainsRegex(R"(3 x all_reduce over tp .* layers\.\*:output)"));
  EXPECT_THAT(text, Not(HasSubstr("linear_")));
}

TEST(Page, KeepsNamesAsText) {
  const std::string page = ReportPage(Example("moe", "ep"), "</script><b>/*page.js*/");
  EXPECT_THAT(page, HasSubstr(R"("title":"\u003c/script>\u003cb>/*page.js*/")"));
  EXPECT_THAT(page, Not(HasSubstr("http:")));
}

TEST(SavedPlan, ReloadsAsTheSamePlan) {
  for (const auto& [model, spec] : std::map<std::string, std::string>{
           {"transformer", "dp_tp_sp"}, {"moe", "ep"}, {"loop", "dp_tp"}, {"written", "tp"}}) {
    const PlanResult result = Example(model, spec);
    const std::string text = Ok(SavedPlanText(result.plan));
    const GraphPlan plan = Ok(Reloaded(text));
    EXPECT_EQ(Ok(SavedPlanText(plan)), text) << model;
    const Summary summary = Summarize(plan);
    EXPECT_EQ(summary.bytes, result.summary.bytes);
    EXPECT_EQ(summary.seconds, result.summary.seconds);
    EXPECT_EQ(summary.held, result.summary.held);
    EXPECT_EQ(Validated(plan).failure, "") << model;
  }
}

TEST(SavedPlan, ReloadsRandomPlans) {
  for (int64_t seed = 0; seed < 150; ++seed) {
    const RandomRequest request = MakeRandomRequest(seed);
    const GraphPlan plan = Ok(PlanGraph(request.graph, request.spec, request.train));
    const absl::StatusOr<GraphPlan> reloaded = Reloaded(Ok(SavedPlanText(plan)));
    ASSERT_EQ(reloaded.status(), absl::OkStatus()) << seed;
    EXPECT_EQ(Summarize(*reloaded).seconds, Summarize(plan).seconds) << seed;
    EXPECT_EQ(Validated(*reloaded).failure, "") << seed;
  }
}

TEST(SavedPlan, ShowsPlantedFaults) {
  const std::string text = Ok(SavedPlanText(Example("written", "tp").plan));
  const std::pair<const char*, const char*> faults[] = {
      {"`collective`:`reduce_scatter`", "`collective`:`slice`"},
      {"`collective`:`all_reduce`", "`collective`:`all_gather`"},
      {"f32[]+avg(tp)", "f32[]+sum(tp)"},
      {"f32[16,32]+sum(tp)", "f32[16,32]+max(tp)"},
      {"[`up:0`,`f32[32,128@tp]`]", "[`up:0`,`f32[32@tp,128]`]"},
      {"`in`:[`x:0`]", "`in`:[`bias:0`]"},
  };
  for (const auto& [from, to] : faults) {
    const GraphPlan plan = Ok(Reloaded(Edited(text, from, to)));
    for (CheckKind kind : {CheckKind::kWhole, CheckKind::kPiecewise}) {
      EXPECT_NE(Validated(plan, {{}, kind}).failure, "") << to << ", " << Name(kind);
    }
  }
}

TEST(SavedPlan, NamesThePlaceOfWhatDoesNotFit) {
  const std::string text = Ok(SavedPlanText(Example("written", "tp").plan));
  const std::array<const char*, 3> faults[] = {
      {"`spmd_plan`:1", "`spmd_plan`:2", "the file has version 2"},
      {"`in`:[`x:0`]", "`in`:[`x:7`]",
       "actions.a0.in[0]: expected the label of an earlier version"},
      {"`ruling`:`r0`", "`ruling`:`r99`", ".ruling: expected the label of an earlier ruling"},
      {"[`up:0`,`f32[32,128@tp]`]", "[`up:0`,`f32[32,64@tp]`]", "expected a layout of f32[32,128]"},
      {"`op`:`gelu`,`in`:[`%", "`op`:`gleu`,`in`:[`%", R"(unknown op "gleu")"},
      {"`terms`:{`type`:`f32[16,32]`", "`terms`:{`type`:`f32[16]`", "is f32[16,32], but"},
      {"`axes`:[0]", "`axes`:[0,0]", "overlaps"},
  };
  for (const auto& [from, to, message] : faults) {
    EXPECT_THAT(Reloaded(Edited(text, from, to)), FailsWith(message));
  }
}

}  // namespace
}  // namespace spmd

#include <minizip/zip.h>
#include <unistd.h>

#include <cstdio>
#include <fstream>
#include <map>
#include <random>
#include <sstream>
#include <string>
#include <vector>

#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "absl/strings/substitute.h"

#include "spmd/executor/cpu/backend.h"
#include "spmd/frontend/op_request.h"
#include "spmd/frontend/pt2/aten_names.h"
#include "spmd/frontend/pt2/import.h"
#include "spmd/graph/planner.h"
#include "spmd/graph/summary.h"
#include "spmd/text.h"
#include "spmd/validate/graph.h"
#include "tests/status_matchers.h"

namespace spmd {
namespace {

using absl::Substitute;
using ::testing::Contains;
using ::testing::DoubleNear;
using ::testing::ElementsAre;
using ::testing::Pair;
using ::testing::Pointwise;

using Strings = std::vector<std::string>;
using Members = std::map<std::string, std::string>;
using Doubles = std::vector<double>;

std::string Joined(const Strings& items) { return absl::StrJoin(items, ","); }

// Arguments, as an archive spells them.
std::string T(const std::string& name) {
  return Substitute(R"({"as_tensor":{"name":"$0"}})", name);
}
std::string I(int64_t value) { return Substitute(R"({"as_int":$0})", value); }
std::string F(double value) { return Substitute(R"({"as_float":$0})", value); }
std::string B(bool value) { return Substitute(R"({"as_bool":$0})", value); }
std::string Is(const std::string& values) { return Substitute(R"({"as_ints":[$0]})", values); }
std::string Ts(Strings names) {
  for (std::string& name : names) name = Substitute(R"({"name":"$0"})", name);
  return Substitute(R"({"as_tensors":[$0]})", Joined(names));
}
const char* const kNothing = R"({"as_none":true})";

// "f32[2,3]", or with strides and an offset, "f32[2,3] 1,2 4". A size of 77 stands for the symbol
// s0, and 154 for twice that; 99 depends on the data.
std::string Meta(const std::string& text, bool requires_grad = false, const char* device = "cpu") {
  const Strings parts = absl::StrSplit(text, ' ');
  const TensorSpec type = Ok(ParseTensor(absl::StrReplaceAll(parts[0], {{"c64", "f16"}}), Mesh()));
  const std::map<DType, int> codes = {
      {DType::kInt32, 4}, {DType::kInt64, 5},     {DType::kFloat32, 7}, {DType::kFloat64, 8},
      {DType::kBool, 12}, {DType::kBfloat16, 13}, {DType::kFloat16, 10}};  // stands for c64
  const std::map<int64_t, std::string> symbols = {
      {77, R"x({"as_expr":{"expr_str":"Symbol('s0', integer=True)","hint":{"as_int":77}}})x"},
      {154, R"x({"as_expr":{"expr_str":"Mul(Integer(2), Symbol('s0'))","hint":{"as_int":154}}})x"},
      {99, R"x({"as_expr":{"expr_str":"Symbol('u0', integer=True)","hint":null}})x"}};
  Strings sizes;
  Strings strides;
  for (int d = 0; d < type.rank(); ++d) {
    sizes.push_back(symbols.contains(type.shape[d]) ? symbols.at(type.shape[d]) : I(type.shape[d]));
    strides.push_back(parts.size() > 1 ? I(std::stoi(Strings(absl::StrSplit(parts[1], ','))[d]))
                                       : I(Elements(absl::MakeSpan(type.shape).subspan(d + 1))));
  }
  return Substitute(R"({"dtype":$0,"sizes":[$1],"strides":[$2],"storage_offset":$3,)"
                    R"("requires_grad":$4,"device":{"type":"$5"}})",
                    codes.at(type.dtype), Joined(sizes), Joined(strides),
                    I(parts.size() > 2 ? std::stoi(parts[2]) : 0), requires_grad, device);
}

std::string Zipped(const Members& members) {
  const std::string path = absl::StrCat(testing::TempDir(), "pt2_test_", getpid(), ".zip");
  zipFile zip = zipOpen64(path.c_str(), APPEND_STATUS_CREATE);
  for (const auto& [name, bytes] : members) {
    zipOpenNewFileInZip(zip, ("any/" + name).c_str(), nullptr, nullptr, 0, nullptr, 0, nullptr, 0,
                        0);
    zipWriteInFileInZip(zip, bytes.data(), bytes.size());
  }
  zipClose(zip, nullptr);
  std::ostringstream bytes;
  bytes << std::ifstream(path).rdbuf();
  std::remove(path.c_str());
  return bytes.str();
}

// Writes a graph, or a whole archive, as torch.export.save would.
class Export {
 public:
  using Inputs = std::vector<std::pair<std::string, std::string>>;

  Export& Input(const std::string& name, const std::string& type) {
    specs_.push_back(Substitute(R"({"user_input":{"arg":$0}})", T(name)));
    return Take(name, Meta(type));
  }

  // `kind` is "parameter", "frozen" or "buffer". With no `member` it lies on the meta device.
  Export& Weight(const std::string& kind, const std::string& name, const std::string& type,
                 const std::string& member = "", const std::vector<float>& storage = {}) {
    specs_.push_back(
        Substitute(R"({"$0":{"$0_name":"m.$1"}})", kind == "frozen" ? "parameter" : kind, name));
    const std::string meta = Meta(type, kind == "parameter", member.empty() ? "meta" : "cpu");
    config_.push_back(Substitute(
        R"("m.$0":{"path_name":"w$1","use_pickle":false,"tensor_meta":$2})", name, member, meta));
    members_["data/weights/w" + member].append(reinterpret_cast<const char*>(storage.data()),
                                               4 * storage.size());
    return Take(name, meta);
  }

  // The nodes that follow lie in these modules, from the outermost in.
  Export& In(const Strings& modules) {
    stack_ = "self,,Model";
    for (const std::string& path : modules) absl::StrAppend(&stack_, ";key,", path, ",Module");
    return *this;
  }

  // The nodes that follow come from this Python function.
  Export& From(const std::string& function) {
    function_ = function;
    return *this;
  }

  Export& Node(const std::string& name, const std::string& type, const std::string& target,
               const Inputs& inputs) {
    return Node({{name, type}}, target, inputs);
  }

  Export& Node(const Inputs& outputs, const std::string& target, const Inputs& inputs) {
    Strings given;
    Strings made;
    for (const auto& [name, arg] : inputs)
      given.push_back(Substitute(R"({"name":"$0","arg":$1})", name, arg));
    for (const auto& [name, type] : outputs) {
      made.push_back(T(name));
      tensors_.push_back(Substitute(R"("$0":$1)", name, Meta(type)));
    }
    nodes_.push_back(Substitute(
        R"({"target":"torch.ops.$0","inputs":[$1],"outputs":[$2],"metadata":{"nn_module_stack":"$3",)"
        R"("torch_fn":"$4"}})",
        target, Joined(given), Joined(made), stack_, function_));
    return *this;
  }

  Export& Output(const std::string& name, const std::string& mutated = "") {
    outputs_.push_back(T(name));
    output_specs_.push_back(
        mutated.empty() ? R"({"user_output":{}})"
                        : Substitute(R"({"buffer_mutation":{"buffer_name":"$0"}})", mutated));
    return *this;
  }

  std::string AsArgument() const {
    return Substitute(R"({"as_graph":{"name":"sub","graph":$0}})", GraphText());
  }

  Members AsMembers() const {
    Members members = members_;
    members["data/weights/model_weights_config.json"] =
        Substitute(R"({"config":{$0}})", Joined(config_));
    members["models/model.json"] = Substitute(
        R"({"schema_version":{"major":8,"minor":20},"range_constraints":{"s0":{"min_val":2,"max_val":100}},)"
        R"("graph_module":{"graph":$0,"signature":{"input_specs":[$1],"output_specs":[$2]}}})",
        GraphText(), Joined(specs_), Joined(output_specs_));
    return members;
  }

  absl::StatusOr<Graph> Import(const ImportOptions& options = {},
                               const Registry& registry = Registry::Builtin()) const {
    return ImportArchiveBytes(Zipped(AsMembers()), options, registry);
  }

 private:
  Export& Take(const std::string& name, const std::string& meta) {
    inputs_.push_back(T(name));
    tensors_.push_back(Substitute(R"("$0":$1)", name, meta));
    return *this;
  }

  std::string GraphText() const {
    return Substitute(
        R"({"inputs":[$0],"outputs":[$1],"nodes":[$2],"tensor_values":{$3},)"
        R"x("sym_int_values":{"n":{"as_expr":{"expr_str":"Mul(Integer(2), Symbol('s0'))",)x"
        R"("hint":{"as_int":154}}}}})",
        Joined(inputs_), Joined(outputs_), Joined(nodes_), Joined(tensors_));
  }

  Strings inputs_, specs_, config_, nodes_, tensors_, outputs_, output_specs_;
  std::string stack_, function_;
  Members members_ = {{"archive_format", "pt2"},
                      {"archive_version", "0"},
                      {"byteorder", "little"},
                      {"data/constants/model_constants_config.json", R"({"config":{}})"}};
};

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

Export Linear() {
  Export model;
  model.Weight("parameter", "w", "f32[2,3] 1,2 1", "0", {9, 1, 4, 2, 5, 3, 6})
      .Weight("frozen", "b", "f32[2]", "1", {10, 20})
      .Input("x", "f32[1,3]")
      .In({"m", "m.proj"})
      .Node("linear", "f32[1,2]", "aten.linear.default",
            {{"input", T("x")}, {"weight", T("w")}, {"bias", T("b")}})
      .Node({}, "aten._assert_tensor_metadata.default", {{"a", T("linear")}})
      .In({"m"})
      .Node("relu", "f32[1,2]", "aten.relu.default", {{"self", T("linear")}})
      .Output("relu");
  return model;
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

TEST(Import, NamesWhatIsWrongWithAnArchive) {
  const Members good = Linear().AsMembers();
  const auto with = [&](const std::string& member, const std::string& from, const std::string& to) {
    Members members = good;
    members[member] = from.empty() ? to : absl::StrReplaceAll(members[member], {{from, to}});
    return ImportArchiveBytes(Zipped(members));
  };
  const std::string model = "models/model.json";
  const std::string bytes = Zipped(good);
  EXPECT_THAT(ImportArchive("/no/such/file"), FailsWith("No such file"));
  EXPECT_THAT(ImportArchiveBytes("{}"), FailsWith("no zip"));
  EXPECT_THAT(ImportArchiveBytes(bytes.substr(0, bytes.size() / 2)), FailsWith("truncated"));
  EXPECT_THAT(ImportArchiveBytes(absl::StrReplaceAll(bytes, {{"relu", "silu"}})),
              FailsWith("damaged"));
  EXPECT_THAT(ImportArchiveBytes(Zipped({{"notes.txt", "hello"}})),
              FailsWith("no torch.export archive"));
  EXPECT_THAT(ImportArchiveBytes(Zipped({{"data.pkl", "."}})), FailsWith("torch.save"));
  EXPECT_THAT(with("archive_version", "", "1"), FailsWith("a newer PyTorch"));
  EXPECT_THAT(with("archive_version", "", std::string(100, '0')), FailsWith("the limit is 64"));
  EXPECT_THAT(with(model, R"("major":8)", R"("major":9)"), FailsWith("use a newer spmd"));
  EXPECT_THAT(with(model, "", std::string(100000, '[')), FailsWith("nested deeper than the limit"));
  EXPECT_THAT(with(model, R"("nodes")", R"("notes")"), FailsWith(R"("nodes" should hold)"));
  EXPECT_THAT(with("data/weights/model_weights_config.json", R"("use_pickle":false)",
                   R"("use_pickle":true)"),
              FailsWith("m.w: is stored as a pickle"));
  EXPECT_THAT(with("data/weights/w0", "", "1234"), FailsWith("do not lie within the 4 bytes"));
}

TEST(Import, GivesAGraphOrAnErrorForAnyChangedNumberOrName) {
  const Members good = Linear().AsMembers();
  const Strings words = {"-1", "0",  "3",     "9223372036854775807", "1e300", "null",
                         "[]", "{}", R"("x")"};
  std::mt19937 random(1);
  int refused = 0;
  for (int trial = 0; trial < 400; ++trial) {
    Members members = good;
    std::string& text =
        members[trial % 4 == 0 ? "data/weights/model_weights_config.json" : "models/model.json"];
    const size_t start = text.rfind(':', 20 + random() % (text.size() - 20)) + 1;
    text.replace(start, text.find_first_of(",}", start) - start, words[random() % words.size()]);
    const absl::StatusOr<Graph> graph = ImportArchiveBytes(Zipped(members));
    refused += graph.ok() ? 0 : 1;
    if (!graph.ok()) continue;
    for (const auto& entry : graph->contents) Ok(entry.second.read());
  }
  EXPECT_GT(refused, 300);
}

absl::StatusOr<Query> Asked(const std::string& words) {
  SPMD_ASSIGN_OR_RETURN(
      OpRequest request,
      ParseOpRequest(absl::StrSplit(words, ' '), {}, Ok(ParseMesh("tp=2")), Registry::Builtin()));
  return std::move(request.query);
}

std::string Inferred(const std::string& words) {
  const Query query = Ok(Asked(words));
  Decision decision;
  Ok(Infer(query, decision));
  return absl::StrCat(query.op->name(), " ", ToText(*decision.outputs[0], Ok(ParseMesh("tp=2"))));
}

TEST(AtenNames, StandForTheirCatalogueOp) {
  EXPECT_EQ(Inferred("aten.linear.default f32[4,8] f32[6@tp,8]"), "linear_v2 f32[4,6@tp]");
  EXPECT_EQ(Inferred("aten::mm f32[4,8@tp] f32[8@tp,6]"), "matmul f32[4,6]+sum(tp)");
  EXPECT_EQ(Inferred("torch.ops.aten.add_.Tensor f32[4@tp] f32[4]"), "add f32[4@tp]");
  EXPECT_EQ(Inferred("aten::mul f32[4]+sum(tp) other=2"), "scale f32[4]+sum(tp)");
  EXPECT_EQ(Inferred("aten.eq.Scalar f32[4@tp] other=2"), "equal bool[4@tp]");
  EXPECT_EQ(Inferred("aten::sum f32[4@tp,6] dim=1 keepdim=true"), "sum f32[4@tp,1]");
  EXPECT_EQ(Inferred("aten::cat f32[4@tp,2] f32[4@tp,3] dim=1"), "concat f32[4@tp,5]");
  EXPECT_EQ(Inferred("aten::embedding f32[8,6@tp] i64[3]"), "torch_embedding f32[3,6@tp]");
  EXPECT_EQ(Inferred("aten::rms_norm f32[4@tp,8] normalized_shape=[8]"), "rms_norm f32[4@tp,8]");
  EXPECT_EQ(Inferred("aten::conv2d f32[2@tp,3,8,8] f32[4,3,2,2] stride=2"),
            "conv2d f32[2@tp,4,4,4]");
  EXPECT_EQ(Inferred("aten::contiguous f32[4@tp]"), "assign f32[4@tp]");
}

TEST(AtenNames, SayWhyTheyAreNoSingleOp) {
  EXPECT_THAT(Asked("aten::add f32[4] i64[4]"), FailsWith("made of several ops: cast, add"));
  EXPECT_THAT(Asked("aten::masked_fill f32[4] bool[4] value=0"), FailsWith("is the op where"));
  EXPECT_THAT(Asked("aten::mm f32[4,4] f32[4,4] axis=1"), FailsWith("takes no argument axis"));
  EXPECT_THAT(Asked("aten::linaer f32[4]"), FailsWith("did you mean \"linear\""));
  EXPECT_THAT(Ok(AtenParts("aten::eq", Registry::Builtin())),
              Contains(Ok(Registry::Builtin().Find("equal"))));
}

}  // namespace
}  // namespace spmd

#include "spmd/validate/op.h"

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "absl/strings/match.h"
#include "absl/strings/str_split.h"

#include "spmd/frontend/op_request.h"
#include "spmd/pieces.h"
#include "spmd/region.h"
#include "spmd/rules/resize.h"
#include "spmd/text.h"
#include "spmd/validate/trial.h"
#include "tests/validate/op_suite.h"

namespace spmd {
namespace {

using ::testing::HasSubstr;

Backend& Cpu() {
  static const std::unique_ptr<Backend> backend = Ok(MakeBackend());
  return *backend;
}

OpRequest Parse(const std::string& call, const std::string& mesh, CallMode mode = {},
                const Registry& registry = Registry::Builtin()) {
  return Ok(ParseOpRequest(absl::StrSplit(call, ' '), mode, Ok(ParseMesh(mesh)), registry));
}

absl::StatusOr<Verdict> Validate(const OpRequest& request) {
  return request.claim ? ValidateClaim(request.query, *request.claim, request.mesh, Cpu())
                       : ValidateOp(request.query, request.mesh, Cpu());
}

// Shares `total` cases per direction among the ops, so that the time does not grow with them.
int CasesPerOp(int total) { return CeilDiv(total, Registry::Builtin().Names().size()); }

TEST(EveryOp, Validates) { ExpectAllOpsValidate(Cpu(), CasesPerOp(1400), 24); }

TEST(EveryOp, MovesNothingWhenAskedAgainWithItsAnswer) {
  ForEachOpAndDirection([](const Op& op, Direction direction) {
    CheckProperty(CasesPerOp(4000), [&] {
      const Query query = SampleRequest(op, direction, 64).query;
      Decision first;
      Decision second;
      Ok(Infer(query, first));
      Ok(Infer(AskAgain(query, first), second));
      const Query given = AskAgain(query, first);
      const Query needed = AskAgain(query, second);
      RC_ASSERT(needed.inputs == given.inputs);
      RC_ASSERT(needed.outputs == given.outputs);
      RC_ASSERT(needed.output_grads == given.output_grads);
    });
  });
}

// Counts the kinds of request, so that the properties above cannot quietly lose their reach.
TEST(Sampler, ReachesEveryKindOfRequest) {
  const Op& op = *Ok(Registry::Builtin().Find("add"));
  std::map<std::string, int> seen;
  Random random(1);
  for (int i = 0; i < 1000; ++i) {
    const Mesh mesh = SampleMesh(64, random);
    const Query query = Ok(SampleLayouts(Ok(SampleCall(op, Direction::kForward, mesh, random)),
                                         Direction::kForward, mesh, random));
    Decision decision;
    Ok(Infer(query, decision));
    const TensorSpec& x = *query.inputs[0];
    ++seen[absl::StrCat("mesh rank ", mesh.rank())];
    ++seen[std::string(Name(x.dtype))];
    if (!x.layout.is_replicated()) ++seen[decision.inputs == query.inputs ? "agrees" : "moves"];
    if (x.layout.is_partial()) ++seen[std::string(Name(x.layout.reduce()))];
    if (x.shape != query.inputs[1]->shape) ++seen["broadcast"];
    if (Elements(LocalShape(x.shape, x.layout, mesh, mesh.size() - 1)) == 0) ++seen["empty"];
    for (int dim = 0; dim < x.rank(); ++dim) {
      if (!IsEven(x.shape[dim], x.layout.cuts(dim))) ++seen["uneven"];
      if (PartsOf(x.layout.cuts(dim)).size() > 1) ++seen["several axes"];
    }
    for (const Cut& cut : x.layout.all_cuts()) {
      if (!cut.is_axis()) ++seen[cut.kind == Cut::kBlocks ? "equal blocks" : "sized blocks"];
      if (cut.is_axis() && !mesh.IsWholeAxis(cut.part())) ++seen["part"];
    }
  }
  EXPECT_GT(seen["agrees"], 150);
  EXPECT_GT(seen["moves"], 150);
  for (const char* kind : {"mesh rank 1", "mesh rank 4", "bfloat16", "int8", "bool", "sum", "avg",
                           "max", "min", "prod", "any", "broadcast", "empty", "uneven",
                           "several axes", "equal blocks", "sized blocks", "part"}) {
    EXPECT_GT(seen[kind], 0) << kind;
  }
}

Verdict Claimed(const std::string& call) {
  return Ok(Validate(Parse(call, "x=2,y=4", {.claim = true})));
}

TEST(Claim, RightOnesHold) {
  for (const char* call : {
           "matmul [4@x,8@y] [8@y,6] to [4@x,6]+sum(y)",
           "mean [4@x,4] to []+avg(x)",
           "max [4,6]+max(y) to []+max(y)",
           "swiglu [4,16@blocks(2)@y] to [4,8@y]",
           "reshape [4096@x,512@y] shape=[-1] to [2097152@x@blocks(2048)@y]",
       }) {
    EXPECT_EQ(Claimed(call).failure, "") << call;
  }
}

TEST(Claim, WrongOnesAreRejected) {
  for (const char* call : {
           "matmul [4,8@y] [8@y,6] to [4,6]",
           "matmul [4,8]+sum(x) [8,6]+sum(x) to [4,6]+sum(x)",
           "relu bf16[4,6]+sum(x) to bf16[4,6]+sum(x)",
           "scale [4,6]+sum(x) bias=1 to [4,6]+sum(x)",
           "mean [3@x,4] to []+avg(x)",
           "mean [30001@x,4096] to []+avg(x)",
           "max [4,6]+sum(x) to []+sum(x)",
           "max [64@x,32] to []",
           "max [1024@y,8] axis=0 to [8]+min(y)",
           "any bool[4096@x] to bool[]",
           "all bool[4096@x] to bool[]",
           "mean bf16[65@x,4] axis=0 to bf16[4]+avg(x)",
           "layer_norm bf16[2,8192@x] to bf16[2,8192@x]",
           "scale [64]+sum(x) scale=0.000001 to [64]",
           "clip [8,6]+sum(x) min=-6 max=6 to [8,6]+sum(x)",
           "softsign [8,6]+max(x) to [8,6]+max(x)",
           "softmax [4,8@y] to [4,8@y]",
           "swiglu [4,16@y] to [4,8@y]",
           "reshape [4096,512@y] shape=[-1] to [2097152@y]",
           "reshape [6@y,4] shape=[24] to [24@y]",
           "add [8@x] [8@y] to [8@x]",
           "embedding i64[6] [16@y,4] to [6,4]+sum(y)",
       }) {
    EXPECT_FALSE(Claimed(call).ok()) << call;
  }
}

// A registry with the op "mine", whose spec has these members.
std::unique_ptr<Registry> WithOp(const std::string& members) {
  auto registry = std::make_unique<Registry>();
  Ok(registry->Load(
      R"json({"version": 1, "ops": {"mine": {"summary": "A test.", "examples": ["f32[4,6]"], )json" +
          members + "}}}",
      "test"));
  return registry;
}

TEST(WrongRule, IsCaughtByRandomRequests) {
  for (
      const char* members : {
          R"json("signature": "x: float[...] -> out[...]", "passes": {"linear": "x"}, "meaning": "out = x * x")json",
          R"json("signature": "x: float[...] -> out[...]", "passes": {"rising": "x"}, "meaning": "out = -x")json",
          R"json("signature": "x: float[a, b] -> out[a, b]", "meaning": "out = x - max(x, b)")json",
          R"json("signature": "x: float[a, b] -> out[a]", "factors": {"b": "sum"}, "meaning": "out = sum(x, b) / size(b)")json",
      }) {
    const std::unique_ptr<Registry> registry = WithOp(members);
    Random random(1);
    bool caught = false;
    for (int tries = 0; tries < 200 && !caught; ++tries) {
      const Mesh mesh = SampleMesh(16, random);
      const Query call =
          Ok(SampleCall(*Ok(registry->Find("mine")), Direction::kForward, mesh, random));
      const Query query = Ok(SampleLayouts(call, Direction::kForward, mesh, random));
      caught = Ok(ValidateOp(query, mesh, Cpu())).mismatch.has_value();
    }
    EXPECT_TRUE(caught) << members;
  }
}

TEST(WrongRule, MisstatedTrafficIsCaught) {
  const std::unique_ptr<Registry> registry = WithOp(R"json(
      "signature": "x: float[a, b] -> out[a, b]", "factors": {"b": "cooperative"},
      "collectives": "2 all_reduce [a] over b", "meaning": "out = x - max(x, b)")json");
  EXPECT_THAT(Ok(Validate(Parse("mine [4,64@x]", "x=2", {}, *registry))).failure,
              HasSubstr("declares 32 bytes, but the busiest device received 16"));
}

TEST(WrongRule, DoesNotPassOnNaN) {
  const std::unique_ptr<Registry> registry = WithOp(R"json(
      "signature": "x: float[...] -> out[...]", "meaning": "out = log(-1 - abs(x))")json");
  const Verdict verdict = Ok(Validate(Parse("mine [4@x]", "x=2", {}, *registry)));
  EXPECT_TRUE(verdict.inconclusive);
  EXPECT_THAT(verdict.failure, HasSubstr("outputs[0] is NaN throughout"));
}

// The shapes at which `call` ran.
std::string ShapesRun(const std::string& call) {
  const Verdict verdict = Ok(Validate(Parse(call, "dp=2,tp=4")));
  EXPECT_EQ(verdict.failure, "") << call;
  std::string shapes;
  for (const Verdict::Resize& resize : verdict.resized) shapes += ToText(resize.to);
  return shapes;
}

TEST(Sizes, SmallRequestsRunAsTheyAre) { EXPECT_EQ(ShapesRun("matmul [8@dp,8] [8,8@tp]"), ""); }

TEST(Sizes, ShrinkingKeepsUnevennessAndBlocks) {
  EXPECT_EQ(ShapesRun("relu [1000001@tp]"), "[17][17]");
  EXPECT_EQ(ShapesRun("relu [1000000@tp,5@dp]"), "[8,5][8,5]");
  EXPECT_EQ(ShapesRun("swiglu [3,2000000@blocks(2)@tp]"), "[3,16][3,8]");
  EXPECT_EQ(ShapesRun("split_with_num [3000000@blocks(3)@tp] num=3"), "[24][8][8][8]");
  for (const char* call : {
           "split [6000000@blocks(4000000,1000000,1000000)@tp] sections=[4000000,1000000,1000000]",
           "concat [4000001@tp] [1000000@tp]",
           "relu [3000004@blocks(1000003,2000001)@tp]",
           "relu [1099511627776@blocks(1000003)@tp]",
           "reshape [65536@dp,65536@tp] shape=[-1]",
           "reshape [4294967296@dp@blocks(32768)@tp] shape=[65536,65536]",
           "cross_entropy_with_softmax [8@dp,1024,50304@tp] i64[8@dp,1024,1]",
       }) {
    EXPECT_LT(ShapesRun(call).size(), 40) << call;
  }
}

TEST(Sizes, ALongListOfOperandsShrinksAtOnce) {
  std::string call = "concat";
  for (int i = 0; i < 200; ++i) absl::StrAppend(&call, " [", 8000 + 4 * i, "@tp]");
  EXPECT_THAT(ShapesRun(call), ::testing::EndsWith("[8][8][12][1604]"));
}

TEST(Sizes, AWindowShrinksWithItsInput) {
  EXPECT_NE(ShapesRun("conv2d [4@dp,64,6000,8] [64@tp,64,5001,2]"), "");
}

TEST(Sizes, RunTimeOnesAreTakenFromTheRun) {
  EXPECT_EQ(ShapesRun("nonzero [8@dp,4]"), "");
  EXPECT_EQ(Ok(Validate(Parse("nonzero [8,4] to i64[7,2]", "x=2"))).failure, "");
}

TEST(Sizes, WorkCountsAndNotOnlyOperands) {
  EXPECT_NE(ShapesRun("matmul [200,200@tp] [200@tp,200]"), "");
}

TEST(Sizes, UnknownOnesGetUnevenValues) {
  EXPECT_EQ(ShapesRun("matmul [?@tp,8] [8,6@dp]"), "[11,8][11,6]");
}

TEST(EveryOp, ValidatesWhenHugeOrUnknown) {
  ForEachOpAndDirection([](const Op& op, Direction direction) {
    if (!op.has_meaning()) return;
    CheckProperty(CasesPerOp(120), [&] {
      Random random = RandomFor(op, direction);
      const Mesh mesh = SampleMesh(16, random);
      const Query small = Ok(SampleCall(op, direction, mesh, random));
      std::vector<int64_t> values;
      for (const FreeSize& size : Ok(FreeSizes(small))) {
        const int64_t choices[] = {size.value, size.value * 1024, size.value * 1000 + 1, kUnknown};
        values.push_back(random.Pick(choices));
      }
      const Query call = Resized(small, values).value_or(small);
      const Query query = Ok(SampleLayouts(call, direction, mesh, random));
      RC_LOG() << "spmd validate " << CommandWords(query, mesh) << "\n";
      const absl::StatusOr<Verdict> verdict =
          ValidateOp(query, mesh, Cpu(), {.draws = 1, .work = 100000});
      // A few are past the limits. If most were, the property would give up and fail.
      RC_PRE(!absl::StrContains(verdict.status().message(), "too large to validate"));
      RC_PRE(!absl::StrContains(verdict.status().message(), "found no values"));
      RC_PRE(!Ok(verdict).inconclusive);
      RC_ASSERT(verdict->failure == "");
    });
  });
}

TEST(Limits, AreRefused) {
  EXPECT_THAT(Validate(Parse("relu [128@x]", "x=65")), FailsWith("mesh: has 65 devices"));
  EXPECT_THAT(Validate(Parse("replicated [4] to [4]", "x=2")), FailsWith("cannot be run"));
  EXPECT_THAT(Validate(Parse("relu [4,4,4,4,4,4,4,4,4,4,4,4,4,4,4,60000@blocks(30001)@x]", "x=64")),
              FailsWith("too large to validate"));
}

}  // namespace
}  // namespace spmd

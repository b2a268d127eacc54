#include <thread>

#include "spmd/rules/examples.h"
#include "tests/rules/ask.h"

namespace spmd {
namespace {

TEST(Catalogue, EveryOpCompilesAndAcceptsItsExamples) {
  for (const std::string& name : Registry::Builtin().Names()) {
    const absl::StatusOr<const Op*> op = Registry::Builtin().Find(name);
    EXPECT_EQ(op.status(), absl::OkStatus());
    if (!op.ok()) continue;
    EXPECT_FALSE((*op)->summary().empty()) << name;
    EXPECT_FALSE((*op)->examples().empty()) << name;
    EXPECT_EQ(TryExamples(**op), absl::OkStatus()) << name;
  }
}

// As a framework does that looks its rules up while it registers its ops.
const bool kFoundBeforeMain = Registry::Builtin().Find("matmul").ok();

TEST(Registry, WorksDuringStaticInitialisation) { EXPECT_TRUE(kFoundBeforeMain); }

TEST(Registry, AUsersOpOutlastsTheReadingOfTheCatalogue) {
  Registry registry;
  Ok(registry.Load(R"({"ops": {"relu": {"like": "unary", "summary": "Mine."}}})", "mine.json"));
  EXPECT_EQ(registry.Names(), Registry::Builtin().Names());
  EXPECT_EQ(Ok(registry.Find("relu"))->summary(), "Mine.");
  const Registry fresh;
  EXPECT_EQ(Ok(fresh.Find("matmul_v2"))->name(), "matmul");
}

TEST(Registry, LoadsAUsersOp) {
  Registry registry;
  Ok(registry.Load(R"json({"ops": {"row_dot": {  // comments are allowed
      "signature": "x[b, k], y[b, k] -> out[b]", "factors": {"k": "sum"},
      "meaning": "out = dot(x, y, k)"}}})json",
                   "mine.json"));
  EXPECT_EQ(Answer(Ok(Decide("row_dot [4@dp,8] [4,8@tp]", Direction::kForward, registry))),
            "f32[4@dp,8@tp] f32[4@dp,8@tp] -> f32[4@dp]+sum(tp)");
  EXPECT_THAT(Registry::Builtin().Find("row_dot"), FailsWith("unknown op"));
}

TEST(Registry, AFactorThatVanishesWithoutARoleStaysWhole) {
  Registry registry;
  Ok(registry.Load(R"({"ops": {"median": {"signature": "x[n] -> out[]"}}})", "mine.json"));
  EXPECT_EQ(Answer(Ok(Decide("median [8@tp]", Direction::kForward, registry))), "f32[8] -> f32[]");
}

TEST(Registry, FaultsInASpecNameTheirPlaceAndLoadNothing) {
  Registry registry;
  const auto load = [&](const std::string& spec) {
    return registry.Load(
        R"({"ops": {"good": {"like": "unary"}, "bad": {"like": "unary", )" + spec + "}}}",
        "f.json");
  };
  EXPECT_THAT(load(R"("signature": "x[a -> out[a]")"), FailsWith("f.json.ops.bad.signature: in"));
  EXPECT_THAT(load(R"("meanign": "")"), FailsWith("did you mean \"meaning\"?"));
  EXPECT_THAT(load(R"j("meaning": ["y = x", "out = epx(y)"])j"),
              FailsWith("meaning[1]: unknown function"));
  EXPECT_THAT(load(R"("factors": {"k": "sum"})"), FailsWith("factors.k: unknown factor"));
  EXPECT_THAT(load(R"("passes": {"linear": "y"})"), FailsWith("passes.linear: unknown input"));
  EXPECT_THAT(load(R"("like": "binary")"), FailsWith("has the key \"like\" twice"));
  EXPECT_THAT(load("\"meaning\": \"out = " + std::string(500, '(') + "\""), FailsWith("simpler"));
  EXPECT_THAT(registry.Load(R"({"version": 2})", "f.json"), FailsWith("version 1 only"));
  EXPECT_THAT(registry.Find("good"), FailsWith("unknown op"));
}

TEST(Registry, RefusesWhatAFamilyOrAPatternCannotTake) {
  const std::pair<const char*, const char*> faults[] = {
      {R"j("signature": "x* -> out*", "family": "split(0, [], 2)")j",
       "family: split needs a signature like \"x -> out*\""},
      {R"j("signature": "x? -> out", "family": "reshape([])")j", "family: reshape needs"},
      {R"j("signature": "x, y -> out", "family": "transpose([])")j", "family: transpose needs"},
      {R"j("signature": "x -> out", "family": "reduction(axis, false, false)",
           "attrs": {"axis": "int = 0"})j",
       "family: argument 1 of reduction must be an attribute of type ints"},
      {R"j("signature": "x, y -> out", "family": "matmul(0, y, false, false)")j",
       "family: argument 1 of matmul must be an input"},
      {R"j("signature": "x, y -> out", "family": "matmul(x, x, false, false)")j",
       "family: names the input x twice"},
      {R"j("signature": "x -> out", "family": "reduction([], false, true)", "examples": "[4]")j",
       "factors: no output has r"},
      {R"("signature": "x[a] -> out[a, b]")", "signature: no input has b"},
      {R"("signature": "x[a] -> out*[a]")", "signature: only a family can make a list"},
      {R"("signature": "x[a] -> out[a]", "examples": "[4,4]")", "examples[0]: the op refuses"},
      {R"("signature": "x[a] -> out[a]", "meaning": "y = x", "examples": "[4]")",
       "meaning: out is not computed"},
      {R"("like": "unary", "gradient": "no")", "gradient: must be true or false"},
  };
  Registry registry;
  for (const auto& [members, error] : faults) {
    EXPECT_THAT(registry.Load(absl::StrCat(R"({"ops": {"bad": {)", members, "}}}"), "f.json"),
                FailsWith(absl::StrCat("f.json.ops.bad.", error)));
  }
}

// A new registry reads and compiles its ops as they are asked for, so here the threads race to.
TEST(Registry, ManyThreadsGetTheAnswersOfOne) {
  const std::vector<std::string> names = Registry::Builtin().Names();
  const auto answers = [&](const Registry& registry, size_t first) {
    std::vector<std::string> all(names.size());
    for (size_t turn = 0; turn < names.size(); ++turn) {
      const size_t i = (first + turn) % names.size();
      const Op& op = *Ok(registry.Find(names[i]));
      all[i] = Answer(Ok(Decide(names[i] + " " + op.examples()[0], Direction::kForward, registry)));
    }
    all.emplace_back(registry.Find("matmull").status().message());
    return all;
  };
  const Registry shared;
  std::vector<std::vector<std::string>> got(8);
  std::vector<std::thread> threads;
  threads.reserve(got.size());
  for (size_t i = 0; i < got.size(); ++i) {
    threads.emplace_back([&, i] { got[i] = answers(shared, i / 2 * names.size() / 4); });
  }
  for (std::thread& thread : threads) thread.join();
  EXPECT_THAT(got, testing::Each(answers(Registry::Builtin(), 0)));
}

TEST(Registry, AFileMayRedefineATemplateWithoutAlteringTheCatalogue) {
  Registry registry;
  Ok(registry.Load(R"({"templates": {"unary": {"signature": "x[n] -> out[]"}},
                       "ops": {"mine": {"like": "unary"}}})",
                   "mine.json"));
  EXPECT_EQ(Answer(Ok(Decide("mine [8@tp]", Direction::kForward, registry))), "f32[8] -> f32[]");
  EXPECT_EQ(Answer(Ok(Decide("relu [8@tp]", Direction::kForward, registry))),
            "f32[8@tp] -> f32[8@tp]");
}

}  // namespace
}  // namespace spmd

#include <cstdlib>
#include <new>

#include "tests/rules/ask.h"

namespace {

thread_local int64_t allocations = 0;

}  // namespace

void* operator new(size_t size) {
  ++allocations;
  if (void* memory = std::malloc(size)) return memory;
  throw std::bad_alloc();
}
void operator delete(void* memory) noexcept { std::free(memory); }
void operator delete(void* memory, size_t) noexcept { std::free(memory); }

namespace spmd {
namespace {

// With a decision that has answered a query before, as one that is reused has.
int64_t AllocationsOf(const Query& query, Decision& decision) {
  Ok(Infer(query, decision));
  const int64_t before = allocations;
  Ok(Infer(query, decision));
  return allocations - before;
}

TEST(Allocation, TheCounterCounts) {
  const int64_t before = allocations;
  [[maybe_unused]] const std::string text(100, 'x');
  EXPECT_EQ(allocations, before + 1);
}

TEST(Allocation, CommonQueriesMakeNoneEvenInANewDecision) {
  for (const char* call :
       {"matmul [64@dp,32@tp] [32,48]", "matmul [64@tp,32] [32,48@tp]",
        "softmax_with_cross_entropy [6@dp,5003@tp] i64[6,1]", "reshape [6@dp,8@tp,5] shape=[48,5]",
        "add [8]+sum(dp,tp) [8]", "split [4@dp,32@blocks(16,8,8)@tp] sections=[16,8,8] axis=1"}) {
    const Query query = Ok(QueryOf(call));
    const int64_t before = allocations;
    Decision decision;
    Ok(Infer(query, decision));
    EXPECT_EQ(allocations, before) << call;
  }
}

TEST(Allocation, NoOpsExampleMakesAny) {
  for (const std::string& name : Registry::Builtin().Names()) {
    for (const std::string& example : Ok(Registry::Builtin().Find(name))->examples()) {
      Query query = Ok(QueryOf(absl::StrCat(name, " ", example)));
      if (!query.inputs.empty() && query.inputs[0] && query.inputs[0]->rank() > 0) {
        query.inputs[0]->layout.SetCuts(0, {Cut::By(TestMesh().Axis(0))});
      }
      Decision decision;
      EXPECT_EQ(AllocationsOf(query, decision), 0) << name << " " << example;
    }
  }
}

}  // namespace
}  // namespace spmd

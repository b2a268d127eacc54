// Right values for the ops on shapes, slices, indices, scans and sorts, and for einsum.

#include <cmath>
#include <string>
#include <vector>

#include "tests/validate/computed.h"

namespace spmd {
namespace {

void ExpectValues(const std::string& call, const Tensors& tensors, const Tensors& expected) {
  EXPECT_EQ(Ok(Computed(call, tensors)), expected) << call;
}

TEST(Slices, TakeTheRightElements) {
  const Numbers x = {0, 1, 2, 3, 4, 5};
  ExpectValues("slice [6] axes=[0] starts=[-4] ends=[4]", {x}, {{2, 3}});
  ExpectValues("strided_slice [6] axes=[0] starts=[1] ends=[9] strides=[2]", {x}, {{1, 3, 5}});
  ExpectValues("strided_slice [6] axes=[0] starts=[4] ends=[-9] strides=[-3]", {x}, {{4, 1}});
  ExpectValues("slice [6] axes=[0] starts=[-1] ends=[0] decrease_axis=[0]", {x}, {{5}});
  ExpectValues("pad [6] paddings=[1,-4] pad_value=9", {x}, {{9, 0, 1}});
  ExpectValues("roll [2,3] shifts=[-1]", {x}, {{1, 2, 3, 4, 5, 0}});
  ExpectValues("triu [2,3] diagonal=1", {x}, {{0, 1, 2, 0, 0, 5}});
}

TEST(Indexing, NegativeIndicesCountFromTheEnd) {
  ExpectValues("gather [3] i64[2]", {{5, 6, 7}, {-1, -3}}, {{7, 5}});
  ExpectValues("gather_nd [2,2] i64[1,2]", {{5, 6, 7, 8}, {-1, -2}}, {{7}});
}

TEST(Indexing, IndicesBroadcastAndComeFirstUnlessAdjacent) {
  const Numbers x = {0, 1, 2, 3, 4, 5, 6, 7};
  ExpectValues("index [2,2,2] i64[2] i64[] axes=[1,2]", {x, {1, 0}, {-1}}, {{3, 1, 7, 5}});
  ExpectValues("index [2,2,2] i64[2] i64[] axes=[0,2]", {x, {1, 0}, {-1}}, {{5, 7, 1, 3}});
}

TEST(PyTorchOps, GiveTheRightValues) {
  ExpectValues("arange start=5 end=0 step=-2", {}, {{5, 3, 1}});
  ExpectValues("histc [5] bins=2 min=0 max=2", {{-1, 0, 1, 2, 3}}, {{1, 2}});
  ExpectValues("grouped_matmul [4,1] [3,1,1] i32[3]", {{1, 2, 3, 4}, {10, 20, 30}, {1, 1, 3}},
               {{10, 60, 90, 0}});
  ExpectValues("max_pool [3] to [2] kernel_size=2", {{7, 7, 7}, {1, 2}},
               {{7, 7}, {0, 1}, {1, 2, 0}});
  ExpectValues("avg_pool [3] kernel_size=2 adaptive=true", {{1, 3, 7}}, {{2, 5}});
  ExpectValues("interpolate [2] size=4 mode=linear", {{0, 4}}, {{0, 1, 3, 4}});
  ExpectValues("cumprod [3] to [3]", {{2, 0, 3}, {1, 1, 1}}, {{2, 0, 0}, {1, 8, 0}});
  const Numbers logits = {0, -800, 0, -400, 0, -200};
  ExpectValues("cross_entropy_loss [3,2] i64[3]", {logits, {1, -100, 1}}, {{500}});
}

TEST(PyTorchOps, AQueryThatSeesNoKeyGivesZeros) {
  ExpectValues("scaled_dot_product_attention [1,1,2,1] [1,1,2,1] [1,1,2,1] bool[2,2]",
               {{0, 0}, {1, 2}, {2, 4}, {0, 0, 1, 1}}, {{0, 3}});
  ExpectValues("safe_softmax [2] to [2]", {{-INFINITY, -INFINITY}, {1, 2}}, {{0, 0}, {0, 0}});
}

TEST(Indexing, AStrayCoordinateStopsTheRun) {
  EXPECT_THAT(Computed("gather [3] i64[1]", {{5, 6, 7}, {-4}}), FailsWith("past the end"));
  EXPECT_THAT(Computed("gather_nd [2,2] i64[2]", {{5, 6, 7, 8}, {0, 2}}),
              FailsWith("past the end"));
}

TEST(Indexing, TheLastWriteWinsAndAloneGetsTheGradient) {
  ExpectValues("scatter [3] i64[3] [3] to [3]", {{1, 2, 3}, {2, 0, -1}, {7, 8, 9}, {10, 20, 30}},
               {{8, 2, 9}, {0, 20, 0}, {0, 10, 30}});
  ExpectValues("scatter [3] i64[2] [2] overwrite=false", {{1, 2, 3}, {2, 2}, {7, 8}}, {{1, 2, 15}});
}

TEST(Indexing, AProductsGradientIsRightAtZero) {
  ExpectValues("put_along_axis [1] i64[2] [2] to [1] axis=0 reduce=mul", {{2}, {0, 0}, {0, 3}, {1}},
               {{0}, {0}, {6, 0}});
}

TEST(Scans, GiveTheRightValuesAndGradients) {
  ExpectValues("cumsum [3] to [3] exclusive=true reverse=true", {{1, 2, 4}, {1, 10, 100}},
               {{6, 4, 0}, {0, 1, 11}});
  ExpectValues("cummax [4] to [4]", {{3, 1, 3, 5}, {1, 10, 100, 1000}},
               {{3, 3, 3, 5}, {0, 0, 2, 3}, {11, 0, 100, 1000}});
}

TEST(Sorts, AreStableWithNaNLargest) {
  ExpectValues("topk [4] k=3", {{1, 5, 1, 5}}, {{5, 5, 1}, {1, 3, 0}});
  EXPECT_EQ(Ok(Computed("argsort [3] descending=true", {{1, NAN, 2}}))[1], (Numbers{1, 2, 0}));
}

TEST(Einsum, ReadsAndWritesDiagonals) {
  ExpectValues("einsum [2,2] to [] equation=ii", {{1, 2, 3, 4}, {7}}, {{5}, {7, 0, 0, 7}});
  ExpectValues("einsum [2] equation=i->ii", {{1, 2}}, {{1, 0, 0, 2}});
  ExpectValues("einsum [2] [1,3] equation=j,...i", {{1, 2}, {1, 10, 100}},
               {{1, 2, 10, 20, 100, 200}});
}

TEST(CutAxis, NeedsNoMove) {
  for (const auto& [call, answer] : std::vector<std::pair<std::string, std::string>>{
           {"flatten [4@dp,8@tp] start_axis=0", "f32[32@dp@blocks(2)@tp]"},
           {"tile [8@tp] repeat_times=[3]", "f32[24@blocks(3)@tp]"},
           {"strided_slice [16@tp] axes=[0] starts=[1] ends=[16] strides=[2]", "f32[8@tp]"},
           {"slice [24@blocks(3)@tp] axes=[0] starts=[8] ends=[16]", "f32[8@tp]"},
           {"slice [?@tp,6] axes=[0] starts=[-1] ends=[0] decrease_axis=[0]", "f32[6]+sum(tp)"},
           {"triu [8@dp,8@tp]", "f32[8@dp,8@tp]"},
           {"gather_nd [8@dp,8@tp] i64[5,2]", "f32[5]+sum(dp,tp)"},
           {"scatter [8@tp,6] i64[5] [5,6]", "f32[8@tp,6]"},
           {"einsum [4@dp,8@tp] [8@tp,6] equation=ij,jk", "f32[4@dp,6]+sum(tp)"},
       }) {
    const Decision decision = Ok(Decide(call));
    EXPECT_THAT(Words(decision.inputs), ::testing::StartsWith(Words(Ok(QueryOf(call)).inputs)));
    EXPECT_EQ(Words(decision.outputs), answer) << call;
    EXPECT_EQ(decision.bytes, 0) << call;
  }
}

// Each device hears from 3 others, about 10 rows.
TEST(CutAxis, CostsAFewValuesPerRow) {
  EXPECT_EQ(Ok(Decide("cumsum [10,4096@tp]")).bytes, 3 * 10 * 4);
  EXPECT_EQ(Ok(Decide("cummax [10,4096@tp]")).bytes, 3 * 10 * (4 + 8));
  EXPECT_EQ(Ok(Decide("topk [10,4096@tp] k=5")).bytes, 3 * 10 * 5 * (4 + 8));
  EXPECT_EQ(Ok(Decide("topk [10,4096@tp] to [10,5] k=5", Direction::kGrad)).bytes, 0);
}

TEST(CutAxis, IsGivenUpWhereCandidatesWouldCostMore) {
  EXPECT_EQ(Forward("topk [8,64@tp] k=60"), "f32[8@tp,64] -> f32[8@tp,60] i64[8@tp,60]");
}

TEST(Reshape, TakesZeroAsASizeForAnEmptyInput) {
  EXPECT_EQ(Forward("reshape [0,4] shape=[4,0]"), "f32[0,4] -> f32[4,0]");
}

TEST(BadCalls, NameThePlace) {
  for (const auto& [call, error] : std::vector<std::pair<std::string, std::string>>{
           {"einsum [2,3] equation=i.j", "attrs.equation: \"i.j\" must consist of letters"},
           {"einsum [2,3] equation=ij->k", "attrs.equation: the output has the label k"},
           {"einsum [2,3] [4] equation=ij,j", "inputs[1].shape: y [4] needs size 3"},
           {"einsum [2,3] equation=ij,j", "attrs.equation: needs one term for each input"},
           {"slice [4] axes=[0] starts=[0] ends=[2] decrease_axis=[0]", "attrs.decrease_axis"},
           {"strided_slice [4] axes=[0] starts=[0] ends=[2] strides=[0]", "attrs.strides"},
           {"pad [4] paddings=[1]", "attrs.paddings: needs 2 entries"},
           {"gather_nd [4] i64[3,2]", "inputs[0].shape: x [4] has too few dimensions"},
           {"unbind [?,4]", "inputs[0].shape: x [?,4] needs a known size"},
           {"topk [4] k=5", "k must be at most"},
       }) {
    EXPECT_THAT(Decide(call), FailsWith(error)) << call;
  }
}

}  // namespace
}  // namespace spmd

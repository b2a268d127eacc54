#include "spmd/frontend/pt2/aten_names.h"

#include <string>
#include <utility>

#include "absl/strings/str_split.h"

#include "spmd/frontend/op_request.h"
#include "spmd/rules/infer.h"
#include "spmd/text.h"
#include "tests/status_matchers.h"

namespace spmd {
namespace {

using ::testing::Contains;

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

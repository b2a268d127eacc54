#include "spmd/frontend/json.h"

#include <sstream>
#include <string>
#include <vector>

#include "spmd/frontend/request_reader.h"
#include "spmd/frontend/tensor_json.h"
#include "spmd/text.h"
#include "tests/status_matchers.h"

namespace spmd {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;

absl::StatusOr<std::string> TensorText(const std::string& text) {
  const Mesh mesh = Ok(ParseMesh("dp=2,tp=4"));
  JsonDocument document;
  const std::string wrapped = R"({"in": [0, )" + text + "]}";
  SPMD_ASSIGN_OR_RETURN(const Json json, document.Parse(wrapped));
  Json::Iterator second = json["in"].begin();
  ++second;
  SPMD_ASSIGN_OR_RETURN(const TensorSpec tensor, ReadTensor(*second, mesh));

  std::string written;
  JsonWriter writer(written);
  WriteTensor(tensor, mesh, writer);
  EXPECT_EQ(Ok(ReadTensor(Ok(document.Parse(written)), mesh)), tensor) << written;
  return ToText(tensor, mesh);
}

TEST(TensorJson, ReadsEveryKindOfCutAndWritesItBack) {
  EXPECT_EQ(
      Ok(TensorText(R"({"shape": [8, 32], "dims_mapping": [0, [{"blocks": [16, 8, 8]}, "tp"]]})")),
      "f32[8@dp,32@blocks(16,8,8)@tp]");
  EXPECT_EQ(Ok(TensorText(R"({"shape": [8.0, null], "dtype": "torch.BFloat16", "reduce": "MAX",
      "dims_mapping": [[{"blocks": 2}, {"axis": "tp", "pre": 2, "size": 2}], null], "partial": ["dp"]})")),
            "bf16[8@blocks(2)@tp(pre=2,size=2),?]+max(dp)");
  EXPECT_EQ(Ok(TensorText(R"("i64[6@tp]")")), "i64[6@tp]");
}

TEST(TensorJson, ErrorsNameThePlaceAndTheCure) {
  EXPECT_THAT(
      TensorText(R"({"shape": [8], "dim_mapping": [0]})"),
      FailsWith(R"(in[1].dim_mapping: unknown key "dim_mapping"; did you mean "dims_mapping"?)"));
  EXPECT_THAT(TensorText(R"({"shape": [8], "dims_mapping": [[0, 2]]})"),
              FailsWith("in[1].dims_mapping[0][1]: the mesh has no axis 2"));
  EXPECT_THAT(TensorText(R"({"shape": [8, 8], "dims_mapping": [1, 1]})"),
              FailsWith(R"(in[1].dims_mapping: axis "tp" cuts both)"));
  EXPECT_THAT(TensorText(R"({"shape": [8], "shape": [4]})"),
              FailsWith("in[1].shape: this key is given twice"));
  EXPECT_THAT(TensorText("{}"), FailsWith("in[1].shape: is missing"));
  EXPECT_THAT(TensorText(R"({"shape": [2.5]})"), FailsWith("in[1].shape[0]: expected an integer"));
  EXPECT_THAT(TensorText(std::string(100000, '[')), FailsWith("nested deeper"));
}

TEST(Json, ReadsWhatPeopleAndPythonWrite) {
  JsonDocument document;
  const Json json = Ok(
      document.Parse("\xef\xbb\xbf{\"a\": [-9223372036854775808, 1e2, 0.1, -Infinity,], /* b */\r\n"
                     "\"\\u00e9\": \"\\ud83d\\ude00\\n\",} // end"));
  std::vector<Json> numbers;
  for (const Json number : json["a"]) numbers.push_back(number);
  ASSERT_EQ(numbers.size(), 4);
  EXPECT_EQ(Ok(numbers[0].Integer()), INT64_MIN);
  EXPECT_EQ(Ok(numbers[1].Integer()), 100);
  EXPECT_EQ(Ok(numbers[2].Number()), 0.1);
  EXPECT_EQ(Ok(numbers[3].String()), "-Infinity");
  EXPECT_EQ(Ok(json["\xc3\xa9"].String()), "\xf0\x9f\x98\x80\n");
}

TEST(Json, NamesWhatIsMalformed) {
  JsonDocument document;
  EXPECT_THAT(document.Parse(""), FailsWith("it is empty"));
  EXPECT_THAT(document.Parse("{\"a\": [1"), FailsWith("ends too early"));
  EXPECT_THAT(document.Parse("{\n 'a': 1}"), FailsWith("line 2, column 2: the only bare words"));
  EXPECT_THAT(document.Parse("\"\xf0"), FailsWith("not valid JSON"));
  EXPECT_THAT(document.Parse(std::string("{}\0x", 4)), FailsWith("column 3"));
  EXPECT_THAT(Ok(document.Parse("18446744073709551616")).Integer(), FailsWith("too large"));
}

// For each request its member "n", or its error.
std::vector<std::string> Requests(const std::string& text) {
  std::istringstream in(text);
  RequestReader reader(in);
  std::vector<std::string> found;
  while (const auto request = reader.Next()) {
    found.push_back(request->ok() ? std::to_string(Ok((**request)["n"].Integer()))
                                  : std::string(request->status().message()));
  }
  return found;
}

TEST(RequestReader, ReadsEveryKindOfBatch) {
  for (const char* text : {
           "{\"n\":1}\n{\"n\":2}",
           "\xef\xbb\xbf{\"n\":1}\r\n\r\n# note\r\n// note\r\n{\"n\":2} /* note */\r\n",
           "[{\"n\":1},{\"n\":2}]",
           "[\n  {\n    \"n\": 1 // }\n  },\n  {\"n\": 2, \"s\": \"\\\"}\"}\n]\n",
           "{\"n\":1,\"x\":[\n{\"n\":3},\n{}]}\n{\n\"n\":2\n}",
       }) {
    EXPECT_THAT(Requests(text), ElementsAre("1", "2")) << text;
  }
}

TEST(RequestReader, AMalformedLineFailsAlone) {
  for (const std::string bad : {"{\"n\":", "{\"n\":[", "{\"n", "{\"n\":1,", "{\"n\":1}}", "oops",
                                "{\"n\":[1}", "{'n':1}", "}", "{\"n\":1} x", "/", "{"}) {
    EXPECT_THAT(Requests(absl::StrCat("{\"n\":1}\n", bad, "\n{\"n\":2}\n", bad,
                                      "\n{\"n\":3}\n{\"n\":4}\n")),
                ElementsAre("1", HasSubstr("line 2"), "2", HasSubstr("line 4"), "3", "4"))
        << bad;
  }
  EXPECT_THAT(Requests("{\n  \"n\": [\n    {}\n    {}\n  ]\n}\n{\"n\":2}"),
              ElementsAre(HasSubstr("line 4, column 5"), "2"));
  EXPECT_THAT(Requests("[7, {\"n\":2}]"), ElementsAre(HasSubstr("expected a JSON object"), "2"));
}

TEST(RequestReader, RefusesInputThatIsEmptyUnfinishedOrTooLong) {
  for (const char* text : {"", " \n// note\n", "[]"}) {
    EXPECT_THAT(Requests(text), ElementsAre(HasSubstr("no request")));
  }
  EXPECT_THAT(Requests("[{\"n\":1},"), ElementsAre("1", HasSubstr("ends before the ]")));
  EXPECT_THAT(Requests("\xff\xfe{"), ElementsAre(HasSubstr("UTF-16")));
  EXPECT_THAT(Requests("{\"" + std::string(kMaxRequestBytes + 10000, 'x')),
              ElementsAre(HasSubstr("longer than the limit")));
}

}  // namespace
}  // namespace spmd

// Archives that are damaged, foreign or newer.

#include <random>
#include <string>

#include "absl/strings/str_replace.h"

#include "spmd/frontend/pt2/import.h"
#include "tests/frontend/pt2_export.h"
#include "tests/status_matchers.h"

namespace spmd::pt2_test {
namespace {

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

}  // namespace
}  // namespace spmd::pt2_test

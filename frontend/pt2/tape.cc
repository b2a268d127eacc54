#include "spmd/frontend/pt2/tape.h"

#include <rapidjson/error/en.h>
#include <rapidjson/reader.h>

#include <utility>

#include "spmd/error.h"

namespace spmd::pt2 {
namespace {

// RapidJSON gives these functions their names.
struct TapeWriter : rapidjson::BaseReaderHandler<rapidjson::UTF8<>, TapeWriter> {
  // NOLINTBEGIN(bugprone-derived-method-shadowing-base-method)
  bool Null() { return Add({Token::kNull}); }
  bool Bool(bool value) { return Add({value ? Token::kTrue : Token::kFalse}); }
  bool RawNumber(const char* text, uint32_t size, bool) {
    return Add({Token::kNumber, size, text});
  }
  bool String(const char* text, uint32_t size, bool) { return Add({Token::kString, size, text}); }
  bool Key(const char* text, uint32_t size, bool) { return String(text, size, false); }
  bool StartArray() { return Open(Token::kList); }
  bool StartObject() { return Open(Token::kObject); }
  bool EndArray(uint32_t) { return Close(); }
  bool EndObject(uint32_t) { return Close(); }
  // NOLINTEND(bugprone-derived-method-shadowing-base-method)

  bool Add(Token token) {
    tokens.push_back(token);
    return true;
  }
  bool Open(Token::Kind kind) {
    open.push_back(tokens.size());
    return Add({kind}) && open.size() <= kMaxTapeDepth;
  }
  bool Close() {
    tokens[open.back()].size = tokens.size() - open.back() - 1;
    open.pop_back();
    return true;
  }

  std::vector<Token> tokens;
  std::vector<size_t> open;
};

}  // namespace

absl::StatusOr<std::vector<Token>> ParseTape(std::string& text) {
  constexpr int kBytesPerToken = 6;  // a little fewer than archives have
  TapeWriter writer;
  writer.tokens.reserve(text.size() / kBytesPerToken);
  rapidjson::InsituStringStream stream(text.data());
  const rapidjson::ParseResult result =
      rapidjson::Reader()
          .Parse<rapidjson::kParseInsituFlag | rapidjson::kParseNumbersAsStringsFlag>(stream,
                                                                                      writer);
  if (!result.IsError()) return std::move(writer.tokens);
  if (writer.open.size() > kMaxTapeDepth) {
    return Invalid("", "the JSON is nested deeper than the limit of ", kMaxTapeDepth);
  }
  return Invalid("", "not valid JSON at byte ", result.Offset(), ": ",
                 rapidjson::GetParseError_En(result.Code()));
}

}  // namespace spmd::pt2

#include "spmd/frontend/json.h"

#include <nlohmann/json.hpp>
#include <rapidjson/error/en.h>
#include <rapidjson/reader.h>

#include <algorithm>
#include <charconv>
#include <cmath>

#include "absl/container/inlined_vector.h"
#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"

namespace spmd {
namespace {

absl::Status SyntaxError(rapidjson::ParseErrorCode code, absl::string_view text, size_t offset,
                         TextPosition start) {
  const absl::string_view before = text.substr(0, offset);
  const int64_t lines = std::ranges::count(before, '\n');
  const int64_t column = lines == 0 ? start.column + std::ssize(before)
                                    : std::ssize(before) - static_cast<int64_t>(before.rfind('\n'));
  std::string cause(absl::StripSuffix(rapidjson::GetParseError_En(code), "."));
  cause[0] = absl::ascii_tolower(cause[0]);
  if (offset >= text.size()) {
    cause = code == rapidjson::kParseErrorDocumentEmpty ? "it is empty" : "it ends too early";
  } else if (text[offset] == '#') {
    cause = "a comment starts with //, not #";
  } else if (code == rapidjson::kParseErrorValueInvalid ||
             code == rapidjson::kParseErrorObjectMissName) {
    cause =
        "the only bare words are true, false and null; keys, text and \"inf\" need double quotes";
  }
  return Invalid("", "not valid JSON at line ", start.line + lines, ", column ", column, ": ",
                 cause);
}

}  // namespace

absl::StatusOr<bool> Json::Bool() const {
  if (type() != kBool) return Expected("true or false");
  return node_->integer != 0;
}

absl::StatusOr<int64_t> Json::Integer() const {
  if (type() == kInteger) return node_->integer;
  if (type() != kFloat || node_->number != std::trunc(node_->number)) return Expected("an integer");
  if (std::abs(node_->number) > 0x1p53) return Error(node_->number, " is too large");
  return static_cast<int64_t>(node_->number);
}

absl::StatusOr<double> Json::Number() const {
  if (type() != kInteger && type() != kFloat) return Expected("a number");
  return node_->number;
}

absl::StatusOr<absl::string_view> Json::String() const {
  if (type() != kString) return Expected("a string");
  return node_->text;
}

absl::StatusOr<std::vector<int64_t>> Json::Integers() const {
  if (type() != kArray) return Expected("a list of integers");
  std::vector<int64_t> integers;
  integers.reserve(size());
  for (const Json element : *this) {
    SPMD_ASSIGN_OR_RETURN(integers.emplace_back(), element.Integer());
  }
  return integers;
}

absl::Status Json::CheckArray() const {
  return type() == kArray ? absl::OkStatus() : Expected("a list");
}

absl::Status Json::CheckObject(std::initializer_list<absl::string_view> keys) const {
  if (type() != kObject) return Expected("an object");
  for (const Json member : *this) {
    if (std::ranges::contains(keys, member.key())) continue;
    return member.Error(
        UnknownName("key", member.key(), std::vector<std::string>(keys.begin(), keys.end())));
  }
  return absl::OkStatus();
}

Json Json::operator[](absl::string_view key) const {
  if (!absent_.empty()) return *this;
  for (const Json member : *this) {
    if (member.key() == key) return member;
  }
  return Json(node_, key);
}

std::string Json::Path() const {
  constexpr size_t kLongestKey = 80;
  if (absent_.empty() && node_->parent == 0) return "";
  const Json parent(absent_.empty() ? node_ - node_->parent : node_);
  const std::string path = parent.Path();
  if (absent_.empty() && parent.type() == kArray) {
    size_t index = 0;
    for (const Node* sibling = parent.node_ + 1; sibling != node_; sibling += sibling->extent) {
      ++index;
    }
    return Indexed(path, index);
  }
  const absl::string_view name = (absent_.empty() ? key() : absent_).substr(0, kLongestKey);
  const auto in_word = [](char c) { return absl::ascii_isalnum(c) || c == '_'; };
  if (!std::ranges::all_of(name, in_word)) return absl::StrCat(path, "[\"", name, "\"]");
  return absl::StrCat(path, path.empty() ? "" : ".", name);
}

absl::Status Json::Expected(absl::string_view what) const {
  constexpr size_t kLongestQuote = 40;
  if (!absent_.empty()) return Error("is missing; give ", what);
  const std::string found[] = {"null",
                               node_->integer != 0 ? "true" : "false",
                               absl::StrCat(node_->integer),
                               absl::StrCat(node_->number),
                               absl::StrCat("\"", node_->text.substr(0, kLongestQuote), "\""),
                               "a list",
                               "an object"};
  return Error("expected ", what, ", not ", found[type()]);
}

// Receives the events of RapidJSON's reader, whose interface gives these functions their names.
// Strings are unescaped in place, and numbers come as text.
class JsonDocument::Builder : public rapidjson::BaseReaderHandler<rapidjson::UTF8<>, Builder> {
 public:
  explicit Builder(std::vector<Json::Node>& nodes) : nodes_(nodes) { nodes_.clear(); }

  // Why it stopped the reader, if it did.
  const absl::Status& status() const { return status_; }

  // NOLINTBEGIN(bugprone-derived-method-shadowing-base-method): the base only has defaults
  bool Null() { return Add({Json::kNull}); }
  bool Bool(bool value) { return Add({.type = Json::kBool, .integer = value ? 1 : 0}); }
  bool RawNumber(const char* text, size_t size, bool) {
    Json::Node node{Json::kInteger};
    const auto [end, error] = std::from_chars(text, text + size, node.integer);
    node.number = static_cast<double>(node.integer);
    if (error == std::errc() && end == text + size) return Add(node);
    const bool is_finite =
        absl::SimpleAtod({text, size}, &node.number) && std::isfinite(node.number);
    // Python's NaN and Infinity count as the strings that stand for them.
    return is_finite ? Add({.type = Json::kFloat, .number = node.number})
                     : String(text, size, false);
  }
  bool String(const char* text, size_t size, bool) {
    return Add({.type = Json::kString, .text = {text, size}});
  }
  bool Key(const char* text, size_t size, bool) {
    key_ = {text, size};
    return true;
  }
  bool StartArray() { return Open(Json::kArray); }
  bool StartObject() { return Open(Json::kObject); }
  bool EndArray(size_t) { return Close(); }
  bool EndObject(size_t) {
    const size_t object = open_;
    return Close() && CheckKeysDiffer(Json(&nodes_[object]));
  }
  // NOLINTEND(bugprone-derived-method-shadowing-base-method)

 private:
  bool Add(Json::Node node) {
    if (depth_ > 0) {
      node.parent = nodes_.size() - open_;
      if (nodes_[open_].type == Json::kObject) node.key = key_;
      ++nodes_[open_].children;
    }
    nodes_.push_back(node);
    return true;
  }

  bool Open(Json::Type type) {
    Add({type});
    open_ = nodes_.size() - 1;
    if (++depth_ <= kMaxJsonDepth) return true;
    status_ = Invalid("", "the JSON is nested deeper than the limit of ", kMaxJsonDepth);
    return false;
  }

  bool Close() {
    nodes_[open_].extent = nodes_.size() - open_;
    open_ -= nodes_[open_].parent;
    --depth_;
    return true;
  }

  bool CheckKeysDiffer(Json object) {
    absl::InlinedVector<absl::string_view, 16> keys;
    for (const Json member : object) keys.push_back(member.key());
    std::ranges::sort(keys, [](absl::string_view a, absl::string_view b) {
      return a.size() != b.size() ? a.size() < b.size() : a < b;
    });
    const auto twice = std::ranges::adjacent_find(keys);
    if (twice == keys.end()) return true;
    status_ = object[*twice].Error("this key is given twice; keep one");
    return false;
  }

  std::vector<Json::Node>& nodes_;
  absl::string_view key_;
  size_t open_ = 0;  // the innermost list or object that is not closed
  int depth_ = 0;
  absl::Status status_;
};

absl::StatusOr<Json> JsonDocument::Parse(absl::string_view text, TextPosition start) {
  constexpr unsigned kFlags = rapidjson::kParseInsituFlag | rapidjson::kParseValidateEncodingFlag |
                              rapidjson::kParseCommentsFlag | rapidjson::kParseTrailingCommasFlag |
                              rapidjson::kParseNanAndInfFlag |
                              rapidjson::kParseNumbersAsStringsFlag;
  absl::ConsumePrefix(&text, "\xef\xbb\xbf");
  strings_.assign(text.begin(), text.end());
  // The reader stops at a 0, but only after the last of the bytes that a UTF-8 sequence promises.
  strings_.resize(text.size() + 4);
  rapidjson::InsituStringStream stream(strings_.data());
  Builder builder(nodes_);
  const rapidjson::ParseResult result = rapidjson::Reader().Parse<kFlags>(stream, builder);
  SPMD_RETURN_IF_ERROR(builder.status());
  if (result.IsError()) return SyntaxError(result.Code(), text, result.Offset(), start);
  if (stream.Tell() == text.size()) return Json(nodes_.data());
  return SyntaxError(rapidjson::kParseErrorDocumentRootNotSingular, text, stream.Tell(), start);
}

void AppendJsonString(absl::string_view text, std::string& out) {
  const auto plain = [](char c) { return c >= ' ' && c <= '~' && c != '"' && c != '\\'; };
  if (std::ranges::all_of(text, plain)) {
    out += '"';
    out.append(text.data(), text.size()) += '"';
  } else {
    out += nlohmann::json(std::string(text))
               .dump(-1, ' ', /*ensure_ascii=*/false, nlohmann::json::error_handler_t::replace);
  }
}

}  // namespace spmd

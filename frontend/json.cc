#include "spmd/frontend/json.h"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <cmath>

#include "absl/container/inlined_vector.h"
#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"

namespace spmd {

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
    if (std::ranges::find(keys, member.key()) != keys.end()) continue;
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

// Receives the events of nlohmann's parser, whose interface gives these functions their names.
class JsonDocument::Builder {
 public:
  Builder(JsonDocument& document, absl::string_view text, TextPosition start)
      : nodes_(document.nodes_), strings_(document.strings_), text_(text), start_(start) {
    nodes_.clear();
    strings_.clear();
    strings_.reserve(text.size());  // so that views of it stay valid
  }

  const absl::Status& status() const { return status_; }

  bool null() { return Add({Json::kNull}); }
  bool boolean(bool value) { return Add({.type = Json::kBool, .integer = value ? 1 : 0}); }
  bool number_integer(int64_t value) {
    return Add({.type = Json::kInteger, .integer = value, .number = static_cast<double>(value)});
  }
  bool number_unsigned(uint64_t value) {
    if (value > INT64_MAX) return number_float(static_cast<double>(value), "");
    return number_integer(static_cast<int64_t>(value));
  }
  bool number_float(double value, const std::string&) {
    return Add({.type = Json::kFloat, .number = value});
  }
  bool string(const std::string& value) {
    return Add({.type = Json::kString, .text = Keep(value)});
  }
  bool binary(const nlohmann::json::binary_t&) { return false; }
  bool key(const std::string& key) {
    key_ = Keep(key);
    return true;
  }
  bool start_array(size_t) { return Open(Json::kArray); }
  bool start_object(size_t) { return Open(Json::kObject); }
  bool end_array() { return Close(); }
  bool end_object() {
    const size_t object = open_;
    return Close() && CheckKeysDiffer(Json(&nodes_[object]));
  }

  bool parse_error(size_t read, const std::string&, const nlohmann::json::exception& error) {
    constexpr size_t kLongestCause = 200;
    const absl::string_view before = text_.substr(0, std::max<size_t>(read, 1) - 1);
    const int64_t lines = std::ranges::count(before, '\n');
    const int64_t column = lines == 0
                               ? start_.column + std::ssize(before)
                               : std::ssize(before) - static_cast<int64_t>(before.rfind('\n'));
    absl::string_view cause = error.what();
    const size_t dash = cause.find(" - ");
    cause.remove_prefix(dash == absl::string_view::npos ? cause.find("] ") + 2 : dash + 3);
    if (absl::StartsWith(cause, "invalid literal")) {
      cause = "the only bare words are true, false and null; text, and \"inf\", need double quotes";
    }
    status_ = Invalid("", "not valid JSON at line ", start_.line + lines, ", column ", column, ": ",
                      cause.substr(0, kLongestCause));
    return false;
  }

 private:
  absl::string_view Keep(const std::string& text) {
    strings_.insert(strings_.end(), text.begin(), text.end());
    return {strings_.data() + strings_.size() - text.size(), text.size()};
  }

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
    std::ranges::sort(keys);
    const auto twice = std::ranges::adjacent_find(keys);
    if (twice == keys.end()) return true;
    status_ = object[*twice].Error("this key is given twice; keep one");
    return false;
  }

  std::vector<Json::Node>& nodes_;
  std::vector<char>& strings_;
  absl::string_view text_;
  TextPosition start_;
  absl::string_view key_;
  size_t open_ = 0;  // the innermost list or object that is not closed
  int depth_ = 0;
  absl::Status status_;
};

absl::StatusOr<Json> JsonDocument::Parse(absl::string_view text, TextPosition start) {
  Builder builder(*this, text, start);
  if (!nlohmann::json::sax_parse(text.begin(), text.end(), &builder,
                                 nlohmann::json::input_format_t::json, /*strict=*/true,
                                 /*ignore_comments=*/true)) {
    return builder.status();
  }
  return Json(nodes_.data());
}

void AppendJsonString(absl::string_view text, std::string& out) {
  const auto plain = [](char c) { return c >= ' ' && c <= '~' && c != '"' && c != '\\'; };
  if (std::ranges::all_of(text, plain)) {
    out.append(1, '"').append(text.data(), text.size()).append(1, '"');
  } else {
    out += nlohmann::json(std::string(text))
               .dump(-1, ' ', /*ensure_ascii=*/false, nlohmann::json::error_handler_t::replace);
  }
}

}  // namespace spmd

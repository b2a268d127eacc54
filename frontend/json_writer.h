// Writes compact JSON straight into a string.
#pragma once

#include <charconv>
#include <cmath>
#include <cstdint>
#include <string>

#include "absl/strings/string_view.h"
#include "absl/types/span.h"

#include "spmd/frontend/json.h"

namespace spmd {

// Calls chain, as in `json.Key("bytes").Number(8)`. The caller closes what it opens.
class JsonWriter {
 public:
  explicit JsonWriter(std::string& out) : out_(out) {}

  JsonWriter& BeginObject() { return Begin('{'); }
  JsonWriter& EndObject() { return End('}'); }
  JsonWriter& BeginArray() { return Begin('['); }
  JsonWriter& EndArray() { return End(']'); }
  JsonWriter& Key(absl::string_view key) {
    String(key);
    out_ += ':';
    after_value_ = false;
    return *this;
  }

  // Puts the next key or element on a line of its own, at the indent `depth`.
  JsonWriter& Line(int depth) {
    Separate();
    after_value_ = false;
    return LastLine(depth);
  }
  // The same for a closing bracket.
  JsonWriter& LastLine(int depth) {
    out_.append(1, '\n').append(2 * static_cast<size_t>(depth), ' ');
    return *this;
  }

  JsonWriter& Null() { return Literal("null"); }
  JsonWriter& Bool(bool value) { return Literal(value ? "true" : "false"); }
  JsonWriter& Integer(int64_t value) { return Digits(value); }
  // A whole number is written as an integer. JSON has no infinity or NaN, so those are null.
  JsonWriter& Number(double value) {
    if (!std::isfinite(value)) return Null();
    const bool whole = std::abs(value) < 0x1p63 && value == std::trunc(value);
    return whole ? Integer(static_cast<int64_t>(value)) : Digits(value);
  }
  // The same, but infinities and NaN are the strings "inf", "-inf" and "nan".
  JsonWriter& Float(double value) {
    if (std::isfinite(value)) return Number(value);
    return String(std::isnan(value) ? "nan" : value > 0 ? "inf" : "-inf");
  }
  JsonWriter& String(absl::string_view text) {
    Separate();
    AppendJsonString(text, out_);
    return *this;
  }
  JsonWriter& Integers(absl::Span<const int64_t> values) {
    BeginArray();
    for (int64_t value : values) Integer(value);
    return EndArray();
  }
  JsonWriter& Strings(absl::Span<const std::string> texts) {
    BeginArray();
    for (const std::string& text : texts) String(text);
    return EndArray();
  }

 private:
  void Separate() {
    if (after_value_) out_ += ',';
    after_value_ = true;
  }
  JsonWriter& Begin(char bracket) {
    Separate();
    out_ += bracket;
    after_value_ = false;
    return *this;
  }
  JsonWriter& End(char bracket) {
    out_ += bracket;
    after_value_ = true;
    return *this;
  }
  JsonWriter& Literal(absl::string_view text) {
    Separate();
    out_.append(text.data(), text.size());
    return *this;
  }
  template <typename T>
  JsonWriter& Digits(T value) {
    char digits[32];
    const char* end = std::to_chars(digits, digits + sizeof(digits), value).ptr;
    return Literal({digits, static_cast<size_t>(end - digits)});
  }

  std::string& out_;
  bool after_value_ = false;
};

}  // namespace spmd

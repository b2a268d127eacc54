// JSON as one array of small tokens. An archive has millions of values, and JsonDocument, which can
// say where each lies, takes longer to read them than all the rest of a plan.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"

namespace spmd::pt2 {

inline constexpr int kMaxTapeDepth = 256;  // a graph within a graph takes 7 levels

// A value. What a list or object holds follows it, and a member follows its key.
struct Token {
  enum Kind : uint8_t { kNull, kFalse, kTrue, kNumber, kString, kList, kObject };

  struct Iterator {
    const Token& operator*() const { return at[keyed]; }
    void operator++() { at += keyed + at[keyed].extent(); }
    bool operator==(const Iterator&) const = default;

    const Token* at;
    int keyed;  // 1 in an object, else 0
  };

  // Of a number or a string.
  absl::string_view text() const { return {start, size}; }
  // Of a member.
  absl::string_view key() const { return this[-1].text(); }
  // The items of a list, or the members of an object.
  Iterator begin() const { return {this + 1, kind == kObject ? 1 : 0}; }
  Iterator end() const { return {this + extent(), kind == kObject ? 1 : 0}; }
  uint32_t extent() const { return kind >= kList ? size + 1 : 1; }

  Kind kind = kNull;
  uint32_t size = 0;  // of its text, or the tokens within it
  const char* start = nullptr;
};

// The first token is the root. Tokens point into `text`, which is changed, and has under 4 GiB.
absl::StatusOr<std::vector<Token>> ParseTape(std::string& text);

}  // namespace spmd::pt2

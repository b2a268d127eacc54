// Splits a stream into requests: one JSON object, an array of them, or JSON Lines.
#pragma once

#include <cstddef>
#include <istream>
#include <optional>
#include <string>

#include "absl/status/statusor.h"

#include "spmd/frontend/json.h"

namespace spmd {

inline constexpr size_t kMaxRequestBytes = size_t{1} << 24;

// Holds one request at a time, and waits for no more input than the request's last line. A stream
// that is tied to `in` is flushed before each wait.
//
// A byte-order mark, blank lines and comments are skipped. A malformed request is one error, and
// reading goes on at the next line that does not look like a part of it.
class RequestReader {
 public:
  explicit RequestReader(std::istream& in) : in_(in) {}

  // The next request, which lasts until the next call, or nothing at the end. Input with no request
  // is one error.
  std::optional<absl::StatusOr<Json>> Next();

  // The line on which that request starts.
  int64_t line() const { return request_line_; }

  // Waits for the first byte, and gives the text that has arrived, up to a limit, without consuming
  // it.
  std::string Arrived();

 private:
  static constexpr int kEnd = -1;

  // Offsets count from the first byte that is not yet consumed.
  int At(size_t offset) {
    return start_ + offset < buffer_.size() || Fill(offset)
               ? static_cast<unsigned char>(buffer_[start_ + offset])
               : kEnd;
  }
  size_t Limit() const;
  bool Fill(size_t offset);
  void Consume(size_t length);

  size_t LineEnd(size_t offset);
  size_t CommentEnd(size_t offset);
  std::optional<size_t> StringEnd(size_t offset);
  std::optional<size_t> ValueEnd();
  size_t MalformedEnd();
  size_t RequestEnd();
  std::optional<Json> WholeLine();
  void SkipToRequest();
  absl::Status Finish();

  std::istream& in_;
  std::string buffer_;
  size_t start_ = 0;
  TextPosition position_;  // of `start_`
  int64_t request_line_ = 0;
  bool in_array_ = false;
  bool too_long_ = false;
  bool finished_ = false;
  JsonDocument document_;
};

}  // namespace spmd

#include "spmd/frontend/request_reader.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/string_view.h"

#include "spmd/frontend/files.h"

namespace spmd {
namespace {

bool IsAnyOf(int c, absl::string_view set) { return std::ranges::contains(set, c); }
bool IsBlank(int c) { return c == ' ' || c == '\t' || c == '\r'; }

}  // namespace

std::string RequestReader::Arrived() {
  while (At(buffer_.size() - start_) != kEnd && buffer_.size() < kMaxRequestBytes / 2) {
    if (in_.rdbuf()->in_avail() <= 0) break;
  }
  return buffer_.substr(start_);
}

// A saved plan says what it is in its first key.
size_t RequestReader::Limit() const {
  constexpr size_t kStart = 256;
  const bool is_plan = absl::StrContains(buffer_.substr(start_, kStart), "\"spmd_plan\"");
  return is_plan ? kMaxFileBytes : kMaxRequestBytes;
}

bool RequestReader::Fill(size_t offset) {
  constexpr size_t kChunk = size_t{1} << 13;
  buffer_.erase(0, start_);
  start_ = 0;
  too_long_ |= offset >= kMaxRequestBytes && offset >= Limit();
  while (offset >= buffer_.size()) {
    if (too_long_ || in_.peek() == std::istream::traits_type::eof()) return false;
    char chunk[kChunk];
    chunk[0] = static_cast<char>(in_.rdbuf()->sbumpc());
    const std::streamsize ready =
        std::clamp<std::streamsize>(in_.rdbuf()->in_avail(), 0, kChunk - 1);
    buffer_.append(chunk, 1 + in_.rdbuf()->sgetn(chunk + 1, ready));
  }
  return true;
}

void RequestReader::Consume(size_t length) {
  const absl::string_view text(buffer_.data() + start_, length);
  if (text.find('\n') == absl::string_view::npos) {
    position_.column += std::ssize(text);
  } else {
    position_ = {position_.line + std::ranges::count(text, '\n'),
                 static_cast<int64_t>(length - text.rfind('\n'))};
  }
  start_ += length;
}

size_t RequestReader::LineEnd(size_t offset) {
  while (At(offset) != '\n' && At(offset) != kEnd) ++offset;
  return offset;
}

// `offset` itself if no whole comment starts there.
size_t RequestReader::CommentEnd(size_t offset) {
  if (At(offset) != '/') return offset;
  if (At(offset + 1) == '/') return LineEnd(offset);
  if (At(offset + 1) != '*') return offset;
  for (size_t end = offset + 2; At(end) != kEnd; ++end) {
    if (At(end) == '*' && At(end + 1) == '/') return end + 2;
  }
  return offset;
}

std::optional<size_t> RequestReader::StringEnd(size_t offset) {
  for (bool escaped = false;;) {
    const int c = At(++offset);
    if (c == '\n' || c == kEnd) return std::nullopt;
    if (c == '"' && !escaped) return offset + 1;
    escaped = c == '\\' && !escaped;
  }
}

// Where the brackets of the next value balance. It gives up at the first sign that they never will,
// which for a line that was cut short is the start of one of the next two lines.
std::optional<size_t> RequestReader::ValueEnd() {
  int64_t depth = 0;
  int previous = ',';
  for (size_t offset = 0;;) {
    const int c = At(offset);
    std::optional<size_t> next = offset + 1;
    if (c == '"') {
      next = StringEnd(offset);
    } else if (c == '/') {
      next = CommentEnd(offset);
      if (next == offset) return std::nullopt;
    } else if (c == '{' || c == '[') {
      if (!IsAnyOf(previous, ",:[")) return std::nullopt;
      ++depth;
    } else if (depth == 0 && (c == ',' || c == ']' || c == '\n' || c == kEnd)) {
      return offset == 0 ? std::nullopt : std::optional(offset);
    } else if ((c == '}' || c == ']') && --depth <= 0) {
      return next;
    }
    if (!next || c == kEnd) return std::nullopt;
    if (c > ' ' && c != '/') previous = c;
    offset = *next;
  }
}

// A later line belongs to a malformed request if it is indented further, or starts as no request
// can. One that a string leaves open ends with its line, so nothing more is waited for.
size_t RequestReader::MalformedEnd() {
  size_t end = LineEnd(0);
  for (size_t line = end + 1; start_ + line < buffer_.size(); line = LineEnd(line) + 1) {
    size_t first = line;
    while (IsBlank(At(first))) ++first;
    if (At(first) == '\n' || At(first) == kEnd) continue;
    const bool deeper = static_cast<int64_t>(first - line) >= position_.column;
    if (!deeper && !IsAnyOf(At(first), in_array_ ? "\"}" : "\"}]")) break;
    end = LineEnd(line);
  }
  return end;
}

size_t RequestReader::RequestEnd() {
  const std::optional<size_t> end = ValueEnd();
  if (!end) return MalformedEnd();
  // Only what has arrived is looked at: the writer may be waiting for the answer.
  size_t next = *end;
  while (start_ + next < buffer_.size() && IsBlank(At(next))) ++next;
  if (start_ + next == buffer_.size() || IsAnyOf(At(next), "\n{/#")) return *end;
  if (in_array_) return IsAnyOf(At(next), ",]") ? *end : MalformedEnd();
  const bool only_comma = At(next) == ',' && LineEnd(next) <= next + 2;
  return only_comma ? *end : MalformedEnd();
}

void RequestReader::SkipToRequest() {
  for (;;) {
    const int c = At(0);
    size_t length = 1;
    if (c == 0xef && At(1) == 0xbb && At(2) == 0xbf) {
      length = 3;
    } else if (c == '#' || c == '/') {
      length = c == '#' ? LineEnd(0) : CommentEnd(0);
    } else if (c == '[' && !in_array_ && request_line_ == 0) {
      in_array_ = true;
    } else if (c == ']' && in_array_) {
      in_array_ = false;
    } else if (!IsBlank(c) && c != '\n' && c != ',') {
      length = 0;
    }
    if (length == 0) return;
    Consume(length);
  }
}

absl::Status RequestReader::Finish() {
  finished_ = true;
  const bool empty = request_line_ == 0;
  request_line_ = position_.line;
  if (in_.bad()) return Invalid("", "the input cannot be read");
  if (too_long_) {
    return Invalid("", "the request at line ", position_.line, " is longer than the limit of ",
                   Limit() >> 20, " MiB; the rest of the input is not read");
  }
  if (At(0) != kEnd) return Invalid("", "the input is UTF-16; save it as UTF-8");
  if (in_array_) return Invalid("", "the input ends before the ] that closes its list of requests");
  return empty ? Invalid("", "the input holds no request") : absl::OkStatus();
}

// In JSON Lines, the parser itself shows that a line is one request.
std::optional<Json> RequestReader::WholeLine() {
  const absl::string_view arrived(buffer_.data() + start_, buffer_.size() - start_);
  if (in_array_ || position_.column > 1 || !absl::StartsWith(arrived, "{")) return std::nullopt;
  const size_t end = arrived.find('\n');
  if (end == absl::string_view::npos) return std::nullopt;
  const absl::string_view line = absl::StripTrailingAsciiWhitespace(arrived.substr(0, end));
  if (line.back() != '}') return std::nullopt;
  const absl::StatusOr<Json> request = document_.Parse(line);
  if (!request.ok()) return std::nullopt;
  request_line_ = position_.line;
  Consume(line.size());
  return *request;
}

std::optional<absl::StatusOr<Json>> RequestReader::Next() {
  if (finished_) return std::nullopt;
  SkipToRequest();
  if (const std::optional<Json> request = WholeLine()) return *request;
  const bool utf16 = request_line_ == 0 && At(0) >= 0xfe;
  const size_t length = At(0) == kEnd || utf16 ? 0 : RequestEnd();
  if (length == 0 || too_long_) {
    if (absl::Status status = Finish(); !status.ok()) return status;
    return std::nullopt;
  }
  request_line_ = position_.line;
  absl::StatusOr<Json> request = document_.Parse({buffer_.data() + start_, length}, position_);
  Consume(length);
  if (request.ok() && request->type() != Json::kObject) return request->Expected("a JSON object");
  return request;
}

}  // namespace spmd

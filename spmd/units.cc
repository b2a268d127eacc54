#include "spmd/units.h"

#include <cmath>
#include <iterator>

#include "absl/strings/ascii.h"
#include "absl/strings/str_format.h"

#include "spmd/error.h"
#include "spmd/scanner.h"

namespace spmd {

std::string BytesText(double bytes) {
  constexpr const char* kUnits[] = {"B", "KiB", "MiB", "GiB", "TiB", "PiB"};
  size_t unit = 0;
  for (; bytes >= 1024 && unit + 1 < std::size(kUnits); ++unit) bytes /= 1024;
  return absl::StrFormat("%.4g %s", bytes, kUnits[unit]);
}

absl::StatusOr<int64_t> ParseBytes(absl::string_view text) {
  constexpr absl::string_view kPrefixes = "kmgtp";
  const std::string lower = absl::AsciiStrToLower(text);
  Scanner scanner(lower);
  double bytes = scanner.Number().value_or(-1);
  const size_t prefix = scanner.AtEnd() ? kPrefixes.npos : kPrefixes.find(scanner.Rest()[0]);
  if (prefix != kPrefixes.npos && scanner.Take(kPrefixes.substr(prefix, 1))) {
    if (scanner.AtEnd()) return Invalid("", "is ambiguous; write a unit such as GB or GiB");
    bytes *= std::pow(scanner.Take("i") ? 1024 : 1000, prefix + 1);
  }
  scanner.Take("b");
  if (scanner.AtEnd() && bytes >= 0 && bytes < 0x1p63) return static_cast<int64_t>(bytes);
  return Invalid("", R"(expected a number of bytes, or a size such as "80GB" or "80GiB", not )",
                 text);
}

std::string SecondsText(double seconds) {
  if (seconds >= 1) return absl::StrFormat("%.4g s", seconds);
  if (seconds >= 1e-3) return absl::StrFormat("%.4g ms", seconds * 1e3);
  return absl::StrFormat("%.4g us", seconds * 1e6);
}

}  // namespace spmd

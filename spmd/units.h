// Amounts as people read them.
#pragma once

#include <cstdint>
#include <string>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"

namespace spmd {

// "96 B", "1.5 MiB".
std::string BytesText(double bytes);

// A number of bytes, or a size such as "80GB" or "1.5 GiB".
absl::StatusOr<int64_t> ParseBytes(absl::string_view text);

// "6.9 us", "1.25 ms".
std::string SecondsText(double seconds);

}  // namespace spmd

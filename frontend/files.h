// Whole files, read and written. Errors name the path.
#pragma once

#include <cstdint>
#include <fstream>
#include <string>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"

namespace spmd {

inline constexpr int64_t kMaxFileBytes = int64_t{1} << 28;

absl::StatusOr<std::ifstream> OpenFile(const std::string& path);

// Fails past kMaxFileBytes.
absl::StatusOr<std::string> ReadFile(const std::string& path);

// Puts `text` in the place of any file at `path`, or on failure leaves that as it was. A pipe or a
// device is written directly.
absl::Status WriteFile(const std::string& path, absl::string_view text);

}  // namespace spmd

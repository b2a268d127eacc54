// Whole files, read and written. Errors name the path.
#pragma once

#include <cstdint>
#include <fstream>
#include <string>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"

#include "spmd/frontend/json.h"

namespace spmd {

inline constexpr int64_t kMaxFileBytes = int64_t{1} << 28;

absl::StatusOr<std::ifstream> OpenFile(const std::string& path);

// A text in UTF-8. Fails past kMaxFileBytes.
absl::StatusOr<std::string> ReadFile(const std::string& path);

// Parses a whole file, and hands its value to `read`. Messages start with the path.
absl::Status ReadJsonFile(const std::string& path, absl::FunctionRef<absl::Status(Json)> read);

// `status`, with the path of the file that it is about before its message. Its place stays, so
// the result is for printing, not for `Within`.
absl::Status InFile(absl::string_view path, const absl::Status& status);

// Puts `text` in the place of any file at `path`, or on failure leaves that as it was. A pipe, a
// device, and the file that standard output or error goes to are written directly.
absl::Status WriteFile(const std::string& path, absl::string_view text);

}  // namespace spmd

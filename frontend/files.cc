#include "spmd/frontend/files.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstring>
#include <filesystem>

#include "spmd/error.h"

namespace spmd {
namespace {

// Closes `file`, and gives 0 or the error's number.
int WriteAndClose(int file, absl::string_view text, bool sync) {
  if (file < 0) return errno;
  int error = 0;
  while (!text.empty() && error == 0) {
    const ssize_t written = write(file, text.data(), text.size());
    if (written >= 0) text.remove_prefix(written);
    if (written < 0 && errno != EINTR) error = errno;
  }
  if (error == 0 && sync && fsync(file) != 0) error = errno;
  return close(file) != 0 && error == 0 ? errno : error;
}

int Replace(const std::string& path, mode_t mode, absl::string_view text) {
  std::error_code missing;
  const std::string linked = std::filesystem::canonical(path, missing);
  const std::string& target = missing ? path : linked;
  const std::string draft = absl::StrCat(target, ".", gettid(), ".tmp");
  const int file = open(draft.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode);
  int error = WriteAndClose(file, text, /*sync=*/true);
  if (error == 0 && rename(draft.c_str(), target.c_str()) != 0) error = errno;
  if (error != 0 && file >= 0) unlink(draft.c_str());
  return error;
}

int Write(const std::string& path, absl::string_view text) {
  struct stat old = {};
  if (stat(path.c_str(), &old) != 0) return Replace(path, 0666, text);
  if (!S_ISREG(old.st_mode))
    return WriteAndClose(open(path.c_str(), O_WRONLY | O_CLOEXEC), text, false);
  for (const int stream : {STDOUT_FILENO, STDERR_FILENO}) {
    struct stat own = {};
    if (fstat(stream, &own) == 0 && own.st_dev == old.st_dev && own.st_ino == old.st_ino) {
      return WriteAndClose(dup(stream), text, false);
    }
  }
  return Replace(path, old.st_mode & 0777, text);
}

}  // namespace

absl::StatusOr<std::ifstream> OpenFile(const std::string& path) {
  std::ifstream file(path, std::ios::binary);
  if (!file) return Invalid("", "cannot open ", path, ": ", strerror(errno));
  return file;
}

absl::StatusOr<std::string> ReadFile(const std::string& path) {
  SPMD_ASSIGN_OR_RETURN(std::ifstream file, OpenFile(path));
  std::error_code not_regular;
  const uintmax_t size = std::filesystem::file_size(path, not_regular);
  bool fits = not_regular || size <= kMaxFileBytes;
  std::string text;
  for (char chunk[1 << 16]; file && fits; fits = text.size() <= kMaxFileBytes) {
    text.append(chunk, file.read(chunk, sizeof(chunk)).gcount());
  }
  if (file.bad()) return Invalid("", "cannot read ", path, ": ", strerror(errno));
  if (!fits) return Invalid("", path, " is larger than the limit of ", kMaxFileBytes >> 20, " MiB");
  if (text.starts_with("\xff\xfe") || text.starts_with("\xfe\xff")) {
    return Invalid("", path, " is UTF-16; save it as UTF-8");
  }
  return text;
}

absl::Status ReadJsonFile(const std::string& path, absl::FunctionRef<absl::Status(Json)> read) {
  SPMD_ASSIGN_OR_RETURN(const std::string text, ReadFile(path));
  JsonDocument document;
  const absl::StatusOr<Json> json = document.Parse(text);
  return InFile(path, json.ok() ? read(*json) : json.status());
}

absl::Status InFile(absl::string_view path, const absl::Status& status) {
  if (status.ok()) return status;
  absl::Status named(status.code(), absl::StrCat(path, ": ", status.message()));
  status.ForEachPayload([&](auto type, const auto& payload) { named.SetPayload(type, payload); });
  return named;
}

absl::Status WriteFile(const std::string& path, absl::string_view text) {
  const int error = Write(path, text);
  return error == 0 ? absl::OkStatus() : Invalid("", "cannot write ", path, ": ", strerror(error));
}

}  // namespace spmd

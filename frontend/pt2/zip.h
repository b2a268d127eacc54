// The members of a zip, in a file or in memory.
#pragma once

#include <cstdint>
#include <cstdio>
#include <memory>
#include <mutex>
#include <string>

#include "absl/container/flat_hash_map.h"
#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"

namespace spmd::pt2 {

inline constexpr int kMaxMembers = 1 << 20;

// Members are named without the folder that holds them all. Any thread may read.
class Zip {
 public:
  static absl::StatusOr<std::shared_ptr<Zip>> Open(const std::string& path);
  static absl::StatusOr<std::shared_ptr<Zip>> OfBytes(std::string bytes);

  // 0 for a member that is absent.
  uint64_t SizeOf(absl::string_view name) const;
  bool Has(absl::string_view name) const { return members_.contains(name); }

  // Refuses a member that unpacks to more than `limit` bytes. Errors are placed at `name`.
  absl::StatusOr<std::string> Read(absl::string_view name, uint64_t limit);

 private:
  struct Member {
    uint64_t offset;  // in the central directory
    uint64_t number;
    uint64_t size;
  };

  // Takes over `file`.
  absl::Status List(std::FILE* file);

  std::string bytes_;
  std::unique_ptr<void, int (*)(void*)> handle_{nullptr, nullptr};
  std::mutex mutex_;
  absl::flat_hash_map<std::string, Member> members_;
};

}  // namespace spmd::pt2

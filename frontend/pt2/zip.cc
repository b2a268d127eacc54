#include "spmd/frontend/pt2/zip.h"

#include <minizip/unzip.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstring>
#include <utility>

#include "spmd/error.h"
#include "spmd/frontend/pt2/import.h"

namespace spmd::pt2 {
namespace {

// A member grows by this much at a time, so that a false size in the directory costs no memory.
constexpr uint64_t kChunkBytes = 1 << 24;

absl::Status Damaged(absl::string_view place) {
  return Invalid(place, "the archive is damaged; copy or save it again");
}

}  // namespace

absl::StatusOr<std::shared_ptr<Zip>> Zip::Open(const std::string& path) {
  std::FILE* const file = std::fopen(path.c_str(), "rbe");
  if (file == nullptr) return Invalid("", "cannot be read: ", std::strerror(errno));
  auto zip = std::make_shared<Zip>();
  SPMD_RETURN_IF_ERROR(zip->List(file));
  return zip;
}

absl::StatusOr<std::shared_ptr<Zip>> Zip::OfBytes(std::string bytes) {
  auto zip = std::make_shared<Zip>();
  zip->bytes_ = std::move(bytes);
  std::FILE* const file = fmemopen(zip->bytes_.data(), zip->bytes_.size(), "rb");
  if (file == nullptr) return Invalid("", "cannot be read: ", std::strerror(errno));
  SPMD_RETURN_IF_ERROR(zip->List(file));
  return zip;
}

absl::Status Zip::List(std::FILE* file) {
  std::array<char, 1024> text{};
  const bool is_zip = IsArchive({text.data(), std::fread(text.data(), 1, 2, file)});

  zlib_filefunc64_def functions;
  fill_fopen64_filefunc(&functions);
  functions.opaque = file;
  functions.zopen64_file = [](void* opened, const void*, int) { return opened; };
  handle_ = {unzOpen2_64("", &functions), unzClose};
  if (!is_zip) {
    return Invalid("",
                   "this is no zip, and so no torch.export archive; torch.export.save writes one");
  }
  if (handle_ == nullptr) {
    return Invalid("", "the archive is truncated: the directory at its end is missing or damaged");
  }

  void* const zip = handle_.get();
  for (int state = unzGoToFirstFile(zip); state != UNZ_END_OF_LIST_OF_FILE;
       state = unzGoToNextFile(zip)) {
    unz_file_info64 info;
    unz64_file_pos place;
    if (state != UNZ_OK || unzGetFilePos64(zip, &place) != UNZ_OK ||
        unzGetCurrentFileInfo64(zip, &info, text.data(), text.size() - 1, nullptr, 0, nullptr, 0) !=
            UNZ_OK) {
      return Damaged("");
    }
    if (place.num_of_file >= kMaxMembers) {
      return Invalid("", "the archive has more than the limit of ", kMaxMembers, " members");
    }
    const absl::string_view name(text.data(), std::min(info.size_filename, text.size() - 1));
    members_.try_emplace(
        name.substr(name.find('/') + 1),
        Member{place.pos_in_zip_directory, place.num_of_file, info.uncompressed_size});
  }
  return absl::OkStatus();
}

uint64_t Zip::SizeOf(absl::string_view name) const {
  const auto found = members_.find(name);
  return found == members_.end() ? 0 : found->second.size;
}

absl::StatusOr<std::string> Zip::Read(absl::string_view name, uint64_t limit) {
  const auto found = members_.find(name);
  if (found == members_.end()) return Invalid(name, "the archive lacks this member");
  const Member& member = found->second;
  if (member.size > limit) {
    return Invalid(name, "unpacks to ", member.size, " bytes, but the limit is ", limit);
  }
  const std::lock_guard lock(mutex_);
  void* const zip = handle_.get();
  const unz64_file_pos place{member.offset, member.number};
  if (unzGoToFilePos64(zip, &place) != UNZ_OK || unzOpenCurrentFile(zip) != UNZ_OK) {
    return Damaged(name);
  }
  std::string bytes;
  while (bytes.size() < member.size) {
    const auto chunk = static_cast<int>(std::min(kChunkBytes, member.size - bytes.size()));
    bytes.resize(bytes.size() + chunk);
    if (unzReadCurrentFile(zip, &bytes[bytes.size() - chunk], chunk) != chunk) return Damaged(name);
  }
  if (unzCloseCurrentFile(zip) != UNZ_OK) return Damaged(name);  // which checks the CRC
  return bytes;
}

}  // namespace spmd::pt2

#include "spmd/executor/ballot.h"

#include <algorithm>
#include <numeric>

#include "absl/strings/str_cat.h"

#include "spmd/error.h"

namespace spmd::executor {

absl::Status Ballot::Cast(Vote vote, int devices) {
  Buffer own(DType::kUint8, 1);
  own.SetInteger(0, vote);
  SPMD_ASSIGN_OR_RETURN(own_, Storage::Uploaded(kernels_, own));
  SPMD_ASSIGN_OR_RETURN(all_, Storage::Poisoned(kernels_, DType::kUint8, devices));
  transfer_ = {.kind = CollectiveKind::kAllGather,
               .group = Group(devices),
               .send = own_.view(),
               .receive = all_.view(),
               .count = 1,
               .send_counts = {1},
               .receive_counts = std::vector<int64_t>(devices, 1)};
  std::ranges::iota(transfer_.group, 0);
  return absl::OkStatus();
}

absl::StatusOr<bool> Ballot::Count() const {
  SPMD_ASSIGN_OR_RETURN(const Buffer votes, Download(kernels_, all_.view()));
  int voter[] = {-1, -1, -1};  // by Vote, the first device that cast it
  for (int device = votes.size() - 1; device >= 0; --device) {
    voter[std::min<int64_t>(votes.GetInteger(device), kFailed)] = device;
  }
  if (voter[kFailed] >= 0) {
    return absl::AbortedError(absl::StrCat("device ", voter[kFailed], " has failed"));
  }
  if (voter[kTrue] < 0 || voter[kFalse] < 0) return voter[kTrue] >= 0;
  return absl::FailedPreconditionError(
      absl::StrCat("the devices disagree on the predicate: it holds on device ", voter[kTrue],
                   " but not on device ", voter[kFalse], "; replicate it first"));
}

}  // namespace spmd::executor

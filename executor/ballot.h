// How devices make sure that all of them take the same way at a predicate.
#pragma once

#include <cstdint>

#include "absl/status/statusor.h"

#include "spmd/executor/storage.h"
#include "spmd/executor/transport.h"

namespace spmd::executor {

// An all-gather of one vote from each device. All see the same votes, so either all go on or all
// stop.
class Ballot {
 public:
  enum Vote : uint8_t { kFalse, kTrue, kFailed };

  explicit Ballot(Kernels& kernels) : kernels_(kernels) {}

  // Makes transfer() ready for a transport.
  absl::Status Cast(Vote vote, int devices);
  const Transfer& transfer() const { return transfer_; }

  // Whether the predicate holds. Call once the transfer has ended.
  absl::StatusOr<bool> Count() const;

 private:
  Kernels& kernels_;
  Transfer transfer_;
  Storage own_;
  Storage all_;
};

}  // namespace spmd::executor

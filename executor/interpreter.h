// Runs one device's program, a step at a time, on any kernels and any transport.
#pragma once

#include <optional>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/types/span.h"

#include "spmd/executor/backend.h"
#include "spmd/executor/ballot.h"
#include "spmd/executor/communication.h"
#include "spmd/executor/flow.h"

namespace spmd::executor {

// Instructions run one after another, whatever their streams. A buffer is freed as soon as its last
// instruction has run.
class Interpreter {
 public:
  // `program` has passed CheckProgram, as one of `devices`. All the arguments outlive this.
  Interpreter(const DeviceProgram& program, int device, int devices, Kernels& kernels,
              Transport& transport);

  absl::Status Load(absl::Span<const Buffer> inputs);

  size_t step() const { return step_; }
  bool done() const { return step_ == program_.body.size(); }
  // Whether the current instruction is a collective, or a predicate, that has been started.
  bool communicating() const { return communication_ || ballot_; }

  // Runs the current instruction. A collective or a predicate takes two calls: one starts it and
  // the other waits for it, so a single thread can run many devices. An error names the device and
  // the step. If it is one that stops all devices at this step, the run is done.
  absl::Status Advance();

  // In place of Advance after it has failed: computes nothing and communicates zeros, so that the
  // other devices are not left waiting. At the next predicate, all of them are done.
  absl::Status AdvanceBlank();

  // Call once, when done.
  absl::StatusOr<DeviceResult> TakeResult();

 private:
  absl::Status Run(const Compute& compute);
  absl::Status Run(const Constant& constant);
  absl::Status Run(const Copy& copy);
  absl::Status Run(const Collective& collective);
  absl::Status Run(const Concatenation& joined);
  absl::Status Run(const Control& control);
  absl::Status StartBallot(Ballot::Vote vote);
  absl::StatusOr<Ballot::Vote> ReadPredicate(ValueId value) const;
  // Goes on if the ballot holds, and else to `otherwise`.
  absl::Status FinishBallot(size_t otherwise);
  absl::Status HandOn(const std::vector<ValueId>& operands, const std::vector<ValueId>& results);
  absl::StatusOr<Storage> Concatenate(absl::Span<const ValueId> operands, DType dtype) const;
  // Going forward frees what the steps on the way were the last to need.
  void GoTo(size_t step);
  absl::StatusOr<View> Read(const Array& array) const;
  // `collective` itself, or its copy in `counted_` if it has run-time counts.
  absl::StatusOr<const Collective*> Counted(const Collective& collective);

  const DeviceProgram& program_;
  const int device_;
  const int devices_;
  Kernels& kernels_;
  Transport& transport_;
  const std::vector<Block> blocks_;
  size_t step_ = 0;
  size_t next_step_ = 0;  // where the current instruction leads
  int64_t trips_ = 0;
  double loop_work_ = 0;
  std::vector<Storage> values_;
  // By step, the head of a list of the values that it is the last to need; by value, the links.
  std::vector<ValueId> first_freed_;
  std::vector<ValueId> next_freed_;
  Collective counted_;
  std::optional<Communication> communication_;
  std::optional<Ballot> ballot_;
  DeviceResult result_;
};

}  // namespace spmd::executor

#include "spmd/executor/workers/backend.h"

#include <algorithm>
#include <mutex>
#include <set>

#include "spmd/error.h"
#include "spmd/executor/check.h"
#include "spmd/executor/workers/pool.h"

namespace spmd::executor {
namespace {

// A communicator holds memory on its members, so past this many for each worker all are dropped.
constexpr size_t kMostGroupsPerWorker = 8;

// The failure that came before the others, which may only have followed from it. Devices that stop
// at a predicate because another has failed report Aborted.
absl::Status FirstFailure(const std::vector<Reply>& replies) {
  const Reply* first = nullptr;
  for (const Reply& reply : replies) {
    if (reply.status.ok() || absl::IsAborted(reply.status)) continue;
    if (first == nullptr || reply.collectives_passed < first->collectives_passed) first = &reply;
  }
  return first == nullptr ? absl::OkStatus() : first->status;
}

class WorkerBackend final : public Backend {
 public:
  explicit WorkerBackend(BackendOptions options) : options_(std::move(options)) {}

  // Under the user's mpirun the other ranks wait for this one even if nothing was run.
  ~WorkerBackend() override {
    if (failure_.ok() && FindUserLaunch()) EnsureWorkers(1).IgnoreError();
  }

  std::string name() const override { return options_.name; }

  void Expect(int devices) override {
    if (devices <= kMaxRunDevices) expected_devices_ = std::max(expected_devices_, devices);
  }

  absl::StatusOr<RunResult> Run(const Program& program, const ProgramInputs& inputs) override {
    const std::lock_guard lock(mutex_);
    SPMD_RETURN_IF_ERROR(failure_);
    SPMD_ASSIGN_OR_RETURN(const Schedule schedule, CheckProgram(program, inputs));
    if (const auto launch = FindUserLaunch(); launch && inputs.size() > launch->ranks) {
      return absl::UnavailableError(absl::StrCat("the run has ", inputs.size(),
                                                 " devices, but mpirun started ", launch->ranks,
                                                 " ranks; raise -np"));
    }
    absl::StatusOr<std::vector<Reply>> replies = RunOnWorkers(program, inputs, schedule);
    if (!replies.ok()) return Fail(replies.status().message());
    SPMD_RETURN_IF_ERROR(FirstFailure(*replies));
    RunResult result = {.shared_gpu = pool_->shares_gpu()};
    for (Reply& reply : *replies) result.devices.push_back(std::move(reply.result));
    return result;
  }

  absl::Status Interrupt() override {
    interrupted_ = true;
    const std::lock_guard lock(mutex_);
    return failure_.ok() ? Fail("interrupted between runs, with no rank in any step") : failure_;
  }

 private:
  absl::Status Fail(absl::string_view cause) {
    failure_ = absl::UnavailableError(absl::StrCat("the ", name(), " back end failed: ", cause));
    pool_.reset();
    return failure_;
  }

  absl::Status EnsureWorkers(int devices) {
    if (pool_ && pool_->size() >= devices) return absl::OkStatus();
    groups_.clear();
    const int count = std::max(devices, expected_devices_);
    return pool_.emplace(options_, interrupted_).Start(count);
  }

  absl::Status EnsureGroups(const Schedule& schedule) {
    const auto is_new = [&](const Group& group) { return !groups_.contains(group); };
    if (groups_.size() > kMostGroupsPerWorker * pool_->size() &&
        std::ranges::any_of(schedule, is_new)) {
      for (int rank = 0; rank < pool_->size(); ++rank) pool_->Send(rank, LeaveGroups());
      SPMD_RETURN_IF_ERROR(pool_->Collect().status());
      groups_.clear();
    }
    for (const Group& group : schedule) {
      if (!groups_.insert(group).second) continue;
      pool_->Send(group[0], Invite());
      SPMD_ASSIGN_OR_RETURN(const std::vector<Reply> invitation, pool_->Collect());
      const Order join = Join{group, invitation[0].ticket, !pool_->shares_gpu()};
      for (int rank : group) pool_->Send(rank, join);
      SPMD_RETURN_IF_ERROR(pool_->Collect().status());
    }
    return absl::OkStatus();
  }

  absl::StatusOr<std::vector<Reply>> RunOnWorkers(const Program& program,
                                                  const ProgramInputs& inputs,
                                                  const Schedule& schedule) {
    const int devices = inputs.size();
    SPMD_RETURN_IF_ERROR(EnsureWorkers(devices));
    SPMD_RETURN_IF_ERROR(EnsureGroups(schedule));
    for (int rank = 0; rank < devices; ++rank) {
      pool_->Send(rank, Job{program.devices[rank], inputs[rank], devices}, &program.devices[rank]);
    }
    return pool_->Collect();
  }

  const BackendOptions options_;
  int expected_devices_ = 1;
  std::atomic<bool> interrupted_ = false;
  std::mutex mutex_;  // guards the rest against Interrupt
  absl::Status failure_;
  std::set<Group> groups_;  // those that the workers have joined
  std::optional<Pool> pool_;
};

}  // namespace

std::unique_ptr<Backend> MakeWorkerBackend(const BackendOptions& options) {
  return std::make_unique<WorkerBackend>(options);
}

}  // namespace spmd::executor

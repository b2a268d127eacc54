#include "spmd/executor/cpu/backend.h"

#include <algorithm>
#include <cstring>
#include <vector>

#include "absl/container/inlined_vector.h"

#include "spmd/error.h"
#include "spmd/executor/check.h"
#include "spmd/executor/cpu/kernels.h"
#include "spmd/executor/instructions.h"
#include "spmd/executor/interpreter.h"

namespace spmd::executor {
namespace {

// Serves all the devices, one at a time. The last member of a collective to call Start moves
// everything.
class LocalTransport final : public Transport {
 public:
  explicit LocalTransport(int devices) : started_(devices) {}

  // Says which device calls next. False if that one still waits for others.
  bool Serve(int device) {
    device_ = device;
    return started_[device] == nullptr;
  }

  absl::Status Start(const Transfer& transfer) override {
    started_[device_] = &transfer;
    members_.clear();
    for (int member : transfer.group) {
      const Transfer* other = members_.emplace_back(started_[member]);
      if (other == nullptr || other->group != transfer.group) return absl::OkStatus();
    }
    if (IsPointToPoint(transfer.kind)) SPMD_RETURN_IF_ERROR(CheckCounts());
    Reduces(transfer.kind) ? Fold() : Deliver();
    for (int member : transfer.group) started_[member] = nullptr;
    return absl::OkStatus();
  }

  absl::StatusOr<std::optional<double>> Wait() override { return std::nullopt; }

 private:
  // CheckProgram cannot see counts that are read at run time.
  absl::Status CheckCounts() const {
    for (size_t from = 0; from < members_.size(); ++from) {
      for (size_t to = 0; to < members_.size(); ++to) {
        if (members_[from]->send_counts[to] == members_[to]->receive_counts[from]) continue;
        const Group& group = members_[0]->group;
        return Invalid("", "devices ", group[from], " and ", group[to],
                       " disagree on the length of a message");
      }
    }
    return absl::OkStatus();
  }

  void Fold() {
    const Transfer& first = *members_[0];
    const int64_t bytes = first.count * ItemBytes(first.send.dtype);
    absl::InlinedVector<const std::byte*, 8> terms(members_.size());
    for (size_t to = 0; to < members_.size(); ++to) {
      if (to > 0 && first.kind == CollectiveKind::kAllReduce) {
        std::memcpy(members_[to]->receive.data, first.receive.data, bytes);
        continue;
      }
      for (size_t from = 0; from < terms.size(); ++from) {
        terms[from] = members_[from]->send.data + to * bytes;
      }
      FoldArrays(first.fold, terms, members_[to]->receive);
    }
  }

  void Deliver() {
    absl::InlinedVector<std::byte*, 8> inboxes;
    for (const Transfer* member : members_) inboxes.push_back(member->receive.data);
    for (size_t from = 0; from < members_.size(); ++from) {
      const Transfer& sender = *members_[from];
      const std::byte* message = sender.send.data;
      for (size_t to = 0; to < members_.size(); ++to) {
        const int64_t bytes = members_[to]->receive_counts[from] * ItemBytes(sender.send.dtype);
        std::memcpy(inboxes[to], message, bytes);
        inboxes[to] += bytes;
        if (ListsSends(sender.kind)) message += bytes;
      }
    }
  }

  int device_ = 0;
  std::vector<const Transfer*> started_;  // by device, the transfer that it waits in
  std::vector<const Transfer*> members_;  // of the transfer that is being moved
};

// Runs `device` until it has started its next collective, or to its end.
absl::Status RunToCollective(Interpreter& device) {
  while (!device.done()) {
    SPMD_RETURN_IF_ERROR(device.Advance());
    if (device.communicating()) break;
  }
  return absl::OkStatus();
}

// One thread steps the devices from collective to collective. Most programs are tiny, and would
// spend longer waking threads than computing.
class CpuBackend final : public Backend {
 public:
  std::string name() const override { return "cpu"; }

  absl::StatusOr<RunResult> Run(const Program& program, const ProgramInputs& inputs) override {
    SPMD_RETURN_IF_ERROR(CheckProgram(program, inputs).status());
    const int count = inputs.size();
    CpuKernels kernels;
    LocalTransport transport(count);
    std::vector<Interpreter> devices;
    devices.reserve(count);
    for (int i = 0; i < count; ++i) {
      SPMD_RETURN_IF_ERROR(
          devices.emplace_back(program.devices[i], i, count, kernels, transport).Load(inputs[i]));
    }
    // CheckProgram has shown that some device can always go on.
    while (!std::ranges::all_of(devices, [](const Interpreter& device) { return device.done(); })) {
      for (int i = 0; i < count; ++i) {
        if (transport.Serve(i)) SPMD_RETURN_IF_ERROR(RunToCollective(devices[i]));
      }
    }
    RunResult result;
    result.devices.reserve(devices.size());
    for (Interpreter& device : devices) {
      SPMD_ASSIGN_OR_RETURN(result.devices.emplace_back(), device.TakeResult());
    }
    return result;
  }
};

}  // namespace

std::unique_ptr<Backend> MakeCpuBackend() { return std::make_unique<CpuBackend>(); }

}  // namespace spmd::executor

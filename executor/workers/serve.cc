#include "spmd/executor/workers/serve.h"

#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#include <atomic>
#include <cstdio>
#include <mutex>
#include <thread>
#include <variant>

#include "spmd/error.h"
#include "spmd/executor/interpreter.h"
#include "spmd/executor/workers/channel.h"

namespace spmd::executor {
namespace {

constexpr int kFailed = 3;  // the exit status

// The worker's end of its connection. A thread of its own gives signs of life and watches for the
// driver's end, since the main thread may be stuck in a kernel or a collective.
class DriverLink {
 public:
  explicit DriverLink(Channel channel)
      : channel_(std::move(channel)), watcher_([this] { Watch(); }) {}

  ~DriverLink() {
    closing_ = true;
    shutdown(channel_.socket().get(), SHUT_RD);  // wakes the watcher
    watcher_.join();
  }

  absl::StatusOr<Order> Receive() {
    std::optional<std::string> bytes;
    while (!(bytes = channel_.Take())) {
      if (!channel_.Fill()) _exit(kFailed);
    }
    ReportStep(-1);
    Order order;
    SPMD_RETURN_IF_ERROR(Decode(*bytes, order));
    return order;
  }

  void ReportStep(int64_t step) {
    const std::lock_guard lock(mutex_);
    progress_ = Progress{step};
    if (step >= 0) Send(*progress_);
  }

  void Answer(Reply&& reply) {
    const std::lock_guard lock(mutex_);
    progress_.reset();
    Send(std::move(reply));
  }

 private:
  void Send(const Report& report) {
    channel_.Queue(Encode(report));
    channel_.Flush();
  }

  void Watch() {
    pollfd file = {channel_.socket().get(), POLLRDHUP, 0};
    while (poll(&file, 1, static_cast<int>(1000 * kPulseSeconds)) <= 0) {
      const std::lock_guard lock(mutex_);
      if (progress_) Send(*progress_);
    }
    if (!closing_) _exit(kFailed);
  }

  Channel channel_;
  std::mutex mutex_;                                 // guards sending, and `progress_`
  std::optional<Progress> progress_ = Progress{-1};  // absent while idle
  std::atomic<bool> closing_ = false;
  std::thread watcher_;
};

// After an error in the program or its data, the worker keeps step so as to be fit for the next
// job.
Reply RunJob(const Job& job, int rank, const Equipment& equipment, DriverLink& driver) {
  Interpreter interpreter(job.program, rank, job.devices, *equipment.kernels, *equipment.network);
  Reply reply = {interpreter.Load(job.inputs)};
  while (!interpreter.done() && !absl::IsUnavailable(reply.status)) {
    if (!interpreter.communicating()) driver.ReportStep(interpreter.step());
    if (reply.status.ok()) {
      reply.collectives_passed += interpreter.communicating();
      reply.status = interpreter.Advance();
    } else if (!interpreter.AdvanceBlank().ok()) {  // as when the failure left counts unknown
      return {absl::UnavailableError(absl::StrCat(
          reply.status.message(), "; after that it could not keep step with the other ranks"))};
    }
  }
  if (!reply.status.ok()) return reply;
  absl::StatusOr<DeviceResult> result = interpreter.TakeResult();
  if (!result.ok()) return {result.status()};
  return {.result = *std::move(result)};
}

Reply Obey(const Order& order, int rank, const Equipment& equipment, DriverLink& driver) {
  if (const auto* job = std::get_if<Job>(&order)) return RunJob(*job, rank, equipment, driver);
  if (const auto* join = std::get_if<Join>(&order)) return {equipment.network->JoinGroup(*join)};
  if (std::holds_alternative<LeaveGroups>(order)) return {equipment.network->LeaveAllGroups()};
  const absl::StatusOr<std::string> ticket = equipment.network->MakeTicket();
  return {.status = ticket.status(), .ticket = ticket.value_or("")};
}

}  // namespace

absl::Status Serve(const Seat& seat, const std::function<absl::StatusOr<Equipment>()>& equip) {
  SPMD_ASSIGN_OR_RETURN(Channel channel, Channel::Connect(seat.host, seat.port));
  channel.Queue(Format(Greeting{seat.rank, getpid()}, seat.token));
  channel.Flush();
  DriverLink driver(std::move(channel));
  const absl::StatusOr<Equipment> equipment = equip();
  driver.Answer({equipment.status(), equipment.ok() && equipment->shares_gpu});
  // After an Unavailable reply the driver sends nothing more, and hangs up.
  while (true) {
    const absl::StatusOr<Order> order = driver.Receive();
    if (order.ok() && std::holds_alternative<Stop>(*order)) break;
    driver.Answer(order.ok() ? Obey(*order, seat.rank, *equipment, driver) : Reply{order.status()});
  }
  return equipment->network->LeaveAllGroups();
}

int ExitStatusOf(const absl::Status& status) {
  if (!status.ok()) std::fprintf(stderr, "%s\n", std::string(status.message()).c_str());
  return status.ok() ? 0 : kFailed;
}

}  // namespace spmd::executor

#include "spmd/executor/workers/pool.h"

#include <poll.h>

#include <algorithm>
#include <csignal>
#include <tuple>
#include <variant>

#include "spmd/error.h"
#include "spmd/executor/instructions.h"

namespace spmd::executor {
namespace {

using Seconds = std::chrono::duration<double>;

constexpr int kPollMilliseconds = 50;
constexpr double kGraceSeconds = 10;  // for workers to end by themselves
constexpr size_t kLongestGreeting = 128;
constexpr size_t kMostStrangers = 256;

template <typename... Pieces>
absl::Status Failure(const Pieces&... pieces) {
  return absl::UnavailableError(absl::StrCat(pieces...));
}

}  // namespace

Pool::~Pool() {
  if (healthy_) StopWorkers();
  KillWorkers();
  children_.End(kGraceSeconds);
}

absl::Status Pool::Start(int count) {
  const bool spans_hosts = user_launch_ && user_launch_->spans_hosts;
  SPMD_ASSIGN_OR_RETURN(Listener listener, Listener::Open(!spans_hosts));
  SPMD_ASSIGN_OR_RETURN(const Seat seat, DriverSeat(listener.port(), spans_hosts));
  workers_.resize(user_launch_ ? user_launch_->ranks : count);
  SPMD_RETURN_IF_ERROR(LaunchWorkers(options_, seat, size(), children_));
  progressed_ = Clock::now();
  SPMD_RETURN_IF_ERROR(Admit(listener, seat.token));
  SPMD_ASSIGN_OR_RETURN(const std::vector<Reply> replies, Collect());
  shares_gpu_ = std::ranges::any_of(replies, [](const Reply& reply) { return reply.shares_gpu; });
  started_ = true;
  return absl::OkStatus();
}

void Pool::Send(int rank, const Order& order, const DeviceProgram* program) {
  Worker& worker = workers_[rank];
  worker.channel.Queue(Encode(order));
  worker.channel.Flush();
  worker.busy = true;
  worker.program = program;
  worker.step = -1;
  worker.heard = progressed_ = Clock::now();
  healthy_ = false;
}

absl::StatusOr<std::vector<Reply>> Pool::Collect() {
  while (std::ranges::any_of(workers_, [](const Worker& worker) { return worker.busy; })) {
    SPMD_RETURN_IF_ERROR(Poll());
  }
  std::vector<Reply> replies;
  for (Worker& worker : workers_) {
    if (worker.reply) replies.push_back(*std::exchange(worker.reply, std::nullopt));
  }
  healthy_ = true;
  return replies;
}

absl::Status Pool::Admit(Listener& listener, const std::string& token) {
  std::vector<Channel> strangers;
  while (std::ranges::any_of(workers_, [](const Worker& worker) { return worker.pid == 0; })) {
    std::vector<const File*> files = {&listener.socket()};
    for (const Channel& stranger : strangers) files.push_back(&stranger.socket());
    SPMD_RETURN_IF_ERROR(Poll(files));
    if (const std::optional<int> status = children_.Reap()) {
      return Failure("a worker ended before its first step: ", children_.Explain(*status));
    }
    if (std::optional<Channel> stranger = listener.Accept()) {
      if (strangers.size() == kMostStrangers) strangers.erase(strangers.begin());
      strangers.push_back(*std::move(stranger));
    }
    for (auto stranger = strangers.begin(); stranger != strangers.end();) {
      stranger = Greet(*stranger, token) ? strangers.erase(stranger) : stranger + 1;
    }
  }
  return absl::OkStatus();
}

// Whether `stranger` is dealt with: taken in as a worker, or to be dropped.
bool Pool::Greet(Channel& stranger, const std::string& token) {
  const bool open = stranger.Fill();
  const std::optional<std::string> text = stranger.Take();
  if (!text) return !open || stranger.unread_bytes() > kLongestGreeting;
  const std::optional<Greeting> greeting = ParseGreeting(*text, token);
  if (greeting && greeting->rank >= 0 && greeting->rank < size() && greeting->pid > 0) {
    Worker& worker = workers_[greeting->rank];
    worker.channel = std::move(stranger);
    worker.pid = greeting->pid;
    worker.heard = progressed_ = Clock::now();
  }
  return true;
}

// Waits briefly for a worker or one of `others`, and takes in what the workers have sent.
absl::Status Pool::Poll(const std::vector<const File*>& others) {
  std::vector<pollfd> files;
  for (const Worker& worker : workers_) {
    const short events = POLLIN | (worker.channel.has_queued() ? POLLOUT : 0);
    files.push_back({worker.channel.socket().get(), events, 0});
  }
  for (const File* file : others) files.push_back({file->get(), POLLIN, 0});
  poll(files.data(), files.size(), kPollMilliseconds);

  // A death comes first, since it may be why others report errors.
  for (int rank = 0; rank < size(); ++rank) {
    Channel& channel = workers_[rank].channel;
    if (files[rank].revents == 0) continue;
    channel.Flush();
    if (channel.Fill()) continue;
    channel = Channel();
    return Failure("a worker died: ", Describe(rank));
  }
  for (int rank = 0; rank < size(); ++rank) SPMD_RETURN_IF_ERROR(ReadReports(rank));
  if (interrupted_) return Failure("interrupted: ", Describe(Laggard()));
  if (Seconds(Clock::now() - progressed_).count() <= options_.timeout_seconds) {
    return absl::OkStatus();
  }
  return Failure("no progress in ", options_.timeout_seconds, " s: ", Describe(Laggard()),
                 "; if it is only slow, raise the timeout");
}

absl::Status Pool::ReadReports(int rank) {
  Worker& worker = workers_[rank];
  while (const std::optional<std::string> bytes = worker.channel.Take()) {
    Report report;
    SPMD_RETURN_IF_ERROR(Decode(*bytes, report));
    worker.heard = Clock::now();
    if (const auto* progress = std::get_if<Progress>(&report)) {
      if (std::exchange(worker.step, progress->step) != progress->step) progressed_ = worker.heard;
      continue;
    }
    const absl::Status& status = worker.reply.emplace(std::get<Reply>(std::move(report))).status;
    if (absl::IsUnavailable(status)) return Failure("rank ", rank, ": ", status.message());
    worker.busy = false;
    progressed_ = worker.heard;
  }
  return absl::OkStatus();
}

// The busy worker that the others are most likely waiting for: one that has stopped giving signs
// of life, or else one that is not itself in a collective, or else the one furthest behind.
int Pool::Laggard() const {
  const auto now = Clock::now();
  const auto innocence = [&](const Worker& worker) {
    const bool alive = Seconds(now - worker.heard).count() < 4 * kPulseSeconds;
    const bool waits = worker.program != nullptr && worker.step >= 0 &&
                       worker.step < worker.program->body.size() &&
                       Communicates(worker.program->body[worker.step]);
    return std::tuple(!worker.busy, alive, waits, worker.step, worker.heard);
  };
  return std::ranges::min_element(
             workers_,
             [&](const Worker& a, const Worker& b) { return innocence(a) < innocence(b); }) -
         workers_.begin();
}

std::string Pool::Describe(int rank) const {
  const Worker& worker = workers_[rank];
  const std::string subject = absl::StrCat("rank ", rank, " was ");
  if (!started_) return subject + "starting, before its first step";
  if (!worker.busy) return subject + "idle, with no step to run";
  if (worker.program == nullptr) return subject + "joining its groups, before step 0";
  if (worker.step < 0) return subject + "loading its inputs, before step 0";
  if (worker.step >= worker.program->body.size()) return subject + "past its last step";
  return subject + "in " + DescribeStep(*worker.program, worker.step);
}

void Pool::StopWorkers() {
  for (int rank = 0; rank < size(); ++rank) Send(rank, Stop());
  const auto deadline = Clock::now() + Seconds(std::min(kGraceSeconds, options_.timeout_seconds));
  for (Worker& worker : workers_) {
    while (worker.channel.socket().is_open() && Clock::now() < deadline) {
      pollfd file = {worker.channel.socket().get(), POLLIN, 0};
      poll(&file, 1, kPollMilliseconds);
      if (!worker.channel.Fill()) worker.channel = Channel();
    }
  }
}

// A worker leaves when its socket closes, but one that is stopped or stuck needs a signal. Under
// the user's mpirun, that comes from mpirun once this process fails.
void Pool::KillWorkers() {
  if (!started_) children_.Signal(SIGTERM);  // reaches those that have not connected
  const int own_workers = user_launch_ ? std::min(size(), 1) : size();
  for (Worker& worker : absl::MakeSpan(workers_).first(own_workers)) {
    if (worker.pid != 0) children_.Adopt(worker.pid);
    if (worker.channel.socket().is_open() && worker.channel.Fill()) kill(worker.pid, SIGKILL);
  }
  workers_.clear();
}

}  // namespace spmd::executor

// What the driver, the process that calls Backend::Run, and its workers say to each other.
//
// A worker connects and sends its Greeting. It sends a Reply once it is set up, and one for each
// Order after that but Stop. While it runs a Job it also reports its Progress.
#pragma once

#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "absl/status/statusor.h"

#include "spmd/executor/backend.h"
#include "spmd/executor/transport.h"

namespace spmd::executor {

// What a worker is told as it starts, in the environment, where other users cannot read it.
struct Seat {
  static constexpr char kVariable[] = "SPMD_WORKER_SEAT";

  std::string host;  // the driver's
  int port = 0;
  std::string token;  // a secret that the driver demands of whoever connects
  bool spans_hosts = false;
  int rank = 0;
  int local_rank = 0;  // among the ranks on its host
  int local_ranks = 1;
};

std::string Format(const Seat& seat);
// Fails if `text` is null, as it is when a user runs a worker by hand.
absl::StatusOr<Seat> ParseSeat(const char* text);

// It is plain text, so that nothing from a stranger is decoded.
struct Greeting {
  int rank = 0;
  int pid = 0;
};

std::string Format(const Greeting& greeting, const std::string& token);
std::optional<Greeting> ParseGreeting(const std::string& text, const std::string& token);

// Asks a group's first member for the ticket with which all of them will join it.
struct Invite {};
struct Join {
  Group group;
  std::string ticket;
  bool timed = false;
};
struct LeaveGroups {};
struct Job {
  DeviceProgram program;
  std::vector<Buffer> inputs;
  int devices = 1;  // in the whole run
};
struct Stop {};
using Order = std::variant<Invite, Join, LeaveGroups, Job, Stop>;

// Sent as each step begins, and again every kPulseSeconds as a sign of life.
struct Progress {
  int64_t step = 0;
};
inline constexpr double kPulseSeconds = 0.2;

struct Reply {
  absl::Status status;
  bool shares_gpu = false;         // after setting up
  std::string ticket;              // after an Invite
  DeviceResult result;             // after a Job that succeeded
  int64_t collectives_passed = 0;  // before a Job failed
};
using Report = std::variant<Progress, Reply>;

// Both ends are built from the same sources, for the same byte order.
std::string Encode(const Order& order);
std::string Encode(const Report& report);
absl::Status Decode(const std::string& bytes, Order& order);
absl::Status Decode(const std::string& bytes, Report& report);

}  // namespace spmd::executor

// Runs programs: on simulated devices in this process, on MPI ranks, or on GPUs.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"

#include "spmd/executor/buffer.h"
#include "spmd/program.h"

namespace spmd {

inline constexpr int kMaxRunDevices = 64;

// One device's part in one collective.
struct CollectiveRecord {
  std::string label;
  CollectiveKind kind = CollectiveKind::kAllReduce;
  // What the transport was asked to bring from other devices, padding aside. A reduce-scatter
  // counts each other member's term, and an all-reduce counts as AllReduceBytes.
  double bytes = 0;
  // Measured, without packing. Absent where devices are simulated or share a GPU.
  std::optional<double> seconds;
};

struct DeviceResult {
  std::vector<Buffer> outputs;                // as DeviceProgram::outputs
  std::vector<CollectiveRecord> collectives;  // in the order that they ran
};

struct RunResult {
  std::vector<DeviceResult> devices;
  bool shared_gpu = false;  // there were fewer GPUs than devices
};

// For each device, its buffers in the order of DeviceProgram::inputs.
using ProgramInputs = std::vector<std::vector<Buffer>>;

// Not thread-safe. Workers start in the first run that needs them, serve programs of any number of
// devices, and end with the back end.
class Backend {
 public:
  virtual ~Backend() = default;

  // "cpu", "mpi" or "cuda".
  virtual std::string name() const = 0;

  // Says that a run on `devices` is to come. Without this, the workers must start again when a
  // program has more devices than any before it.
  virtual void Expect([[maybe_unused]] int devices) {}

  // Fails with
  // - OutOfRange if an index was past the end;
  // - FailedPrecondition if an event is missing between the streams, or devices disagree on a
  //   predicate;
  // - InvalidArgument if the program is malformed, its inputs do not fit it, it has more than
  //   kMaxRunDevices devices, or its loops repeat more than kMaxLoopTrips times;
  // - Unavailable if the back end is missing, ran out of memory, or lost a worker. Once workers
  //   have failed, every later run fails alike.
  virtual absl::StatusOr<RunResult> Run(const Program& program, const ProgramInputs& inputs) = 0;

  // Ends the workers, if there are any, and with them any run in progress. Returns the error that
  // runs give from now on. Unlike the rest, it may be called from any thread.
  virtual absl::Status Interrupt() { return absl::OkStatus(); }
};

struct BackendOptions {
  std::string name = "cpu";
  // How long the workers may take to start, or go without finishing a step, before they are ended.
  double timeout_seconds = 120;
  // Where spmd-worker-mpi and spmd-worker-cuda are; by default, beside the running executable.
  std::string worker_folder;
};

// Starts nothing, so it fails only on a bad option, at "backend" or "timeout".
absl::StatusOr<std::unique_ptr<Backend>> MakeBackend(const BackendOptions& options = {});

// Under mpirun, the launch's ranks are the workers of "mpi" and "cuda". Rank 0 makes the back end;
// every other rank is a follower, which calls Follow in its place and exits when that returns.
bool IsFollower(const BackendOptions& options);
absl::Status Follow(const BackendOptions& options);

}  // namespace spmd

#include "spmd/executor/workers/launch.h"

#include <unistd.h>

#include <climits>
#include <cstdlib>
#include <filesystem>

#include "absl/strings/escaping.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"

#include "spmd/error.h"

namespace spmd::executor {
namespace {

constexpr char kLoopbackLibrary[] = "libspmd_loopback.so";
constexpr int kFollowerPatienceSeconds = 5;

std::string Variable(const char* name) {
  const char* value = std::getenv(name);
  return value == nullptr ? "" : value;
}

std::filesystem::path WorkerFolder(const BackendOptions& options) {
  std::error_code error;
  if (!options.worker_folder.empty())
    return std::filesystem::absolute(options.worker_folder, error);
  return std::filesystem::read_symlink("/proc/self/exe", error).parent_path();
}

absl::StatusOr<std::string> FindWorker(const BackendOptions& options, const std::string& name) {
  std::string path = WorkerFolder(options) / ("spmd-worker-" + name);
  if (access(path.c_str(), X_OK) == 0) return path;
  return absl::UnavailableError(
      absl::StrCat(path, " is missing; install ",
                   name == "mpi" ? "Open MPI" : "the CUDA toolkit and NCCL", " and build again"));
}

// A list of paths with `path` put first.
std::string Prepended(const std::string& path, const char* variable) {
  const std::string rest = Variable(variable);
  return rest.empty() ? path : absl::StrCat(path, ":", rest);
}

// The settings are in the environment because an mpirun that does not know one ignores it there.
Command OwnMpirun(const BackendOptions& options, const std::string& worker, const Seat& seat,
                  int count) {
  return {{"mpirun", "-np", absl::StrCat(count), worker},
          {{Seat::kVariable, Format(seat)},
           {"LD_LIBRARY_PATH", Prepended(WorkerFolder(options), "LD_LIBRARY_PATH")},
           {"LD_PRELOAD", Prepended(kLoopbackLibrary, "LD_PRELOAD")},
           {"OMPI_ALLOW_RUN_AS_ROOT", "1"},
           {"OMPI_ALLOW_RUN_AS_ROOT_CONFIRM", "1"},
           // Any number of ranks shares the cores.
           {"OMPI_MCA_rmaps_base_oversubscribe", "1"},
           {"OMPI_MCA_hwloc_base_binding_policy", "none"},
           {"OMPI_MCA_mpi_yield_when_idle", "1"},
           // They stay on this host, and talk through shared memory in a way that containers allow.
           {"OMPI_MCA_plm", "isolated"},
           {"OMPI_MCA_oob_tcp_if_include", "lo"},
           {"OMPI_MCA_pml", "ob1"},
           {"OMPI_MCA_btl", "self,vader"},
           {"OMPI_MCA_btl_vader_single_copy_mechanism", "none"},
           {"HWLOC_COMPONENTS", "-gl"},  // no probing for displays
           {"OMPI_MCA_odls_base_sigkill_timeout", "0"}}};
}

// The MPI worker takes this process's rank and learns the seat from rank 0. For CUDA it then
// becomes the CUDA worker, which so needs no MPI.
absl::Status StartAsRank(const BackendOptions& options, const std::string& seat,
                         Children& children) {
  Command command = {.environment = {{Seat::kVariable, seat}}, .own_process_group = false};
  SPMD_ASSIGN_OR_RETURN(command.arguments.emplace_back(), FindWorker(options, "mpi"));
  if (options.name != "mpi") {
    SPMD_ASSIGN_OR_RETURN(command.arguments.emplace_back(), FindWorker(options, options.name));
  }
  return children.Start(command);
}

}  // namespace

std::optional<UserLaunch> FindUserLaunch() {
  UserLaunch launch;
  int local_ranks = 0;
  if (!absl::SimpleAtoi(Variable("OMPI_COMM_WORLD_RANK"), &launch.rank) ||
      !absl::SimpleAtoi(Variable("OMPI_COMM_WORLD_SIZE"), &launch.ranks) ||
      !absl::SimpleAtoi(Variable("OMPI_COMM_WORLD_LOCAL_SIZE"), &local_ranks)) {
    return std::nullopt;
  }
  launch.spans_hosts = local_ranks < launch.ranks;
  return launch;
}

absl::StatusOr<Seat> DriverSeat(int port, bool spans_hosts) {
  Seat seat = {.host = "127.0.0.1", .port = port, .spans_hosts = spans_hosts};
  char secret[16];
  if (getentropy(secret, sizeof(secret)) != 0) return SystemError("draw a token for the workers");
  seat.token = absl::BytesToHexString({secret, sizeof(secret)});
  if (spans_hosts) {
    char name[HOST_NAME_MAX + 1] = {};
    gethostname(name, HOST_NAME_MAX);
    seat.host = Variable("SPMD_DRIVER_HOST");
    if (seat.host.empty()) seat.host = name;
  }
  return seat;
}

absl::Status LaunchWorkers(const BackendOptions& options, const Seat& seat, int count,
                           Children& children) {
  if (FindUserLaunch()) return StartAsRank(options, Format(seat), children);
  SPMD_ASSIGN_OR_RETURN(const std::string worker, FindWorker(options, options.name));
  if (options.name == "mpi") return children.Start(OwnMpirun(options, worker, seat, count));
  Seat own = seat;
  own.local_ranks = count;
  for (int rank = 0; rank < count; ++rank) {
    own.rank = own.local_rank = rank;
    SPMD_RETURN_IF_ERROR(children.Start({{worker}, {{Seat::kVariable, Format(own)}}}));
  }
  return absl::OkStatus();
}

absl::Status RunFollower(const BackendOptions& options) {
  Children children;
  SPMD_RETURN_IF_ERROR(StartAsRank(options, "", children));
  const int status = children.Reap(true).value_or(0);
  if (status == 0) return absl::OkStatus();
  // Rank 0 reports the failure, and then mpirun ends this process. Failing first would make mpirun
  // end rank 0 instead, so this speaks only if rank 0 never heard from the worker.
  sleep(kFollowerPatienceSeconds);
  return absl::UnavailableError(absl::StrCat("the worker of rank ", FindUserLaunch()->rank,
                                             " ended: ", children.Explain(status)));
}

}  // namespace spmd::executor

// What is particular to back ends with workers: their start, their reuse and their faults.
#include <unistd.h>

#include <csignal>
#include <filesystem>
#include <fstream>
#include <future>
#include <iterator>
#include <map>
#include <memory>
#include <sstream>

#include "spmd/executor/workers/protocol.h"
#include "tests/executor/programs.h"

namespace spmd {
namespace {

using enum DType;

Job SumOn(int devices) {
  Job job(devices);
  job.AddAllReduce(BufferOf(kInt32, {1}), "sum");
  return job;
}

std::string Read(const std::filesystem::path& path) {
  std::ostringstream text;
  text << std::ifstream(path).rdbuf();
  return text.str();
}

std::vector<std::string> Words(const std::string& text) {
  std::istringstream stream(text);
  return {std::istream_iterator<std::string>(stream), {}};
}

// The processes that this one has started, directly or not.
std::vector<int> Descendants(int ancestor = getpid()) {
  std::vector<int> found;
  for (const auto& entry : std::filesystem::directory_iterator("/proc")) {
    const std::vector<std::string> stat = Words(Read(entry.path() / "stat"));
    if (stat.size() < 4 || stat[3] != std::to_string(ancestor)) continue;
    found.push_back(std::stoi(stat[0]));
    for (int descendant : Descendants(found.back())) found.push_back(descendant);
  }
  return found;
}

std::filesystem::path Proc(int pid) { return "/proc/" + std::to_string(pid); }

// The rank of a worker, or -1 for an mpirun.
int RankOf(int pid) {
  std::map<std::string, std::string> variables;
  std::istringstream environment(Read(Proc(pid) / "environ"));
  for (std::string name; std::getline(environment, name, '=');) {
    std::getline(environment, variables[name], '\0');
  }
  if (variables.contains("OMPI_COMM_WORLD_RANK"))
    return std::stoi(variables["OMPI_COMM_WORLD_RANK"]);
  if (Read(Proc(pid) / "comm").find("worker") == std::string::npos) return -1;
  return Ok(executor::ParseSeat(variables[executor::Seat::kVariable].c_str())).rank;
}

class WorkerTest : public testing::TestWithParam<std::string> {
 protected:
  // Starts three workers, and notes their processes.
  void SetUp() override {
    BackendOptions options = OptionsFor(GetParam());
    const std::string test = testing::UnitTest::GetInstance()->current_test_info()->name();
    if (test.starts_with("AStalled")) options.timeout_seconds = GetParam() == "cuda" ? 30 : 4;
    const std::vector<int> others = Descendants();
    backend_ = Ok(MakeBackend(options));
    EXPECT_EQ(Descendants(), others);
    const absl::Status status = SumOn(3).Run(*backend_).status();
    if (IsAbsent(status)) GTEST_SKIP() << status.message();
    Ok(status);
    for (int pid : Descendants()) {
      if (!std::ranges::contains(others, pid)) pids_[RankOf(pid)] = pid;
    }
  }

  void TearDown() override {
    backend_.reset();
    ExpectNoneLeft();
  }

  void ExpectNoneLeft() {
    for (const auto& [rank, pid] : pids_) EXPECT_FALSE(exists(Proc(pid))) << "rank " << rank;
  }

  // Does `fault` while rank 1 is in an endless step and the others wait for it in a collective.
  void ExpectFailure(const std::function<void()>& fault, const std::string& message) {
    Job job(3);
    const ValueId one = job.Input(BufferOf(kFloat32, {1}), 1);
    job.Add(Compute{Primitive::kReduce, {{int64_t{1} << 50}}, {{one}}}, kFloat32, 1, "endless");
    // A gather waits for the device, which keeps a GPU's worker from running ahead of its kernel.
    job.Add(Compute{Primitive::kGather, {}, {{one}, {job.Input(Buffer(kInt32, 1), 1)}}}, kFloat32,
            1, "endless");
    job.AddAllReduce(Buffer(kFloat32, 2), "sum");
    const auto ticks = [&] { return std::stoi(Words(Read(Proc(pids_[1]) / "stat"))[13]); };
    const int before = ticks();
    auto run = std::async(std::launch::async, [&] { return job.Run(*backend_).status(); });
    while (ticks() < before + 10) usleep(5000);
    fault();
    const absl::Status status = run.get();
    EXPECT_TRUE(absl::IsUnavailable(status));
    EXPECT_THAT(std::string(status.message()), testing::ContainsRegex(message));
    ExpectNoneLeft();
    EXPECT_EQ(SumOn(1).Run(*backend_).status(), status);
  }

  std::unique_ptr<Backend> backend_;
  std::map<int, int> pids_;
};

INSTANTIATE_TEST_SUITE_P(On, WorkerTest, testing::Values("mpi", "cuda", "stand_in"),
                         [](const auto& backend) { return backend.param; });

TEST_P(WorkerTest, WorkersServeSmallerProgramsAndStartAgainForLarger) {
  for (int devices : {2, 3, 1}) {
    const RunResult result = Ok(SumOn(devices).Run(*backend_));
    EXPECT_EQ(result.devices.back().outputs[0].Get(0), devices);
    EXPECT_EQ(result.devices[0].collectives[0].seconds.has_value(), !result.shared_gpu);
  }
  for (const auto& [rank, pid] : pids_) EXPECT_TRUE(exists(Proc(pid))) << "rank " << rank;
  EXPECT_EQ(Ok(SumOn(4).Run(*backend_)).devices[3].outputs[0].Get(0), 4);
  ExpectNoneLeft();
}

TEST_P(WorkerTest, ListensOnLoopbackOnly) {
  std::map<std::string, std::string> listeners;  // addresses by socket
  for (const char* table : {"/proc/net/tcp", "/proc/net/tcp6"}) {
    std::ifstream lines(table);
    for (std::string line; std::getline(lines, line);) {
      const std::vector<std::string> row = Words(line);
      if (row[3] == "0A") listeners["socket:[" + row[9] + "]"] = row[1];
    }
  }
  for (const auto& [rank, pid] : pids_) {
    for (const auto& file : std::filesystem::directory_iterator(Proc(pid) / "fd")) {
      std::error_code gone;
      const auto listener = listeners.find(read_symlink(file, gone));
      if (listener == listeners.end()) continue;
      EXPECT_THAT(listener->second, testing::MatchesRegex("(0100007F|0{24}01000000):.*"));
    }
  }
}

TEST_P(WorkerTest, AKilledWorkerEndsTheRun) {
  ExpectFailure([&] { kill(pids_[2], SIGKILL); }, "a worker died: rank 2 was in step 0 .sum");
}

TEST_P(WorkerTest, AStalledWorkerIsNamedThoughItWasOnlyWaiting) {
  ExpectFailure([&] { kill(pids_[2], SIGSTOP); }, "no progress in .* s: rank 2 was in step 0 .sum");
}

TEST_P(WorkerTest, AnInterruptNamesTheStepThatOthersWaitFor) {
  ExpectFailure([&] { EXPECT_THAT(backend_->Interrupt(), FailsWith("interrupted")); },
                "interrupted: rank 1 was in step . .endless");
}

TEST_P(WorkerTest, RunningOutOfMemoryEndsTheRun) {
  Job job(3);
  job.Add(Compute{Primitive::kIota, {{int64_t{1} << 50}}, {}, {.loops = {0}}}, kInt64, 2, "huge");
  job.AddAllReduce(Buffer(kFloat32, 2), "sum");
  const absl::Status status = job.Run(*backend_).status();
  EXPECT_TRUE(absl::IsUnavailable(status));
  EXPECT_THAT(status, testing::AllOf(FailsWith("rank 2"), FailsWith("step 0 (huge)"),
                                     FailsWith("out of memory")));
  ExpectNoneLeft();
}

TEST_P(WorkerTest, AFailureThatLosesRunTimeCountsEndsTheRunAtOnce) {
  Job job(2);
  for (int device : {0, 1}) {
    const ValueId given = job.Input(BufferOf(kInt64, std::vector<double>(2 + device, 1)), device);
    Collective exchange = {CollectiveKind::kExchange, {}, {0, 1}, {given, {0}}, {.shape = {0}}};
    exchange.sends = exchange.receives = {std::nullopt, std::nullopt};
    exchange.send_counts = exchange.receive_counts =
        job.Add(Compute{Primitive::kMap, {{2}}, {{given, {0}}}, {.loops = {0}}}, kInt64, device);
    job.Add(exchange, kInt64, device);
  }
  EXPECT_THAT(job.Run(*backend_), FailsWith("rank 1: device 1, step 0: operand 0 has 3 elements"));
  ExpectNoneLeft();
}

TEST(StartTest, RanksShareAGpuIfTheyMustAndSaySo) {
  const auto shared = SumOn(4).Run(*Ok(MakeBackend(OptionsFor("stand_in", "2"))));
  if (IsAbsent(shared.status())) GTEST_SKIP() << shared.status().message();
  EXPECT_TRUE(Ok(shared).shared_gpu);
  EXPECT_EQ(shared->devices[3].outputs[0].Get(0), 4);
  EXPECT_FALSE(shared->devices[3].collectives[0].seconds.has_value());
  EXPECT_FALSE(Ok(SumOn(2).Run(*Ok(MakeBackend(OptionsFor("stand_in", "2"))))).shared_gpu);
  EXPECT_THAT(SumOn(2).Run(*Ok(MakeBackend(OptionsFor("stand_in", "0")))),
              FailsWith("there is no GPU"));
}

TEST(StartTest, WhatIsMissingIsNamed) {
  const absl::Status status = SumOn(2).Run(*Ok(MakeBackend({"mpi", 9, "/none"}))).status();
  EXPECT_TRUE(absl::IsUnavailable(status));
  EXPECT_THAT(status, FailsWith("/none/spmd-worker-mpi is missing; install Open MPI"));
  EXPECT_THAT(MakeBackend({"cudaa"}),
              FailsWith("backend: unknown back end \"cudaa\"; did you mean"));
  EXPECT_THAT(MakeBackend({"mpi", 0}), FailsWith("timeout: "));
}

}  // namespace

void BackendTest::SetUp() {
  const BackendOptions options = OptionsFor(GetParam());
  static std::map<std::string, std::unique_ptr<Backend>> backends;
  std::unique_ptr<Backend>& backend = backends[GetParam()];
  if (backend == nullptr) backend = Ok(MakeBackend(options));
  backend_ = backend.get();
  backend_->Expect(8);
  const absl::Status status = Job().Run(*backend_).status();
  if (IsAbsent(status)) GTEST_SKIP() << status.message();
}

INSTANTIATE_TEST_SUITE_P(On, BackendTest, testing::Values("cpu", "mpi", "cuda", "stand_in"),
                         [](const auto& backend) { return backend.param; });

}  // namespace spmd

#include "spmd/executor/workers/children.h"

#include <fcntl.h>
#include <spawn.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <chrono>
#include <csignal>
#include <cstring>
#include <thread>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"

namespace spmd::executor {
namespace {

std::vector<std::string> EnvironmentOf(const Command& command) {
  std::vector<std::string> entries;
  entries.reserve(command.environment.size());
  for (const auto& [name, value] : command.environment) {
    entries.push_back(absl::StrCat(name, "=", value));
  }
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const std::string name(*entry, std::strcspn(*entry, "="));
    if (!command.environment.contains(name)) entries.emplace_back(*entry);
  }
  return entries;
}

std::vector<char*> Pointers(const std::vector<std::string>& strings) {
  std::vector<char*> pointers(strings.size() + 1);
  for (size_t i = 0; i < strings.size(); ++i) pointers[i] = const_cast<char*>(strings[i].c_str());
  return pointers;
}

}  // namespace

absl::Status Children::Start(const Command& command) {
  if (!output_.is_open()) {
    output_ = File(memfd_create("spmd-worker-output", MFD_CLOEXEC));
    if (!output_.is_open()) return SystemError("keep the workers' output");
    fcntl(output_.get(), F_SETFL, O_APPEND);
  }
  posix_spawn_file_actions_t files;
  posix_spawn_file_actions_init(&files);
  posix_spawn_file_actions_adddup2(&files, output_.get(), STDOUT_FILENO);
  posix_spawn_file_actions_adddup2(&files, output_.get(), STDERR_FILENO);
  posix_spawn_file_actions_addopen(&files, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  sigset_t none;
  sigemptyset(&none);
  posix_spawnattr_setsigmask(&attributes, &none);
  posix_spawnattr_setflags(
      &attributes,
      POSIX_SPAWN_SETSIGMASK | (command.own_process_group ? POSIX_SPAWN_SETPGROUP : 0));

  pid_t pid = 0;
  const int error =
      posix_spawnp(&pid, command.arguments[0].c_str(), &files, &attributes,
                   Pointers(command.arguments).data(), Pointers(EnvironmentOf(command)).data());
  posix_spawnattr_destroy(&attributes);
  posix_spawn_file_actions_destroy(&files);
  errno = error;
  if (error != 0) return SystemError(absl::StrCat("run ", command.arguments[0]));
  running_.push_back(pid);
  return absl::OkStatus();
}

std::optional<int> Children::Reap(bool block) {
  for (auto child = running_.begin(); child != running_.end(); ++child) {
    int status = 0;
    if (TEMP_FAILURE_RETRY(waitpid(*child, &status, block ? 0 : WNOHANG)) == 0) continue;
    running_.erase(child);
    return status;
  }
  return std::nullopt;
}

void Children::Signal(int signal) {
  for (pid_t child : running_) kill(child, signal);
}

void Children::KillAll() {
  Signal(SIGKILL);
  while (!running_.empty()) Reap(true);
}

void Children::Adopt(pid_t grandchild) {
  if (adopted_.empty()) prctl(PR_GET_CHILD_SUBREAPER, &was_subreaper_);
  prctl(PR_SET_CHILD_SUBREAPER, 1);
  adopted_.push_back(grandchild);
}

void Children::End(double grace_seconds) {
  using Clock = std::chrono::steady_clock;
  const auto deadline = Clock::now() + std::chrono::duration<double>(grace_seconds);
  while (!running_.empty() && Clock::now() < deadline) {
    if (!Reap()) std::this_thread::sleep_for(std::chrono::milliseconds(2));
  }
  KillAll();
  if (adopted_.empty()) return;
  for (pid_t orphan : std::exchange(adopted_, {})) {
    if (waitpid(orphan, nullptr, WNOHANG) == 0) running_.push_back(orphan);
  }
  KillAll();
  prctl(PR_SET_CHILD_SUBREAPER, was_subreaper_);
}

std::string Children::Explain(int wait_status) const {
  if (WIFSIGNALED(wait_status)) return strsignal(WTERMSIG(wait_status));
  std::string text(4096, '\0');
  text.resize(std::max<ssize_t>(0, pread(output_.get(), text.data(), text.size(), 0)));
  for (absl::string_view line : absl::StrSplit(text, '\n')) {
    if (std::ranges::any_of(line, absl::ascii_isalpha)) return std::string(line);
  }
  return absl::StrCat("exit status ", WEXITSTATUS(wait_status));
}

}  // namespace spmd::executor

#include "tests/support/process.h"

#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <cstdio>
#include <filesystem>
#include <list>
#include <sstream>
#include <thread>

#include "tests/support/status.h"

namespace outboard::test {
namespace {

int FailuresSoFar() {
  const testing::TestInfo* test = testing::UnitTest::GetInstance()->current_test_info();
  int failures = 0;
  for (int i = 0; test != nullptr && i < test->result()->total_part_count(); ++i) {
    if (test->result()->GetTestPartResult(i).failed()) ++failures;
  }
  return failures;
}

[[noreturn]] void RunChild(const std::function<void()>& body) {
  const int inherited = FailuresSoFar();
  bool failed = true;
  try {
    body();
    failed = FailuresSoFar() > inherited;
  } catch (const std::exception& exception) {  // It must not unwind into the parent's test.
    std::printf("child %d ended early: %s\n", getpid(), exception.what());
  }
  std::fflush(nullptr);
  _exit(failed ? 1 : 0);
}

struct Stat {
  char state = 'X';  // Gone.
  pid_t parent = 0;
};

Stat ReadStat(const std::string& folder) {
  // "PID (NAME) STATE PARENT ...", where the name may hold anything.
  const std::string text = ReadFile(folder + "/stat");
  Stat stat;
  if (const size_t name_end = text.rfind(')'); name_end != std::string::npos) {
    std::istringstream(text.substr(name_end + 1)) >> stat.state >> stat.parent;
  }
  return stat;
}

}  // namespace

Process::Process(const std::function<void()>& body) {
  std::fflush(nullptr);
  const pid_t parent = getpid();
  pid_ = fork();
  if (pid_ < 0) Abandon("cannot fork");
  if (pid_ > 0) return;
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  // The parent may have died before that. One outside this PID namespace shows as 0.
  if (getppid() != parent && getppid() != 0) _exit(1);
  RunChild(body);
}

Process::~Process() {
  if (result_) return;
  kill(pid_, SIGKILL);
  TEMP_FAILURE_RETRY(waitpid(pid_, nullptr, 0));
}

void Process::Signal(int signal) const {
  if (!result_) kill(pid_, signal);
}

std::optional<int> Process::Poll() {
  int status = 0;
  if (!result_ && waitpid(pid_, &status, WNOHANG) == pid_) {
    result_ = WIFEXITED(status) ? WEXITSTATUS(status) : -WTERMSIG(status);
  }
  return result_;
}

int Process::Wait(Clock::duration patience) {
  if (!Eventually([this] { return Poll().has_value(); }, patience)) {
    Abandon("process " + std::to_string(pid_) + " does not end");
  }
  return result_.value_or(0);
}

void Exec(std::vector<std::string> command, const std::string& output_path) {
  std::vector<char*> arguments;
  arguments.reserve(command.size() + 1);
  for (std::string& word : command) arguments.push_back(word.data());
  arguments.push_back(nullptr);
  if (std::freopen(output_path.c_str(), "a", stdout) != nullptr &&
      dup2(STDOUT_FILENO, STDERR_FILENO) >= 0) {
    execv(arguments[0], arguments.data());
  }
  std::perror(arguments[0]);
  _exit(127);
}

void InChild(const std::function<void()>& body) {
  EXPECT_EQ(Process(body).Wait(2 * kPatience), 0) << "the child process failed";
}

void InChildren(int count, int at_once, const std::function<void(int)>& body) {
  std::list<Process> children;
  for (int next = 0; next < count || !children.empty(); std::this_thread::sleep_for(5ms)) {
    if (next < count && std::ssize(children) < at_once) {
      children.emplace_back([&body, i = next++] { body(i); });
    }
    children.remove_if([](Process& child) {
      EXPECT_EQ(child.Poll().value_or(0), 0) << "a child process failed";
      return child.reaped();
    });
  }
}

bool Exists(pid_t pid) { return std::filesystem::exists("/proc/" + std::to_string(pid)); }

bool IsRunning(pid_t pid) {
  const char state = ReadStat("/proc/" + std::to_string(pid)).state;
  return state != 'Z' && state != 'X';
}

bool IsStopped(pid_t pid) {
  const std::filesystem::directory_iterator threads("/proc/" + std::to_string(pid) + "/task");
  return std::all_of(begin(threads), end(threads),
                     [](const auto& thread) { return ReadStat(thread.path()).state == 'T'; });
}

std::vector<pid_t> ChildrenOf(pid_t parent) {
  std::vector<pid_t> children;
  for (const auto& entry : std::filesystem::directory_iterator("/proc")) {
    pid_t pid = 0;
    if (std::istringstream(entry.path().filename()) >> pid &&
        ReadStat(entry.path()).parent == parent) {
      children.push_back(pid);
    }
  }
  return children;
}

int CountProcEntries(pid_t pid, const std::string& folder) {
  const std::filesystem::directory_iterator entries("/proc/" + std::to_string(pid) + "/" + folder);
  return static_cast<int>(std::distance(begin(entries), end(entries)));
}

}  // namespace outboard::test

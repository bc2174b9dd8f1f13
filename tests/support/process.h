// Child processes, and a look at any process.

#ifndef OUTBOARD_TESTS_SUPPORT_PROCESS_H_
#define OUTBOARD_TESTS_SUPPORT_PROCESS_H_

#include <sys/types.h>

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "tests/support/environment.h"

namespace outboard::test {

// A forked child. It dies with this object, or with the thread that made it.
class Process {
 public:
  // The body may use assertions: the child exits with 1 if one failed, and else with 0.
  explicit Process(const std::function<void()>& body);
  Process(const Process&) = delete;
  Process& operator=(const Process&) = delete;
  ~Process();

  pid_t pid() const { return pid_; }
  bool reaped() const { return result_.has_value(); }

  // Does nothing once the child is reaped, as its id may then be another's.
  void Signal(int signal) const;

  // The exit code, or minus the signal that ended it. Nothing while it runs.
  std::optional<int> Poll();
  // The same, or a failure of the test if the child goes on.
  int Wait(Clock::duration patience = kPatience);

 private:
  pid_t pid_;
  std::optional<int> result_;
};

// For a Process's body: becomes the program, with both outputs appended to a file.
[[noreturn]] void Exec(std::vector<std::string> command, const std::string& output_path);

// Runs the body in a child, and fails the test if it failed there.
void InChild(const std::function<void()>& body);

// Runs body(0) to body(count - 1) likewise, `at_once` at a time: for cases that mostly wait.
void InChildren(int count, int at_once, const std::function<void(int)>& body);

// False also for a process that has ended and is not yet reaped.
bool IsRunning(pid_t pid);
// False only once it is reaped.
bool Exists(pid_t pid);
// Whether all of its threads are stopped.
bool IsStopped(pid_t pid);

// Also those that have ended and are not yet reaped.
std::vector<pid_t> ChildrenOf(pid_t parent);

// The number of entries in /proc/PID/FOLDER, such as "task" or "fd".
int CountProcEntries(pid_t pid, const std::string& folder);

}  // namespace outboard::test

#endif  // OUTBOARD_TESTS_SUPPORT_PROCESS_H_

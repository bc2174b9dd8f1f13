#include "tests/faults/chaos/target.h"

#include <sys/syscall.h>
#include <unistd.h>

#include <csignal>
#include <iterator>
#include <sstream>
#include <vector>

#include "tests/support/process.h"
#include "tests/support/status.h"

namespace outboard::test::chaos {
namespace {

// When the process started, or nothing unless it is a child of `parent` that has not ended.
std::string BirthOf(pid_t pid, pid_t parent) {
  // Of the fields after the name, which may hold anything.
  constexpr size_t kState = 0, kParent = 1, kStartTime = 19;
  const std::string stat = ReadFile("/proc/" + std::to_string(pid) + "/stat");
  std::istringstream text(stat.substr(stat.rfind(')') + 1));
  const std::vector<std::string> fields(std::istream_iterator<std::string>(text), {});
  const bool fits = fields.size() > kStartTime && fields[kState] != "Z" &&
                    fields[kParent] == std::to_string(parent);
  return fits ? fields[kStartTime] : "";
}

}  // namespace

Target::Target(pid_t server, pid_t pid)
    : server_(server),
      pid_(pid),
      pidfd_(static_cast<int>(syscall(SYS_pidfd_open, pid, 0))),
      birth_(BirthOf(pid, server)) {}

bool Target::Signal(int signal) const {
  if (birth_.empty() || BirthOf(pid_, server_) != birth_) return false;
  return (pidfd_ ? syscall(SYS_pidfd_send_signal, pidfd_.get(), signal, nullptr, 0)
                 : kill(pid_, signal)) == 0;
}

bool Target::Stop() const {
  bool there = true;
  // The signal is repeated, as another process of the test may continue it meanwhile.
  const bool settled = Eventually([&] {
    there = Signal(SIGSTOP);
    try {
      return !there || IsStopped(pid_);
    } catch (const std::system_error&) {
      return false;  // It has just gone.
    }
  });
  if (!settled) Abandon("worker " + std::to_string(pid_) + " does not stop");
  return there;
}

}  // namespace outboard::test::chaos

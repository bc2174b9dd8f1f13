// What it costs to have a device open and do nothing with it.

#include <unistd.h>

#include <cstdlib>
#include <ctime>
#include <fstream>
#include <optional>
#include <string>
#include <string_view>
#include <thread>

#include "absl/strings/str_cat.h"
#include "tests/bench/counter.h"
#include "tests/bench/workloads.h"

namespace outboard::bench {
namespace {

// The rest of the line of /proc/PID/status that starts with `field`, or nothing.
std::optional<std::string> StatusField(pid_t pid, std::string_view field) {
  std::ifstream status(absl::StrCat("/proc/", pid, "/status"));
  for (std::string line; std::getline(status, line);) {
    if (line.starts_with(field)) return line.substr(field.size());
  }
  return std::nullopt;
}

Samples OwnAmount(std::string_view field, double divisor) {
  const std::optional<std::string> text = StatusField(getpid(), field);
  return text ? Samples{std::strtod(text->c_str(), nullptr) / divisor} : Samples{};
}

// The CPU time that all threads of a process use from now on.
class CpuMeter {
 public:
  // This process.
  CpuMeter() : clock_(CLOCK_PROCESS_CPUTIME_ID), start_(Read()) {}

  // In another PID namespace than the server's, `pid` is some other process or none. So it counts
  // only if it has this name.
  CpuMeter(pid_t pid, std::string_view name) {
    clockid_t clock = 0;
    if (StatusField(pid, "Name:\t") != name || clock_getcpuclockid(pid, &clock) != 0) return;
    clock_ = clock;
    start_ = Read();
  }

  Samples MillisecondsPerSecond(Seconds period) const {
    const std::optional<Seconds> end = Read();
    return start_ && end ? Samples{(*end - *start_) / period * 1e3} : Samples{};
  }

 private:
  std::optional<Seconds> Read() const {
    timespec time{};
    if (!clock_ || clock_gettime(*clock_, &time) != 0) return std::nullopt;
    return std::chrono::seconds(time.tv_sec) + std::chrono::nanoseconds(time.tv_nsec);
  }

  std::optional<clockid_t> clock_;
  std::optional<Seconds> start_;
};

}  // namespace

Figures Idle(const Side& side) {
  Backend& backend = side.backend;
  const Scale& scale = side.scale;
  ASSIGN_OR_RETURN(const Peers peers, backend.FindPeers());
  ASSIGN_OR_RETURN(Counter counter, Counter::Create(backend, "launches"));
  RETURN_IF_ERROR(counter.Increment());
  RETURN_IF_ERROR(counter.Check());
  std::this_thread::sleep_for(scale.idle / 5);  // Spinning just after work is not idling.

  const CpuMeter worker(peers.worker, "outboard-worker");
  const CpuMeter server(peers.server, "outboard-server");
  const CpuMeter own;
  std::this_thread::sleep_for(scale.idle);
  std::vector<Samples> figures = {
      own.MillisecondsPerSecond(scale.idle), OwnAmount("VmRSS:", 1024), OwnAmount("Threads:", 1),
      worker.MillisecondsPerSecond(scale.idle), server.MillisecondsPerSecond(scale.idle)};

  // The device was still there to be used.
  RETURN_IF_ERROR(counter.Increment());
  RETURN_IF_ERROR(counter.Check());
  return figures;
}

}  // namespace outboard::bench

// What processes use of the machine.

#ifndef OUTBOARD_TESTS_BENCH_CPU_METER_H_
#define OUTBOARD_TESTS_BENCH_CPU_METER_H_

#include <sys/types.h>

#include <ctime>
#include <fstream>
#include <optional>
#include <string>
#include <string_view>

#include "absl/strings/str_cat.h"
#include "tests/bench/plan.h"

namespace outboard::bench {

// The rest of the line of /proc/PID/status that starts with `field`, or nothing.
inline std::optional<std::string> StatusField(pid_t pid, std::string_view field) {
  std::ifstream status(absl::StrCat("/proc/", pid, "/status"));
  for (std::string line; std::getline(status, line);) {
    if (line.starts_with(field)) return line.substr(field.size());
  }
  return std::nullopt;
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

  std::optional<Seconds> used() const {
    const std::optional<Seconds> end = Read();
    return start_ && end ? std::optional(*end - *start_) : std::nullopt;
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

}  // namespace outboard::bench

#endif  // OUTBOARD_TESTS_BENCH_CPU_METER_H_

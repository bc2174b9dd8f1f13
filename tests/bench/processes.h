// What is timed across the start of a process. Each has a part that a side runs in the new one.

#ifndef OUTBOARD_TESTS_BENCH_PROCESSES_H_
#define OUTBOARD_TESTS_BENCH_PROCESSES_H_

#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "tests/bench/side.h"

namespace outboard::bench {

// The milliseconds from starting a process to its first result.
absl::StatusOr<double> TimeStart(const std::vector<std::string>& command, const Plan& plan);

// From the launch of a faulty kernel to the next right result, in milliseconds.
struct Outages {
  Samples total;
  // The three parts of that.
  Samples noticing;
  Samples restoring;
  Samples first_result;

  Samples uploading;  // A part of `restoring`, for a process that restarts.

  // Takes the moments at which the parts begin and end.
  void Add(double launched, double noticed, double restored, double answered);
};

// The native way back from a fault, `count` times in a row: the process exits, and another starts,
// loads the modules and uploads the buffers. The data comes from a mapped file that is all in
// memory, which is the best that can outlive a process without being pinned anew.
absl::StatusOr<Outages> TimeRestarts(const Side& side, const Holding& holding, size_t count);

// The new process's part of these or of crowd.h, or nothing if `task` is none of them.
std::optional<absl::StatusOr<Results>> RunChildTask(const Side& side, const std::string& task);

}  // namespace outboard::bench

#endif  // OUTBOARD_TESTS_BENCH_PROCESSES_H_

// The work that every side runs. To add a workload, write its function and list it in workloads.cc.

#ifndef OUTBOARD_TESTS_BENCH_WORKLOADS_H_
#define OUTBOARD_TESTS_BENCH_WORKLOADS_H_

#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "tests/bench/backend.h"
#include "tests/bench/sampling.h"

namespace outboard::bench {

enum class Kind {
  kTime,        // Compared with native; the target is the highest ratio allowed.
  kThroughput,  // Compared with native; the target is the lowest ratio allowed.
  kAmount,      // Stands alone; the target is a value to stay under.
};

// One row of the report.
struct Metric {
  std::string id;
  std::string title;
  std::string unit;
  Kind kind;
  std::optional<double> target;  // For the ring, on a GPU.
};

// One entry for each of a workload's metrics: empty if this side has no such figure.
using Figures = absl::StatusOr<std::vector<Samples>>;

// A workload checks its results, and fails if they are wrong. It leaves no work or memory behind.
struct Workload {
  Figures (*run)(Backend&, const Scale&);
  std::vector<Metric> metrics;
};

// In the order in which they run.
std::vector<Workload> Workloads(const Scale& scale);

// idle.cc
Figures Idle(Backend& backend, const Scale& scale);

// launches.cc
Figures LaunchAndWait(Backend& backend, const Scale& scale);
Figures LaunchWaitAndRead(Backend& backend, const Scale& scale);
Figures SustainedLaunches(Backend& backend, const Scale& scale);
Figures LaunchCall(Backend& backend, const Scale& scale);

// memory.cc
Figures PinnedCopies(Backend& backend, const Scale& scale);
Figures OrdinaryCopies(Backend& backend, const Scale& scale);
Figures AllocateAndFree(Backend& backend, const Scale& scale);

}  // namespace outboard::bench

#endif  // OUTBOARD_TESTS_BENCH_WORKLOADS_H_

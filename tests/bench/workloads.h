// The work that the sides run. To add a workload, write its function and list it in workloads.cc.

#ifndef OUTBOARD_TESTS_BENCH_WORKLOADS_H_
#define OUTBOARD_TESTS_BENCH_WORKLOADS_H_

#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "tests/bench/side.h"

namespace outboard::bench {

enum class Kind {
  kTime,        // Compared with native; lower is better.
  kThroughput,  // Compared with native; higher is better.
  kAmount,      // Stands alone; lower is better.
  kWorst,       // An amount of which the largest in any run counts.
  kResult,      // All sides must have the same.
};

// A bound for the ring on a GPU. One on a ratio or over a baseline is for the drop-in too.
struct Target {
  enum class Of { kRatio, kValue, kBaseline };
  Of of;
  double limit;
  std::string baseline;  // For kBaseline: the metric by whose figure each side's own is divided.
};

// One row of the report.
struct Metric {
  std::string id;
  std::string title;
  std::string unit;
  Kind kind;
  std::optional<Target> target;
};

// One entry for each of a workload's metrics: empty if this side has no such figure.
using Figures = absl::StatusOr<std::vector<Samples>>;

// A workload checks its results, and fails if they are wrong. It leaves no work or memory behind.
struct Workload {
  std::string name;             // What --only takes.
  Figures (*run)(const Side&);  // Null for kStart, kSharing, nvcc programs and PyTorch's.
  std::vector<Metric> metrics;
  bool native = true;  // The ring runs them all.
  bool grpc = true;
  bool drop_in = true;
  bool disturbs = false;  // It faults or fills the device, which its other users would feel.
  std::string note;       // What a reader of its rows must know.
  // For an nvcc program, which runs with NVIDIA's libraries and with ours: its name in bin/, and
  // its first arguments.
  std::vector<std::string> nvcc_program;
};

inline constexpr char kStart[] = "start";      // See processes.h.
inline constexpr char kNvcc[] = "nvcc";        // See nvcc_side.cu.
inline constexpr char kSharing[] = "sharing";  // See sharing.h.

// The names of the PyTorch workloads start with this word, and --only takes it for all of them.
inline constexpr char kTorch[] = "torch";  // See pytorch.h.
inline bool IsPyTorch(const Workload& workload) { return workload.name.starts_with(kTorch); }

// The same holds for this word and the workloads of services.h.
inline constexpr char kServices[] = "services";

// In the order in which they run.
std::vector<Workload> Workloads(const Plan& plan);

// idle.cc
Figures Idle(const Side& side);

// launches.cc
Figures LaunchAndWait(const Side& side);
Figures LaunchAndWaitWithGlobal(const Side& side);
// That workload runs this task in a new process, because a backend cannot unload a module.
inline constexpr char kGlobalTask[] = "around_global";
absl::StatusOr<Results> TimeLaunchesAroundGlobal(const Side& side);
Figures LaunchWaitAndRead(const Side& side);
Figures SustainedLaunches(const Side& side);
Figures LaunchCall(const Side& side);
Figures LargeKernels(const Side& side);
Figures LaunchesWithTimeLimit(const Side& side);

// memory.cc
Figures PinnedCopies(const Side& side);
Figures OrdinaryCopies(const Side& side);
std::vector<size_t> CopySizes(const Scale& scale);
Figures CopiesOfEachSize(const Side& side);  // Pinned and then ordinary; each size both ways.
Figures AllocateAndFree(const Side& side);

// steps.cc
Figures MixedLaunches(const Side& side);
Figures CpuTime(const Side& side);
absl::StatusOr<Samples> TimeRecordedSteps(const Side& side);

// solver.cc
Figures Solve(const Side& side);
absl::StatusOr<Samples> TimeRecordedSolver(const Side& side);

// recovery.cc
Figures RecoverMuch(const Side& side);
Figures RecoverPooled(const Side& side);
Figures RecoverSeparate(const Side& side);
Figures FaultsInARow(const Side& side);

// full_card.cc
Figures FullCard(const Side& side);

}  // namespace outboard::bench

#endif  // OUTBOARD_TESTS_BENCH_WORKLOADS_H_

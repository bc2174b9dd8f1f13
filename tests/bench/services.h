// Work as services do it: with pauses, threads, priorities, and more than launches in a stream.
// The backends and the nvcc program of runtime_side.cc all run this same code.

#ifndef OUTBOARD_TESTS_BENCH_SERVICES_H_
#define OUTBOARD_TESTS_BENCH_SERVICES_H_

#include <functional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "tests/bench/backend.h"
#include "tests/bench/plan.h"
#include "tests/bench/sampling.h"

namespace outboard::bench {

// The kernels of kernels/bench_services.cu, in the order of their ids.
inline std::vector<std::string> ServiceKernelNames() {
  return {"add_number", "add_word", "occupy"};
}

// What a row has to work with.
struct Service {
  KernelId add_number() const { return first_kernel; }
  KernelId add_word() const { return first_kernel + 1; }
  KernelId occupy() const { return first_kernel + 2; }

  Device& device;
  KernelId first_kernel;
  Scale scale;
  // Makes a graph with a branch for each call, to be replayed in the queue. Only the rows with
  // `needs_branches` use it.
  std::function<absl::StatusOr<Replay>(Queue&, const std::vector<Call>&)> record_branches;
};

struct ServiceRow {
  std::string id;
  std::string title;
  double limit;  // Of its time over native's.
  // Gives microseconds, or no samples if this side has no such figure. It fails on a wrong result.
  absl::StatusOr<Samples> (*measure)(const Service&);
  bool needs_branches = false;
};

// In the order in which they run.
std::vector<ServiceRow> ServiceRows(const Scale& scale);

}  // namespace outboard::bench

#endif  // OUTBOARD_TESTS_BENCH_SERVICES_H_

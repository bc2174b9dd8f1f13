// How much work a run does. outboard-bench decides that once, and tells every process of the run.

#ifndef OUTBOARD_TESTS_BENCH_PLAN_H_
#define OUTBOARD_TESTS_BENCH_PLAN_H_

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>

namespace outboard::bench {

using Seconds = std::chrono::duration<double>;

struct Plan {
  bool quick = false;  // Just enough to see that everything works.
  bool gpu = false;
  size_t device_bytes = 0;
  size_t spares = 0;  // How many workers wait for a session while the server is at rest.

  // As one word of a command line.
  std::string ToWord() const;
  static std::optional<Plan> FromWord(const std::string& word);
};

// What a program has on the device when it faults.
struct Holding {
  size_t buffers = 1;
  size_t buffer_bytes = 0;
  size_t modules = 0;
};

struct Scale {
  Seconds warm_up;     // At least one sample is thrown away, however long it takes.
  Seconds sampling;    // Checks count towards this.
  size_t min_samples;  // Taken even after that time, unless they are very slow.
  int batch;           // Calls in one sample. Far fewer than a stream queues (about 1,000).
  int sustained;       // Launches in one sample. Several times what a stream queues.
  size_t copy_bytes;
  size_t largest_copy;  // Of those from 4 KiB up.
  size_t solver_width;  // Of its grid.
  size_t sorted_keys;
  Seconds idle;

  size_t smallest_new_size;  // Of the large allocations.
  size_t new_sizes;          // How many there are, 2 MiB apart.
  uint32_t filling_blocks;   // Of the kernel that fills the device.
  uint32_t filling_threads;

  // Each of these samples starts a context, so they are few.
  size_t starts;
  size_t trials;       // Of a recovery.
  size_t slow_trials;  // Of those that take seconds.
  size_t faults;       // In a row. A native process has only `trials`.
  Seconds settle;      // The rest before a sample that wants a quiet machine.

  Seconds round;        // How long clients that share the device work together, after the warm-up.
  size_t close_rounds;  // For each of two ways of sharing that take turns. Others have `trials`.

  Holding much;       // One large buffer.
  Holding pooled;     // Many buffers that share slabs.
  Holding separate;   // Many that are each an allocation of their own.
  size_t fill_bytes;  // Filling the card stops here, if it is not full before.
};

Scale ScaleOf(const Plan& plan);

}  // namespace outboard::bench

#endif  // OUTBOARD_TESTS_BENCH_PLAN_H_

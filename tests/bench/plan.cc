#include "tests/bench/plan.h"

#include <unistd.h>

#include <algorithm>
#include <bit>
#include <cstdint>
#include <fstream>
#include <sstream>

#include "absl/strings/str_cat.h"
#include "proto/base/host.h"

namespace outboard::bench {
namespace {

constexpr size_t kPooledBytes = 16 * kKiB;
constexpr size_t kSeparateBytes = 4 * kMiB + 4 * kKiB;  // The pool's largest block has 4 MiB.
constexpr size_t kGrain = 2 * kMiB;                     // Of a device's allocations.

constexpr Scale kFull = {.warm_up = Seconds(0.05),
                         .sampling = Seconds(0.2),
                         .min_samples = 5,
                         .batch = 100,
                         .sustained = 4000,
                         .copy_bytes = 256 * kMiB,
                         .largest_copy = 1 * kGiB,
                         .solver_width = 128,
                         .sorted_keys = 100'000'000,
                         .idle = Seconds(1),
                         .smallest_new_size = 64 * kMiB,
                         .new_sizes = 119,
                         .filling_blocks = 25'000,
                         .filling_threads = 1024,
                         .starts = 15,
                         .trials = 5,
                         .slow_trials = 3,
                         .faults = 100,
                         .settle = Seconds(0.1),
                         .round = Seconds(0.15),
                         .close_rounds = 10,
                         .much = {1, 8 * kGiB, 0},
                         .pooled = {5000, kPooledBytes, 200},
                         .separate = {5000, kSeparateBytes, 200},
                         .fill_bytes = SIZE_MAX};

constexpr Scale kQuick = {.warm_up = Seconds(0),
                          .sampling = Seconds(0),
                          .min_samples = 3,
                          .batch = 10,
                          .sustained = 200,
                          .copy_bytes = 4 * kMiB,
                          .largest_copy = 32 * kKiB,
                          .solver_width = 16,
                          .sorted_keys = 10'000,
                          .idle = Seconds(0.1),
                          .smallest_new_size = 6 * kMiB,
                          .new_sizes = 14,
                          .filling_blocks = 16,
                          .filling_threads = 4,
                          .starts = 2,
                          .trials = 2,
                          .slow_trials = 1,
                          .faults = 3,
                          .settle = Seconds(0),
                          .round = Seconds(0.02),
                          .close_rounds = 2,
                          .much = {1, 8 * kMiB, 0},
                          .pooled = {20, kPooledBytes, 3},
                          .separate = {3, kSeparateBytes, 3},
                          .fill_bytes = 16 * kMiB};

// The machine's memory, or the container's if that is less.
size_t HostBytes() {
  const size_t machine = static_cast<size_t>(sysconf(_SC_PHYS_PAGES)) * PageSize();
  size_t container = 0;
  std::ifstream("/sys/fs/cgroup/memory.max") >> container;
  return container == 0 ? machine : std::min(machine, container);
}

}  // namespace

std::string Plan::ToWord() const {
  return absl::StrCat(int{quick}, " ", int{gpu}, " ", device_bytes, " ", spares);
}

std::optional<Plan> Plan::FromWord(const std::string& word) {
  Plan plan;
  std::istringstream fields(word);
  if (fields >> plan.quick >> plan.gpu >> plan.device_bytes >> plan.spares) return plan;
  return std::nullopt;
}

Scale ScaleOf(const Plan& plan) {
  if (plan.quick) return kQuick;
  // The CPU driver's memory is the host's, and filling that would measure nothing.
  const size_t room = plan.gpu ? plan.device_bytes / 2 : 256 * kMiB;
  Scale scale = kFull;
  // A native process that restarts needs a copy on the host.
  scale.much.buffer_bytes =
      std::bit_floor(std::min({scale.much.buffer_bytes, room, HostBytes() / 3}));
  scale.separate.buffers = std::min(scale.separate.buffers, room / RoundUp(kSeparateBytes, kGrain));
  scale.largest_copy = std::min({scale.largest_copy, room, HostBytes() / 8});
  if (plan.gpu) return scale;
  scale.fill_bytes = room;
  scale.solver_width = 32;
  scale.new_sizes = kQuick.new_sizes;
  scale.filling_blocks = kQuick.filling_blocks;
  scale.filling_threads = kQuick.filling_threads;
  return scale;
}

}  // namespace outboard::bench

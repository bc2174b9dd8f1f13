// The `sharing` workload: several client processes on one device, in each way of sharing it. No
// side can run this alone, so outboard-bench does.

#ifndef OUTBOARD_TESTS_BENCH_SHARING_H_
#define OUTBOARD_TESTS_BENCH_SHARING_H_

#include <cstddef>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "outboard/server.h"
#include "tests/bench/plan.h"
#include "tests/bench/sampling.h"

namespace outboard::bench {

inline constexpr size_t kSharingClients = 8;

// What came of one way. The samples have an entry for each round.
struct Way {
  Samples launches_per_second;  // Of all clients together.
  Samples slowest_share;        // The slowest client's launches, over the mean.
  // What the device had less, over the number of clients. The CPU driver cannot tell.
  std::optional<double> device_mib_each;
  size_t workers = 0;
};

struct Sharing {
  Samples alone;  // The launches per second of one native client.
  // How much longer that client waits for the kernel than for one that ends at once.
  double kernel_microseconds = 0;

  Way native;
  absl::StatusOr<Way> mps;  // Or why there is none.
  Way sessions;
  Way group;
};

struct SharingSetup {
  const Server& server;
  DeviceInfo device;
  Plan plan;
  std::vector<std::string> native_command;
  std::vector<std::string> client_command;
};

absl::StatusOr<Sharing> MeasureSharing(const SharingSetup& setup);

}  // namespace outboard::bench

#endif  // OUTBOARD_TESTS_BENCH_SHARING_H_

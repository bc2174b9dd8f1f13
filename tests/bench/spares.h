// How many spare workers a device has ready.

#ifndef OUTBOARD_TESTS_BENCH_SPARES_H_
#define OUTBOARD_TESTS_BENCH_SPARES_H_

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <vector>

#include "outboard/server.h"
#include "proto/base/status.h"

namespace outboard::bench {

inline absl::StatusOr<size_t> CountSpares(const Server& server, uint32_t device) {
  ASSIGN_OR_RETURN(const std::vector<DeviceInfo> devices, server.ListDevices());
  const auto found = std::ranges::find(devices, device, &DeviceInfo::index);
  return found == devices.end() ? 0 : found->spare_workers.size();
}

}  // namespace outboard::bench

#endif  // OUTBOARD_TESTS_BENCH_SPARES_H_

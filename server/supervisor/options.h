// What an operator can set.

#ifndef OUTBOARD_SERVER_SUPERVISOR_OPTIONS_H_
#define OUTBOARD_SERVER_SUPERVISOR_OPTIONS_H_

#include <cstdint>
#include <string>
#include <vector>

#include "proto/base/host.h"
#include "proto/base/time.h"

namespace outboard::supervisor {

// Every worker reserves both windows whole. That costs address space alone.
inline constexpr uint64_t kWindowSize = 4096 * kGiB;

struct Options {
  std::string socket;
  std::string socket_group;
  std::string driver = "auto";
  std::vector<std::string> driver_search;
  Duration driver_timeout = std::chrono::seconds(30);
  uint32_t spare_workers = 1;       // For each device.
  uint32_t max_kernel_time_ms = 0;  // 0 for no limit.
  // Linux puts nothing here by itself, and AddressSanitizer leaves it to the program.
  uint64_t device_window_base = 0x2000'0000'0000;
  uint64_t host_window_base = 0x2800'0000'0000;
  // The server is one client's child: see wire::PrivateServerStarted.
  bool is_private = false;
};

}  // namespace outboard::supervisor

#endif  // OUTBOARD_SERVER_SUPERVISOR_OPTIONS_H_

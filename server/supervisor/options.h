// What an operator can set.

#ifndef OUTBOARD_SERVER_SUPERVISOR_OPTIONS_H_
#define OUTBOARD_SERVER_SUPERVISOR_OPTIONS_H_

#include <sys/types.h>
#include <cstdint>

#include <algorithm>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "proto/base/host.h"
#include "proto/base/time.h"

namespace outboard::supervisor {

// Every worker reserves both windows whole. That costs address space alone.
inline constexpr uint64_t kWindowSize = 4096 * kGiB;

// A number of bytes, or a share of what there is.
struct Size {
  double share = 0;
  uint64_t at_least = 0;

  uint64_t Of(uint64_t whole) const {
    return std::max(at_least, static_cast<uint64_t>(share * static_cast<double>(whole)));
  }
};

struct Limits {
  bool has_device_limit() const { return device_memory.at_least != UINT64_MAX; }

  Size device_memory = {.at_least = UINT64_MAX};
  // Pinning more than there is does not fail; it calls the out-of-memory killer.
  Size host_memory = {.share = 0.5};
  Size module_memory = {.share = 0.1, .at_least = 1 * kGiB};
};

// When a worker counts as hung.
struct Timeouts {
  Duration call = std::chrono::seconds(30);  // For an answer, and for an ordinary step.
  Duration load = 20 * call;                 // Compiling a large library's PTX takes minutes.
};

struct Options {
  std::string socket;
  std::string socket_group;
  std::string driver = "auto";
  std::vector<std::string> driver_search;
  Timeouts timeouts;
  uint32_t spare_workers = 1;       // For each device.
  uint32_t max_kernel_time_ms = 0;  // 0 for no limit.
  Limits user;                      // Device memory is for each device.
  Limits session;
  uint32_t user_sessions = 256;
  bool allow_export = false;  // Although users have a limit on device memory.
  // By user, or for all who are not named. With no entry, all devices.
  std::map<std::optional<uid_t>, std::set<uint32_t>> allowed_devices;
  Duration group_linger = std::chrono::seconds(60);
  Duration group_loss_window = std::chrono::minutes(5);
  uint32_t group_queues = 16;
  // Linux puts nothing here by itself, and AddressSanitizer leaves it to the program.
  uint64_t device_window_base = 0x2000'0000'0000;
  uint64_t host_window_base = 0x2800'0000'0000;
  // The server is one client's child: see wire::PrivateServerStarted.
  bool is_private = false;

  bool Allows(uid_t who, uint32_t device) const {
    const auto rule =
        allowed_devices.find(allowed_devices.contains(who) ? std::optional(who) : std::nullopt);
    return rule == allowed_devices.end() || rule->second.contains(device);
  }
};

}  // namespace outboard::supervisor

#endif  // OUTBOARD_SERVER_SUPERVISOR_OPTIONS_H_

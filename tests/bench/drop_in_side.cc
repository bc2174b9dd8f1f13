// outboard-bench-drop-in: the native side's calls, on Outboard's libcuda.so.1.

#include <unistd.h>

#include <cstdlib>

#include "absl/strings/numbers.h"
#include "proto/base/status.h"
#include "tests/bench/driver_backend.h"
#include "tests/bench/side.h"
#include "tests/bench/spares.h"

namespace outboard::bench {
namespace {

absl::StatusOr<std::unique_ptr<Backend>> OpenDropIn(std::span<char*> arguments,
                                                    const std::string& image) {
  uint32_t device = 0;
  if (!absl::SimpleAtoi(arguments[1], &device))
    return absl::InvalidArgumentError("the device is a number");
  setenv("OUTBOARD_SERVER", arguments[0], /*replace=*/1);
  setenv("OUTBOARD_TRANSPORT", "ring", /*replace=*/1);
  unsetenv("CUDA_VISIBLE_DEVICES");
  // It connects only when asked, so that a start does not pay for that.
  const auto count_spares = [device]() -> absl::StatusOr<size_t> {
    ASSIGN_OR_RETURN(const Server server, Server::Connect());
    return CountSpares(server, device);
  };
  const auto find_peers = []() -> absl::StatusOr<Peers> {
    ASSIGN_OR_RETURN(const Server server, Server::Connect());
    ASSIGN_OR_RETURN(const ServerInfo info, server.Describe());
    ASSIGN_OR_RETURN(const std::vector<SessionInfo> sessions, server.ListSessions());
    const auto own = std::ranges::find(sessions, getpid(), &SessionInfo::pid);
    return Peers{own != sessions.end() ? own->worker_pid : 0, info.pid};
  };
  return OpenDriverBackend(arguments[2], arguments[3], image, {count_spares, find_peers});
}

}  // namespace
}  // namespace outboard::bench

int main(int argc, char** argv) {
  return outboard::bench::SideMain(argc, argv, {"SERVER", "DEVICE", "DRIVER", "DEVICE_UUID"},
                                   outboard::bench::OpenDropIn);
}

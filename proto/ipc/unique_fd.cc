#include "proto/ipc/unique_fd.h"

#include <sys/socket.h>

#include <algorithm>
#include <cerrno>
#include <thread>

namespace outboard::ipc {

absl::StatusOr<UniqueFd> Own(int result, std::string_view what) {
  if (result < 0) return SystemError(errno, what);
  return UniqueFd(result);
}

absl::StatusOr<std::pair<UniqueFd, UniqueFd>> SocketPair() {
  int ends[2];
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) != 0) {
    return SystemError(errno, "cannot make a socket pair");
  }
  return std::pair(UniqueFd(ends[0]), UniqueFd(ends[1]));
}

bool Poll(std::span<pollfd> entries, Time deadline) {
  for (;;) {
    const int64_t left =
        std::chrono::nanoseconds(deadline - std::min(deadline, Clock::now())).count();
    const timespec timeout{left / 1'000'000'000, left % 1'000'000'000};
    const int ready =
        ppoll(entries.data(), entries.size(), deadline == kNever ? nullptr : &timeout, nullptr);
    if (ready >= 0) return ready > 0;
    if (HasPassed(deadline)) return false;
    // Anything but a signal is a shortage in the kernel, which may pass.
    if (errno != EINTR) std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
}

bool Poll(int fd, short events, Time deadline) {
  pollfd entry{fd, events, 0};
  return Poll({&entry, 1}, deadline);
}

}  // namespace outboard::ipc

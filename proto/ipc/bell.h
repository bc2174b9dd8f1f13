// Waking a peer, and waiting a little before asking to be woken.

#ifndef OUTBOARD_PROTO_IPC_BELL_H_
#define OUTBOARD_PROTO_IPC_BELL_H_

#include <sched.h>
#include <sys/socket.h>

#include <algorithm>

#include "proto/base/host.h"
#include "proto/base/time.h"

namespace outboard::ipc {

// If this fails, the peer has a ring waiting already, or is gone.
inline void RingBell(int bell) { send(bell, "", 1, MSG_DONTWAIT | MSG_NOSIGNAL); }

// Takes the rings that have come. Returns false if the bell has hung up.
inline bool SilenceBell(int bell) {
  char rings[256];
  return recv(bell, rings, sizeof rings, MSG_DONTWAIT) != 0;
}

// A sleep and its wake-up cost tens of microseconds, several times a small kernel's round trip.
// Spinning for this long keeps them out of loops of small kernels, and is little beside longer
// ones.
inline constexpr Duration kSpinTime = std::chrono::microseconds(200);

// for (Spinner spinner; spinner.Pause();) if (Done()) return;
class Spinner {
 public:
  explicit Spinner(Time deadline = kNever)
      : start_(Clock::now()), end_(std::min(deadline, start_ + kSpinTime)) {}

  // Pauses for a moment, or returns false if it is time to sleep instead.
  bool Pause() const {
    // With few cores, what we wait for may well be waiting for ours.
    static const Duration kSelfishTime = std::chrono::microseconds(CoreCount() > 3 ? 20 : 0);
    const Time now = Clock::now();
    if (now >= end_) return false;
    if (now - start_ >= kSelfishTime) {
      sched_yield();
    } else {
#if defined(__x86_64__)
      __builtin_ia32_pause();
#endif
    }
    return true;
  }

 private:
  Time start_;
  Time end_;
};

}  // namespace outboard::ipc

#endif  // OUTBOARD_PROTO_IPC_BELL_H_

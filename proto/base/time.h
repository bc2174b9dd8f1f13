// Deadlines are points on the monotonic clock.

#ifndef OUTBOARD_PROTO_BASE_TIME_H_
#define OUTBOARD_PROTO_BASE_TIME_H_

#include <chrono>

namespace outboard {

using Clock = std::chrono::steady_clock;
using Time = Clock::time_point;
using Duration = Clock::duration;

inline constexpr Time kAtOnce{};
// Not Time::max(). In a build for a glibc before 2.30, such as conda-forge's, a wait converts its
// deadline to the wall clock's, and that would overflow.
inline constexpr Time kNever{std::chrono::years(100)};

// `duration` from now, without overflow.
inline Time In(Duration duration) {
  if (duration == Duration::max()) return kNever;
  const Time now = Clock::now();
  if (duration <= Duration::zero()) return now;
  return duration < kNever - now ? now + duration : kNever;
}

inline bool HasPassed(Time deadline) { return deadline != kNever && Clock::now() >= deadline; }

inline double Seconds(Duration duration) { return std::chrono::duration<double>(duration).count(); }

}  // namespace outboard

#endif  // OUTBOARD_PROTO_BASE_TIME_H_

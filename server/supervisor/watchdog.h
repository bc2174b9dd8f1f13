// Tells a worker that hangs from one that is rightly slow.

#ifndef OUTBOARD_SERVER_SUPERVISOR_WATCHDOG_H_
#define OUTBOARD_SERVER_SUPERVISOR_WATCHDOG_H_

#include <optional>
#include <string>

#include "outboard/wire/worker.pb.h"
#include "proto/base/time.h"

namespace outboard::supervisor {

// The verdicts are the reason for a loss, or nothing. For one thread.
class Watchdog {
 public:
  // `timeout` bounds an answer, and an ordinary step.
  explicit Watchdog(Duration timeout) : timeout_(timeout) {}

  Duration interval() const { return std::min<Duration>(timeout_ / 4, std::chrono::seconds(1)); }

  // Call it once in each interval, and take the worker's pulse.
  std::optional<std::string> Tick();

  std::optional<std::string> Judge(const wire::Pulse& pulse, Time now);

 private:
  const Duration timeout_;
  // Ticks, not time, so that a supervisor that was itself stopped blames nobody.
  int silent_ticks_ = 0;
  // When we last saw a reason for any step to wait, and a reason for ordinary ones.
  Time device_was_busy_;
  Time slow_step_ran_;
};

}  // namespace outboard::supervisor

#endif  // OUTBOARD_SERVER_SUPERVISOR_WATCHDOG_H_

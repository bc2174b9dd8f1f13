// Tells a worker that hangs from one that is rightly slow.

#ifndef OUTBOARD_SERVER_SUPERVISOR_WATCHDOG_H_
#define OUTBOARD_SERVER_SUPERVISOR_WATCHDOG_H_

#include <optional>
#include <string>

#include "outboard/wire/worker.pb.h"
#include "proto/base/time.h"

namespace outboard::supervisor {

// The verdicts are a loss, or nothing. For one thread.
class Watchdog {
 public:
  // `timeout` bounds an answer, and an ordinary step.
  explicit Watchdog(Duration timeout) : timeout_(timeout) {}

  // Bounds each kernel; zero for no limit.
  void set_kernel_limit(Duration limit) { kernel_limit_ = limit; }

  Duration interval() const;

  // Call it once in each interval, and take the worker's pulse.
  std::optional<v1::Loss> Tick();

  std::optional<v1::Loss> Judge(const wire::Pulse& pulse, Time now);

 private:
  const Duration timeout_;
  Duration kernel_limit_{};
  // Counted in ticks, so that a supervisor that was itself stopped blames nobody.
  Duration silence_{};
  // When we last saw a reason for any step to wait, and a reason for ordinary ones.
  Time device_was_busy_;
  Time slow_step_ran_;
};

}  // namespace outboard::supervisor

#endif  // OUTBOARD_SERVER_SUPERVISOR_WATCHDOG_H_

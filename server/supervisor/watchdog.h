// Tells a worker that hangs from one that is rightly slow.

#ifndef OUTBOARD_SERVER_SUPERVISOR_WATCHDOG_H_
#define OUTBOARD_SERVER_SUPERVISOR_WATCHDOG_H_

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "outboard/wire/worker.pb.h"
#include "proto/base/time.h"
#include "server/supervisor/options.h"

namespace outboard::supervisor {

// The verdicts are a loss, or nothing. For one thread.
class Watchdog {
 public:
  explicit Watchdog(Timeouts timeouts) : timeouts_(timeouts) {}

  // Of those that the worker's sessions have; zero for none.
  void set_shortest_kernel_limit(Duration limit) { kernel_limit_ = limit; }

  Duration interval() const;

  // Call it once in each interval, and take the worker's pulse.
  std::optional<v1::Loss> Tick();

  std::optional<v1::Loss> Judge(const wire::Pulse& pulse, Time now);

 private:
  struct Running {
    int64_t since_ns;
    std::vector<uint64_t> rivals;  // The launches that ran when it was first seen.
  };

  std::optional<v1::Loss> JudgeKernels(const wire::Pulse& pulse);
  Time ExcusedUntil(const wire::Pulse::Step& step, Time began) const;

  const Timeouts timeouts_;
  Duration kernel_limit_{};
  std::map<uint64_t, Running> running_;  // By launch.
  // Counted in ticks, so that a supervisor that was itself stopped blames nobody.
  Duration silence_{};
  // When we last saw a reason for steps to wait: the end of each spell in which the device was busy
  // with the same work, and a step that holds up others.
  std::vector<Time> spells_;
  bool in_spell_ = false;
  Time held_up_;
};

}  // namespace outboard::supervisor

#endif  // OUTBOARD_SERVER_SUPERVISOR_WATCHDOG_H_

// Decides how long an executor stays awake after its last work.
//
// Waking a worker takes longer than a small request does. So while a session's requests come often,
// the executor spins through the pauses between them. One longer pause ends that, so a session that
// goes idle costs one last spin and then nothing.

#ifndef OUTBOARD_SERVER_WORKER_EXECUTION_SPIN_PLANNER_H_
#define OUTBOARD_SERVER_WORKER_EXECUTION_SPIN_PLANNER_H_

#include <algorithm>

#include "proto/base/time.h"
#include "proto/channel/doorbell.h"

namespace outboard::worker {

class SpinPlanner {
 public:
  // `longest_pause` is the server's --stay-awake.
  explicit SpinPlanner(Duration longest_pause) : longest_pause_(longest_pause) {}

  // Call it whenever something has happened. Returns how long to spin for the next thing.
  Duration AfterWork(Time now, bool is_awaited) {
    const Duration pause = now - last_work_;
    last_work_ = now;
    // A shorter pause lies within a request, and tells nothing of the next one.
    if (pause > ipc::kShortSpin)
      short_pauses_ = pause <= longest_pause_ ? std::min(short_pauses_ + 1, kOften) : 0;
    // A client that waits is likely to send more as soon as it is done.
    const Duration least = is_awaited ? ipc::kLongSpin : ipc::kShortSpin;
    return short_pauses_ == kOften ? std::max(least, longest_pause_) : least;
  }

 private:
  // A request with one long kernel has a pause too. Several in a row show a pattern.
  static constexpr int kOften = 3;

  const Duration longest_pause_;
  Time last_work_;
  int short_pauses_ = 0;
};

}  // namespace outboard::worker

#endif  // OUTBOARD_SERVER_WORKER_EXECUTION_SPIN_PLANNER_H_

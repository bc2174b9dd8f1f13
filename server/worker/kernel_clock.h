// How long one stream's present kernel has been running, for the watchdog to judge.

#ifndef OUTBOARD_SERVER_WORKER_KERNEL_CLOCK_H_
#define OUTBOARD_SERVER_WORKER_KERNEL_CLOCK_H_

#include <atomic>
#include <deque>
#include <mutex>

#include "outboard/wire/worker.pb.h"
#include "proto/base/text.h"
#include "proto/base/time.h"
#include "server/worker/modules.h"

namespace outboard::worker {

// It makes no driver call, so it works while the executor is stuck in one. Safe from many threads.
class KernelClock {
 public:
  // The kernel has its turn while the stream's number in the status page is from `start` up to
  // before `end`.
  void Add(const Kernel& kernel, uint64_t start, uint64_t end) {
    const std::lock_guard lock(mutex_);
    launches_.push_back({&kernel, start, end});
  }

  // Call it before the modules of finished kernels can be unloaded.
  void Forget(uint64_t reached) {
    const std::lock_guard lock(mutex_);
    while (!launches_.empty() && launches_.front().end <= reached) launches_.pop_front();
  }

  // A kernel's time counts from the first report that finds it running. The clock is read after the
  // page that time, and before it later, so a delay of ours never makes a kernel seem older.
  void Report(const std::atomic<uint64_t>& published, wire::Pulse& pulse) {
    const Time now = Clock::now();
    const std::lock_guard lock(mutex_);
    const uint64_t number = published.load();
    for (Launch& launch : launches_) {
      if (number < launch.start) return;
      if (number >= launch.end) continue;
      if (launch.seen == kNever) {
        launch.seen = Clock::now();
        return;
      }
      wire::Pulse::Kernel& report = *pulse.add_kernels();
      report.set_name(Quote(launch.kernel->info.name().name()));
      report.set_nanoseconds(std::chrono::nanoseconds(now - launch.seen).count());
    }
  }

 private:
  struct Launch {
    const Kernel* kernel;
    uint64_t start, end;
    Time seen = kNever;
  };

  std::mutex mutex_;
  std::deque<Launch> launches_;
};

}  // namespace outboard::worker

#endif  // OUTBOARD_SERVER_WORKER_KERNEL_CLOCK_H_

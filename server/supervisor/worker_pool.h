// Starts one device's workers, keeps some ready, and knows when the device cannot be used.

#ifndef OUTBOARD_SERVER_SUPERVISOR_WORKER_POOL_H_
#define OUTBOARD_SERVER_SUPERVISOR_WORKER_POOL_H_

#include <condition_variable>
#include <deque>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <string>

#include "outboard/v1/types.pb.h"
#include "proto/base/status.h"
#include "server/supervisor/caller.h"
#include "server/supervisor/commons.h"
#include "server/supervisor/departures.h"
#include "server/supervisor/worker.h"

namespace outboard::supervisor {

// A worker with a context, and nothing in it.
struct Spare {
  std::shared_ptr<Worker> worker;
  uint64_t device_page_size;
};

// A thread of its own decides when to start workers, and each starts on another, so no caller is
// stuck with a start that it has given up on. Safe from many threads, and never destroyed.
class WorkerPool {
 public:
  struct Hooks {
    // After a back-off: the driver to try next, if there is one that may work.
    std::function<std::optional<std::string>()> find_driver;
    std::function<void(bool available)> on_change;
  };

  // The device counts as available at first.
  WorkerPool(Commons& commons, v1::Device device, std::string driver, Hooks hooks);

  const v1::Device& device() const { return device_; }
  Departures& departures() { return departures_; }

  // With its problem and its spares.
  v1::Device Describe() const;

  // Takes a spare, or waits for a new worker. UNAVAILABLE if the device has a problem, and
  // RESOURCE_EXHAUSTED if it has no room for another context.
  absl::StatusOr<Spare> Take(const Caller& caller);

  // Ends the spares, and starts no more.
  void Shutdown();

 private:
  // A pause that doubles each time.
  class Backoff {
   public:
    Time Next();
    void Reset() { *this = {}; }

   private:
    Duration pause_ = std::chrono::seconds(1);
  };

  struct Waiter {
    Time since;
    std::optional<absl::StatusOr<Spare>> answer;
  };

  [[noreturn]] void Keep();
  void StartOne(bool is_retry);
  absl::StatusOr<Spare> Start(const std::string& driver);

  // Call these with the lock held.
  absl::Status CheckUsable() const;     // By a worker that has started.
  absl::Status CheckAvailable() const;  // By a new one too.
  bool backing_off() const;
  size_t StartsWanted() const;
  Time NextAlarm(Time now) const;
  void Settle(absl::StatusOr<Spare>& result, Time began, bool is_retry);
  void AnswerFirst(absl::StatusOr<Spare> answer);

  Commons& commons_;
  const v1::Device device_;
  const Hooks hooks_;
  Departures departures_;

  // Ending a worker comes back here through `departures_`, so none may be dropped under this lock.
  mutable std::mutex mutex_;
  std::condition_variable changed_;
  std::string driver_;
  size_t size_;  // How many spares to keep.
  std::deque<Spare> spares_;
  std::deque<Waiter*> waiters_;
  size_t starting_ = 0;
  Time next_start_ = kAtOnce;  // Of a spare, or of a retry.
  int failures_ = 0;           // In a row.
  absl::Status last_failure_;
  Backoff backoff_;
  bool shut_down_ = false;
};

}  // namespace outboard::supervisor

#endif  // OUTBOARD_SERVER_SUPERVISOR_WORKER_POOL_H_

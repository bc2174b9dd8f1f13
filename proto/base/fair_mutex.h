// A lock for readers and writers in which neither kind can keep the other out.
//
// glibc's lets a reader in as long as another is there, so readers that overlap starve a writer.
// Here a writer waits at a gate, and those that come later queue behind it.

#ifndef OUTBOARD_PROTO_BASE_FAIR_MUTEX_H_
#define OUTBOARD_PROTO_BASE_FAIR_MUTEX_H_

#include <atomic>
#include <mutex>
#include <shared_mutex>

#include "proto/base/time.h"

namespace outboard {

// For std::unique_lock and std::shared_lock. A thread must not take it twice, even as a reader.
class FairMutex {
 public:
  void lock() { try_lock_until(kNever); }
  bool try_lock_until(Time deadline) {
    ++writers_waiting_;
    const std::unique_lock gate(gate_, deadline);
    const bool has_it = gate && mutex_.try_lock_until(deadline);
    --writers_waiting_;
    return has_it;
  }
  void unlock() { mutex_.unlock(); }

  void lock_shared() { try_lock_shared_until(kNever); }
  bool try_lock_shared_until(Time deadline) {
    if (writers_waiting_ == 0 && mutex_.try_lock_shared()) return true;
    const std::unique_lock gate(gate_, deadline);
    return gate && mutex_.try_lock_shared_until(deadline);
  }
  void unlock_shared() { mutex_.unlock_shared(); }

 private:
  std::atomic<int> writers_waiting_ = 0;
  std::timed_mutex gate_;
  std::shared_timed_mutex mutex_;
};

}  // namespace outboard

#endif  // OUTBOARD_PROTO_BASE_FAIR_MUTEX_H_

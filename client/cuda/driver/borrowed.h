// The memory that host tasks have yet to copy. No session knows of those copies, so whoever frees
// the memory must wait for them here, whichever context they are queued in.

#ifndef OUTBOARD_CLIENT_CUDA_DRIVER_BORROWED_H_
#define OUTBOARD_CLIENT_CUDA_DRIVER_BORROWED_H_

#include <algorithm>
#include <condition_variable>
#include <list>
#include <memory>
#include <mutex>
#include <optional>

#include "client/cuda/driver/address_map.h"
#include "proto/base/threads.h"

namespace outboard::cuda {

// Safe from many threads.
class Borrowed {
 public:
  // For as long as the result lasts. Ordinary memory has no range.
  std::shared_ptr<void> Borrow(const std::optional<Range>& range) {
    if (!range.has_value()) return nullptr;
    std::unique_lock lock(mutex_);
    const auto place = ranges_.insert(ranges_.end(), *range);
    lock.unlock();
    return {nullptr, [this, place](void*) {
              const std::lock_guard lock(mutex_);
              ranges_.erase(place);
              returned_.notify_all();
            }};
  }

  void AwaitReturn(const Range& range) {
    AwaitNone([&](const Range& each) { return each.id == range.id; });
  }
  void AwaitReturn(const Instance& owner) {
    AwaitNone([&](const Range& each) { return each.instance == &owner; });
  }

 private:
  template <typename Predicate>
  void AwaitNone(Predicate chosen) {
    std::unique_lock lock(mutex_);
    while (std::ranges::any_of(ranges_, chosen)) {
      const Uncancellable uncancellable;
      returned_.wait(lock);
    }
  }

  std::mutex mutex_;
  std::condition_variable returned_;
  std::list<Range> ranges_;
};

}  // namespace outboard::cuda

#endif  // OUTBOARD_CLIENT_CUDA_DRIVER_BORROWED_H_

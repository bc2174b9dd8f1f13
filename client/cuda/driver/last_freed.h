// Keeps the small block that a program has freed last, for the loop that allocates it again.

#ifndef OUTBOARD_CLIENT_CUDA_DRIVER_LAST_FREED_H_
#define OUTBOARD_CLIENT_CUDA_DRIVER_LAST_FREED_H_

#include <cstdint>
#include <mutex>
#include <utility>

#include "outboard/buffer.h"

namespace outboard::cuda {

// cuMemFree waits for all work, so unlike Outboard's pool this need not keep track of any. Safe
// from many threads.
class LastFreed {
 public:
  void Keep(Buffer buffer) {
    constexpr uint64_t kLargest = 1 << 20;
    const std::lock_guard lock(mutex_);
    if (buffer.size() <= kLargest) std::swap(buffer, buffer_);
  }

  // Empty unless it has that size. Otherwise the block goes, as its room may be needed.
  Buffer Take(uint64_t size) {
    std::unique_lock lock(mutex_);
    Buffer taken = std::exchange(buffer_, {});
    lock.unlock();
    return taken.size() == size ? std::move(taken) : Buffer();
  }

 private:
  std::mutex mutex_;
  Buffer buffer_;
};

}  // namespace outboard::cuda

#endif  // OUTBOARD_CLIENT_CUDA_DRIVER_LAST_FREED_H_

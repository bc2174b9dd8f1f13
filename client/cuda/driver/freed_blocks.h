// Keeps the blocks that a program has freed last, for the loop that allocates them again, as each
// of Thrust's algorithms does. A large block costs the server milliseconds to make and to clear.

#ifndef OUTBOARD_CLIENT_CUDA_DRIVER_FREED_BLOCKS_H_
#define OUTBOARD_CLIENT_CUDA_DRIVER_FREED_BLOCKS_H_

#include <algorithm>
#include <cstdint>
#include <mutex>
#include <utility>
#include <vector>

#include "outboard/buffer.h"

namespace outboard::cuda {

// cuMemFree waits for all work, so unlike Outboard's pool this need not keep track of any. Safe
// from many threads. Blocks are released outside the lock, as that calls the server.
class FreedBlocks {
 public:
  // What it keeps is lost to the device's other users, so that is a small share.
  explicit FreedBlocks(uint64_t device_bytes)
      : most_bytes_(std::min<uint64_t>(device_bytes / 32, 1 << 30)) {}

  void Keep(Buffer buffer) {
    constexpr size_t kMostBlocks = 8;
    if (buffer.size() > most_bytes_) return;
    std::vector<Buffer> surplus;
    const std::lock_guard lock(mutex_);
    bytes_ += buffer.size();
    blocks_.push_back(std::move(buffer));
    while (bytes_ > most_bytes_ || blocks_.size() > kMostBlocks)
      surplus.push_back(Remove(blocks_.begin()));
  }

  // Empty unless it has that size.
  Buffer Take(uint64_t size) {
    const std::lock_guard lock(mutex_);
    const auto found = std::ranges::find(blocks_, size, &Buffer::size);
    return found != blocks_.end() ? Remove(found) : Buffer();
  }

  // Returns whether there were any.
  bool Release() {
    std::vector<Buffer> all;
    const std::lock_guard lock(mutex_);
    all.swap(blocks_);
    return std::exchange(bytes_, 0) > 0;
  }

 private:
  Buffer Remove(std::vector<Buffer>::iterator place) {
    Buffer buffer = std::move(*place);
    blocks_.erase(place);
    bytes_ -= buffer.size();
    return buffer;
  }

  const uint64_t most_bytes_;
  std::mutex mutex_;
  std::vector<Buffer> blocks_;  // The oldest first.
  uint64_t bytes_ = 0;
};

}  // namespace outboard::cuda

#endif  // OUTBOARD_CLIENT_CUDA_DRIVER_FREED_BLOCKS_H_

// Carves small device buffers out of slabs, since the server's grain is 2 MiB and a call to it
// costs a thousand times more.

#ifndef OUTBOARD_CLIENT_SRC_POOL_H_
#define OUTBOARD_CLIENT_SRC_POOL_H_

#include <cstdint>
#include <deque>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <vector>

#include "client/src/allocation.h"
#include "client/src/ids.h"
#include "client/src/transport.h"
#include "proto/base/free_ranges.h"
#include "proto/base/host.h"

namespace outboard::client {

// Nobody knows which streams use a buffer, as its address may lie in device memory. So a freed
// block waits for all work that was queued when it was freed. Safe from many threads.
class Pool {
 public:
  static constexpr uint64_t kLargestBlock = 4 * kMiB;

  Pool(Remote& remote, Transport& transport, const StreamIds& streams)
      : remote_(remote), transport_(transport), streams_(streams) {}

  // With `stream`, the block is first used there, so it need not wait for that stream's work.
  absl::StatusOr<uint64_t> Allocate(uint64_t size, std::optional<uint32_t> stream, Time deadline);
  void Free(uint64_t address, uint64_t size);

  // Takes back the blocks whose work is known to be done.
  void Collect();

  // Waits for all freed blocks, and gives every idle slab back. Returns whether there was any
  // freed block or idle slab.
  absl::StatusOr<bool> Trim(Time deadline);

 private:
  struct Slab {
    std::unique_ptr<Allocation> allocation;
    FreeRanges free;
    uint64_t blocks = 0;
  };
  struct Freed {
    uint64_t address;
    uint64_t size;
    std::vector<Mark> after;
  };
  // Slabs go back by a call to the server, so they are destroyed after the lock is released.
  using Surplus = std::vector<std::unique_ptr<Allocation>>;

  std::optional<uint64_t> TryAllocate(uint64_t size, std::optional<uint32_t> stream);
  std::optional<uint64_t> TakeFreed(uint64_t size, uint32_t stream);
  absl::StatusOr<uint64_t> Grow(uint64_t size, Time deadline);
  std::vector<Mark> LatestMarks();
  void CollectLocked(Surplus& surplus);
  void DropSpare(Surplus& surplus);
  bool IsReached(Mark mark) const { return transport_.Reached(mark.stream) >= mark.number; }

  Remote& remote_;
  Transport& transport_;
  const StreamIds& streams_;

  std::mutex mutex_;
  std::map<uint64_t, Slab> slabs_;  // By address.
  uint64_t slab_bytes_ = 0;
  uint64_t spare_ = 0;       // The slab that was last to fall idle, which we keep.
  std::deque<Freed> freed_;  // Each is done no sooner than the one before.
};

}  // namespace outboard::client

#endif  // OUTBOARD_CLIENT_SRC_POOL_H_

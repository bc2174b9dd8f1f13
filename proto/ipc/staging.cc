#include "proto/ipc/staging.h"

#include <algorithm>

#include "absl/strings/str_format.h"

namespace outboard::ipc {
namespace {

// Two for each of a large copy's threads: one to fill while the device empties the other.
constexpr size_t kSlabsPerStream = 16;
constexpr size_t kMaxSlabs = 128;

}  // namespace

Staging::Piece::~Piece() {
  if (staging_ == nullptr) return;
  const std::lock_guard lock(staging_->mutex_);
  --slab_->pieces;
  slab_->last_command = std::max(slab_->last_command, command_);
}

Staging::Piece Staging::Cut(Slab& slab, uint32_t stream, uint64_t size) {
  slab.stream = stream;
  ++slab.pieces;
  return {*this, slab, std::exchange(slab.used, RoundUp(slab.used + size, kCacheLine))};
}

absl::StatusOr<Staging::Piece> Staging::Acquire(uint32_t stream, uint64_t size, Time deadline) {
  std::unique_lock lock(mutex_);
  for (;;) {
    size_t owned = 0;
    uint64_t soonest = UINT64_MAX;  // The command after which one of the stream's slabs is idle.
    for (Slab& slab : slabs_) {
      if (slab.pieces == 0 && producer_.Reached(slab.stream) >= slab.last_command) {
        slab = {slab.memory};
        return Cut(slab, stream, size);
      }
      if (slab.stream != stream) continue;
      if (slab.used + size <= kSlabSize) return Cut(slab, stream, size);
      ++owned;
      if (slab.pieces == 0) soonest = std::min(soonest, slab.last_command);
    }
    const bool can_grow = slabs_.size() + growing_ < kMaxSlabs;
    const bool can_wait = soonest != UINT64_MAX;
    if (can_grow && (owned < kSlabsPerStream || !can_wait)) break;
    if (!can_wait) {
      return absl::ResourceExhaustedError(absl::StrFormat(
          "all %d MiB of the session's staging memory hold writes and reads that are not done",
          kMaxSlabs * kSlabSize / kMiB));
    }
    lock.unlock();
    RETURN_IF_ERROR(producer_.AwaitReached({stream, soonest}, deadline));
    lock.lock();
  }

  ++growing_;
  lock.unlock();
  const absl::StatusOr<Memory> memory = grow_(deadline);
  lock.lock();
  --growing_;
  if (!memory.ok()) return memory.status();
  return Cut(slabs_.emplace_back(Slab{*memory}), stream, size);
}

}  // namespace outboard::ipc

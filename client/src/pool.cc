#include "client/src/pool.h"

#include <algorithm>

namespace outboard::client {
namespace {

constexpr uint64_t kAlignment = 256;  // As cuMemAlloc's.

// Each new slab doubles the pool, within these bounds.
constexpr uint64_t kSmallestSlab = 2 * kMiB;
constexpr uint64_t kLargestSlab = 64 * kMiB;

// A loop frees what it will ask for next, so only the latest blocks are worth a look.
constexpr size_t kFreedSearched = 64;

}  // namespace

absl::StatusOr<uint64_t> Pool::Allocate(Transport& transport, uint64_t size,
                                        std::optional<uint32_t> stream, Time deadline) {
  size = RoundUp(size, kAlignment);
  if (const auto address = TryAllocate(transport, size, stream)) return *address;
  // What we know of the streams may be old. Their errors are for their users to see.
  for (const Mark mark : LatestMarks(transport)) transport.Query(mark, deadline).IgnoreError();
  if (const auto address = TryAllocate(transport, size, stream)) return *address;
  return Grow(size, deadline);
}

std::optional<uint64_t> Pool::TryAllocate(const Transport& transport, uint64_t size,
                                          std::optional<uint32_t> stream) {
  Surplus surplus;
  const std::lock_guard lock(mutex_);
  if (stream.has_value()) {
    if (const auto address = TakeFreed(transport, size, *stream)) return address;
  }
  CollectLocked(transport, surplus);
  for (auto& [base, slab] : slabs_) {
    const std::optional<uint64_t> address = slab.free.Take(size, kAlignment);
    if (!address.has_value()) continue;
    ++slab.blocks;
    if (base == spare_) spare_ = 0;
    return address;
  }
  return std::nullopt;
}

std::optional<uint64_t> Pool::TakeFreed(const Transport& transport, uint64_t size,
                                        uint32_t stream) {
  const auto first = freed_.end() - static_cast<ptrdiff_t>(std::min(freed_.size(), kFreedSearched));
  const auto found = std::find_if(first, freed_.end(), [&](const Freed& block) {
    return block.size == size && IsFree(transport, block, stream);
  });
  if (found == freed_.end()) return std::nullopt;
  const uint64_t address = found->address;
  freed_.erase(found);
  return address;
}

absl::StatusOr<uint64_t> Pool::Grow(uint64_t size, Time deadline) {
  std::unique_lock lock(mutex_);
  const uint64_t needed = RoundUp(size, kSmallestSlab);
  const uint64_t wanted = std::clamp(slab_bytes_, needed, kLargestSlab);
  lock.unlock();
  auto made = Allocation::Create(remote_, Allocation::Kind::kDevice, wanted, deadline);
  if (absl::IsResourceExhausted(made.status()) && wanted > needed) {
    made = Allocation::Create(remote_, Allocation::Kind::kDevice, needed, deadline);
  }
  RETURN_IF_ERROR(made.status());

  const rules::Region region = (*made)->region();
  lock.lock();
  slab_bytes_ += region.size;
  slabs_.emplace(region.address,
                 Slab{*std::move(made), {region.address + size, region.size - size}, 1});
  return region.address;
}

void Pool::Free(const Transport& transport, uint64_t address, uint64_t size) {
  Surplus surplus;
  const std::lock_guard lock(mutex_);
  freed_.push_back(
      {address, RoundUp(size, kAlignment), transport.epoch(), streams_.Unfinished(transport)});
  CollectLocked(transport, surplus);
}

void Pool::Collect(const Transport& transport) {
  Surplus surplus;
  const std::lock_guard lock(mutex_);
  CollectLocked(transport, surplus);
}

void Pool::CollectLocked(const Transport& transport, Surplus& surplus) {
  for (; !freed_.empty(); freed_.pop_front()) {
    const Freed& block = freed_.front();
    if (!IsFree(transport, block)) return;
    auto& [base, slab] = *std::prev(slabs_.upper_bound(block.address));
    slab.free.Return(block.address, block.size);
    if (--slab.blocks > 0) continue;
    DropSpare(surplus);
    spare_ = base;
  }
}

bool Pool::IsFree(const Transport& transport, const Freed& block,
                  std::optional<uint32_t> for_stream) const {
  // No later work runs until a lost worker's kernels have stopped.
  if (block.epoch <= remote_.lost_epoch()) return true;
  return block.epoch == transport.epoch() && std::ranges::all_of(block.after, [&](Mark mark) {
           return mark.stream == for_stream || transport.Reached(mark.stream) >= mark.number;
         });
}

void Pool::DropSpare(Surplus& surplus) {
  if (auto entry = slabs_.extract(std::exchange(spare_, 0))) {
    slab_bytes_ -= entry.mapped().allocation->region().size;
    surplus.push_back(std::move(entry.mapped().allocation));
  }
}

std::vector<Mark> Pool::LatestMarks(const Transport& transport) {
  const std::lock_guard lock(mutex_);
  if (freed_.empty() || freed_.back().epoch != transport.epoch() ||
      IsFree(transport, freed_.back()))
    return {};
  return freed_.back().after;
}

absl::StatusOr<bool> Pool::Trim(Transport& transport, Time deadline) {
  const std::vector<Mark> marks = LatestMarks(transport);
  for (const Mark mark : marks) {
    const absl::Status waited = transport.Wait(mark, deadline);
    if (absl::IsDeadlineExceeded(waited) || absl::IsAborted(waited)) return waited;
  }
  Surplus surplus;
  const std::lock_guard lock(mutex_);
  const bool had_freed = !freed_.empty();
  CollectLocked(transport, surplus);
  DropSpare(surplus);
  return had_freed || !marks.empty() || !surplus.empty();
}

}  // namespace outboard::client

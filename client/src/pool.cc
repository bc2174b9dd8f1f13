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

absl::StatusOr<uint64_t> Pool::Allocate(uint64_t size, std::optional<uint32_t> stream,
                                        Time deadline) {
  size = RoundUp(size, kAlignment);
  if (const auto address = TryAllocate(size, stream)) return *address;
  // What we know of the streams may be old. Their errors are for their users to see.
  for (const Mark mark : LatestMarks()) transport_.Query(mark, deadline).IgnoreError();
  if (const auto address = TryAllocate(size, stream)) return *address;
  return Grow(size, deadline);
}

std::optional<uint64_t> Pool::TryAllocate(uint64_t size, std::optional<uint32_t> stream) {
  Surplus surplus;
  const std::lock_guard lock(mutex_);
  if (stream.has_value()) {
    if (const auto address = TakeFreed(size, *stream)) return address;
  }
  CollectLocked(surplus);
  for (auto& [base, slab] : slabs_) {
    const std::optional<uint64_t> address = slab.free.Take(size, kAlignment);
    if (!address.has_value()) continue;
    ++slab.blocks;
    if (base == spare_) spare_ = 0;
    return address;
  }
  return std::nullopt;
}

std::optional<uint64_t> Pool::TakeFreed(uint64_t size, uint32_t stream) {
  const auto is_no_obstacle = [&](Mark mark) { return mark.stream == stream || IsReached(mark); };
  const auto first = freed_.end() - static_cast<ptrdiff_t>(std::min(freed_.size(), kFreedSearched));
  const auto found = std::find_if(first, freed_.end(), [&](const Freed& block) {
    return block.size == size &&
           std::all_of(block.after.begin(), block.after.end(), is_no_obstacle);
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
  auto made = Allocation::Create(remote_, v1::MEMORY_KIND_DEVICE, wanted, deadline);
  if (absl::IsResourceExhausted(made.status()) && wanted > needed) {
    made = Allocation::Create(remote_, v1::MEMORY_KIND_DEVICE, needed, deadline);
  }
  RETURN_IF_ERROR(made.status());

  const rules::Region region = (*made)->region();
  lock.lock();
  slab_bytes_ += region.size;
  slabs_.emplace(region.address,
                 Slab{*std::move(made), {region.address + size, region.size - size}, 1});
  return region.address;
}

void Pool::Free(uint64_t address, uint64_t size) {
  Surplus surplus;
  const std::lock_guard lock(mutex_);
  freed_.push_back({address, RoundUp(size, kAlignment), streams_.Unfinished()});
  CollectLocked(surplus);
}

void Pool::Collect() {
  Surplus surplus;
  const std::lock_guard lock(mutex_);
  CollectLocked(surplus);
}

void Pool::CollectLocked(Surplus& surplus) {
  for (; !freed_.empty(); freed_.pop_front()) {
    const Freed& block = freed_.front();
    if (!std::all_of(block.after.begin(), block.after.end(),
                     [&](Mark m) { return IsReached(m); })) {
      return;
    }
    auto& [base, slab] = *std::prev(slabs_.upper_bound(block.address));
    slab.free.Return(block.address, block.size);
    if (--slab.blocks > 0) continue;
    DropSpare(surplus);
    spare_ = base;
  }
}

void Pool::DropSpare(Surplus& surplus) {
  if (auto entry = slabs_.extract(std::exchange(spare_, 0))) {
    slab_bytes_ -= entry.mapped().allocation->region().size;
    surplus.push_back(std::move(entry.mapped().allocation));
  }
}

std::vector<Mark> Pool::LatestMarks() {
  const std::lock_guard lock(mutex_);
  return freed_.empty() ? std::vector<Mark>() : freed_.back().after;
}

absl::StatusOr<bool> Pool::Trim(Time deadline) {
  const std::vector<Mark> marks = LatestMarks();
  for (const Mark mark : marks) {
    const absl::Status waited = transport_.Wait(mark, deadline);
    if (absl::IsDeadlineExceeded(waited) || absl::IsAborted(waited)) return waited;
  }
  Surplus surplus;
  const std::lock_guard lock(mutex_);
  CollectLocked(surplus);
  DropSpare(surplus);
  return !marks.empty() || !surplus.empty();
}

}  // namespace outboard::client

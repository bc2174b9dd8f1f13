#include "proto/base/free_ranges.h"

#include <algorithm>

#include "proto/base/host.h"

namespace outboard {

std::optional<uint64_t> FreeRanges::Take(uint64_t size, uint64_t alignment, uint64_t hint) {
  if (hint != 0) {
    auto gap = gaps_.upper_bound(hint);
    if (gap != gaps_.begin()) --gap;
    for (; gap != gaps_.end(); ++gap) {
      if (const auto address = TakeFromGap(gap->first, hint, size, alignment)) return address;
    }
  }
  for (auto gap = gaps_by_size_.lower_bound({size, 0}); gap != gaps_by_size_.end(); ++gap) {
    if (const auto address = TakeFromGap(gap->second, 0, size, alignment)) return address;
  }
  return std::nullopt;
}

std::optional<uint64_t> FreeRanges::TakeFromGap(uint64_t gap, uint64_t lowest, uint64_t size,
                                                uint64_t alignment) {
  const uint64_t end = gap + gaps_.at(gap);
  const uint64_t address = RoundUp(std::clamp(lowest, gap, end), alignment);
  if (address > end || size > end - address) return std::nullopt;
  RemoveGap(gap, end - gap);
  AddGap(gap, address - gap);
  AddGap(address + size, end - address - size);
  return address;
}

void FreeRanges::Return(uint64_t address, uint64_t size) {
  if (const auto after = gaps_.find(address + size); after != gaps_.end()) {
    size += after->second;
    RemoveGap(after->first, after->second);
  }
  if (const auto next = gaps_.lower_bound(address); next != gaps_.begin()) {
    if (const auto [before, its_size] = *std::prev(next); before + its_size == address) {
      RemoveGap(before, its_size);
      address = before;
      size += its_size;
    }
  }
  AddGap(address, size);
}

void FreeRanges::AddGap(uint64_t address, uint64_t size) {
  if (size == 0) return;
  gaps_.emplace(address, size);
  gaps_by_size_.emplace(size, address);
}

void FreeRanges::RemoveGap(uint64_t address, uint64_t size) {
  gaps_.erase(address);
  gaps_by_size_.erase({size, address});
}

}  // namespace outboard

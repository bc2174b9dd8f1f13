// The unused parts of a range of addresses.

#ifndef OUTBOARD_PROTO_BASE_FREE_RANGES_H_
#define OUTBOARD_PROTO_BASE_FREE_RANGES_H_

#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <utility>

namespace outboard {

// Best fit, and neighbours merge.
class FreeRanges {
 public:
  FreeRanges(uint64_t base, uint64_t size) { AddGap(base, size); }

  // Finds room for `size` bytes at a multiple of `alignment`; if it can, at or above `hint`.
  std::optional<uint64_t> Take(uint64_t size, uint64_t alignment, uint64_t hint = 0);
  void Return(uint64_t address, uint64_t size);

 private:
  void AddGap(uint64_t address, uint64_t size);
  void RemoveGap(uint64_t address, uint64_t size);
  std::optional<uint64_t> TakeFromGap(uint64_t gap, uint64_t lowest, uint64_t size,
                                      uint64_t alignment);

  std::map<uint64_t, uint64_t> gaps_;                     // Address to size.
  std::set<std::pair<uint64_t, uint64_t>> gaps_by_size_;  // Size and address.
};

}  // namespace outboard

#endif  // OUTBOARD_PROTO_BASE_FREE_RANGES_H_

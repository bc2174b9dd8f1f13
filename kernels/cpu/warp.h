// Shuffles, votes and matches. In each, the lanes offer a value and see what the others offered.

#ifndef OUTBOARD_KERNELS_CPU_WARP_H_
#define OUTBOARD_KERNELS_CPU_WARP_H_

#include <type_traits>

#include "kernels/cpu/abi.h"
#include "kernels/cpu/threads.h"

namespace outboard::cpu {

// What a lane can offer. Narrow integers travel, and come back, as int.
template <typename T>
requires std::is_arithmetic_v<decltype(+T())>
using Offered = decltype(+T());

inline int Lane() {
  return (threadIdx.x + blockDim.x * (threadIdx.y + blockDim.y * threadIdx.z)) % kWarpSize;
}

template <typename T>
uint64_t ToBits(T value) {
  static_assert(sizeof value <= sizeof(uint64_t));
  uint64_t bits = 0;
  __builtin_memcpy(&bits, &value, sizeof value);
  return bits;
}

inline Exchange Offer(unsigned mask, uint64_t bits) {
  return Wait(&Services::sync_warp, mask, bits);
}

// The value of lane `source`, or the caller's own if that lane takes no part.
template <typename T>
T Shuffle(unsigned mask, T value, int source) {
  const Exchange exchange = Offer(mask, ToBits(value));
  if (exchange.lanes >> source & 1)
    __builtin_memcpy(&value, &exchange.values[source], sizeof value);
  return value;
}

inline unsigned LanesWith(const Exchange& exchange, uint64_t bits) {
  unsigned lanes = 0;
  for (uint32_t lane = 0; lane < kWarpSize; ++lane) {
    lanes |= unsigned{exchange.values[lane] == bits} << lane;
  }
  return lanes & exchange.lanes;
}

}  // namespace outboard::cpu

inline void __syncwarp(unsigned mask = ~0u) { outboard::cpu::Offer(mask, 0); }

// The lanes that reach this line together.
inline unsigned __activemask(int line = __builtin_LINE()) {
  return outboard::cpu::LanesWith(outboard::cpu::Offer(0, line), line);
}

template <typename T>
auto __shfl_sync(unsigned mask, T value, int source, int width = warpSize)
    -> outboard::cpu::Offered<T> {
  const int first = outboard::cpu::Lane() & -width;
  return outboard::cpu::Shuffle(mask, +value, first + (source & (width - 1)));
}

template <typename T>
auto __shfl_up_sync(unsigned mask, T value, unsigned delta, int width = warpSize)
    -> outboard::cpu::Offered<T> {
  const int lane = outboard::cpu::Lane();
  const int source = lane - static_cast<int>(delta % warpSize);
  return outboard::cpu::Shuffle(mask, +value, source >= (lane & -width) ? source : lane);
}

template <typename T>
auto __shfl_down_sync(unsigned mask, T value, unsigned delta, int width = warpSize)
    -> outboard::cpu::Offered<T> {
  const int lane = outboard::cpu::Lane();
  const int source = lane + static_cast<int>(delta % warpSize);
  return outboard::cpu::Shuffle(mask, +value, source <= (lane | (width - 1)) ? source : lane);
}

template <typename T>
auto __shfl_xor_sync(unsigned mask, T value, int bits, int width = warpSize)
    -> outboard::cpu::Offered<T> {
  const int lane = outboard::cpu::Lane();
  const int source = lane ^ (bits & (warpSize - 1));
  return outboard::cpu::Shuffle(mask, +value, source <= (lane | (width - 1)) ? source : lane);
}

inline unsigned __ballot_sync(unsigned mask, int vote) {
  return outboard::cpu::LanesWith(outboard::cpu::Offer(mask, vote != 0), 1);
}
inline int __any_sync(unsigned mask, int vote) { return __ballot_sync(mask, vote) != 0; }
inline int __all_sync(unsigned mask, int vote) { return __ballot_sync(mask, !vote) == 0; }

template <typename T, typename = outboard::cpu::Offered<T>>
unsigned __match_any_sync(unsigned mask, T value) {
  const uint64_t bits = outboard::cpu::ToBits(+value);
  return outboard::cpu::LanesWith(outboard::cpu::Offer(mask, bits), bits);
}

template <typename T, typename = outboard::cpu::Offered<T>>
unsigned __match_all_sync(unsigned mask, T value, int* all_match) {
  const uint64_t bits = outboard::cpu::ToBits(+value);
  const outboard::cpu::Exchange exchange = outboard::cpu::Offer(mask, bits);
  *all_match = outboard::cpu::LanesWith(exchange, bits) == exchange.lanes;
  return *all_match ? exchange.lanes : 0;
}

#endif  // OUTBOARD_KERNELS_CPU_WARP_H_

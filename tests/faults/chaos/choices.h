// The sizes, times and random choices that both kinds of client use for their work.

#ifndef OUTBOARD_TESTS_FAULTS_CHAOS_CHOICES_H_
#define OUTBOARD_TESTS_FAULTS_CHAOS_CHOICES_H_

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <thread>

#include "tests/faults/chaos/dice.h"
#include "tests/faults/chaos/model.h"
#include "tests/faults/chaos/stage.h"
#include "tests/support/environment.h"

namespace outboard::test::chaos {

inline constexpr uint64_t kWord = sizeof(uint32_t);
inline constexpr uint64_t kSmallSize = 64 * kKiB;
inline constexpr uint64_t kLargeSize = 4 * kMiB + kSmallSize;  // Too large for the pool.
inline constexpr uint64_t kWildAddress = 0x10;

// Work piles up behind a slow kernel, for a fault to find. On a GPU it holds up the other clients
// too.
inline std::chrono::microseconds LongestLinger() { return OnGpu() ? 1ms : 8ms; }
// A kernel that runs away ends by itself in time for a GPU, should nothing stop it.
inline std::chrono::seconds RunAwayTime() { return OnGpu() ? 9s : 2 * kPatience; }

inline uint64_t AnyBufferSize(Dice& dice, bool may_be_large) {
  return may_be_large && dice.OneIn(3) ? kLargeSize - dice.Below(kSmallSize)
                                       : kWord + dice.Below(kSmallSize);
}

// `grain` divides its offset and size.
inline Range AnyRange(Dice& dice, const Memory& memory, uint64_t most, uint64_t grain = 1) {
  const uint64_t size = dice.Size(std::min(most, memory.size()) / grain) * grain;
  return {dice.Below((memory.size() - size) / grain + 1) * grain, size};
}

// Call it after each step. Actors work in bursts with rests between, so that eight clients fit on
// two cores.
inline void RestAtTimes(Dice& dice, const Seat& seat) {
  constexpr uint64_t kMeanBurst = 8;
  constexpr auto kLongestRest = 100ms;
  if (!dice.OneIn(kMeanBurst)) return;
  const Clock::time_point end = Clock::now() + dice.Within(kLongestRest);
  while (Clock::now() < end && !seat.hurry) std::this_thread::sleep_for(10ms);
}

}  // namespace outboard::test::chaos

#endif  // OUTBOARD_TESTS_FAULTS_CHAOS_CHOICES_H_

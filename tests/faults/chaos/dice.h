// Seeded choices that are the same with any standard library.

#ifndef OUTBOARD_TESTS_FAULTS_CHAOS_DICE_H_
#define OUTBOARD_TESTS_FAULTS_CHAOS_DICE_H_

#include <chrono>
#include <cstdint>

namespace outboard::test::chaos {

class Dice {
 public:
  explicit Dice(uint64_t seed) : state_(seed) {}

  // SplitMix64. A result also serves as the seed of other dice.
  uint64_t Roll() {
    uint64_t bits = state_ += 0x9e3779b97f4a7c15;
    bits = (bits ^ (bits >> 30)) * 0xbf58476d1ce4e5b9;
    bits = (bits ^ (bits >> 27)) * 0x94d049bb133111eb;
    return bits ^ (bits >> 31);
  }

  uint64_t Below(uint64_t bound) { return Roll() % bound; }
  bool OneIn(uint64_t chances) { return Below(chances) == 0; }

  // From 1 to `most`, with each order of magnitude about as likely as the next.
  uint64_t Size(uint64_t most) {
    uint64_t magnitudes = 1;
    while (most >> magnitudes != 0) ++magnitudes;
    return 1 + Below(most >> Below(magnitudes));
  }

  std::chrono::microseconds Within(std::chrono::microseconds most) {
    return std::chrono::microseconds(Below(most.count()));
  }

 private:
  uint64_t state_;
};

}  // namespace outboard::test::chaos

#endif  // OUTBOARD_TESTS_FAULTS_CHAOS_DICE_H_

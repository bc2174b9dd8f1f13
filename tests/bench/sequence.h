// Contents that can be made and checked on either side of the bus. Word i of the sequence that
// starts at `first` is first + i * kStep. As kStep is odd, no word repeats, so a piece that lands
// in the wrong place shows.

#ifndef OUTBOARD_TESTS_BENCH_SEQUENCE_H_
#define OUTBOARD_TESTS_BENCH_SEQUENCE_H_

#include <cstdint>
#include <span>

#include "absl/status/status.h"
#include "tests/bench/backend.h"
#include "tests/bench/counter.h"

namespace outboard::bench {

inline constexpr uint64_t kStep = 0x9e3779b97f4a7c15;

void WriteSequence(std::span<uint64_t> host, uint64_t first);
absl::Status CheckSequence(std::span<const uint64_t> host, uint64_t first);

// This only queues the work.
absl::Status WriteSequence(Backend& backend, const Memory& device, uint64_t first);
// A kernel counts the right words, in `counter` or else in one of its own.
absl::Status CheckSequence(Backend& backend, const Memory& device, uint64_t first,
                           Counter& counter);
absl::Status CheckSequence(Backend& backend, const Memory& device, uint64_t first);

}  // namespace outboard::bench

#endif  // OUTBOARD_TESTS_BENCH_SEQUENCE_H_

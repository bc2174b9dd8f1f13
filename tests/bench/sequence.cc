#include "tests/bench/sequence.h"

#include <algorithm>

#include "absl/strings/str_cat.h"

namespace outboard::bench {
namespace {

uint32_t WordsIn(const Memory& memory) {
  return static_cast<uint32_t>(memory.size() / sizeof(uint64_t));
}

// Small buffers get few threads, for each of which the CPU driver pays.
Shape ShapeFor(const Memory& memory) {
  return {.blocks = std::clamp(WordsIn(memory) / 2048, 1U, 128U), .threads = 128};
}

}  // namespace

void WriteSequence(std::span<uint64_t> host, uint64_t first) {
  for (size_t i = 0; i < host.size(); ++i) host[i] = first + i * kStep;
}

absl::Status CheckSequence(std::span<const uint64_t> host, uint64_t first) {
  for (size_t i = 0; i < host.size(); ++i) {
    if (host[i] != first + i * kStep) {
      return absl::DataLossError(absl::StrCat("wrong result: word ", i, " on the host is ", host[i],
                                              ", expected ", first + i * kStep));
    }
  }
  return absl::OkStatus();
}

absl::Status WriteSequence(Backend& backend, const Memory& device, uint64_t first) {
  return backend.Launch(kWriteSequence, ShapeFor(device), {device, WordsIn(device), first, kStep});
}

absl::Status CheckSequence(Backend& backend, const Memory& device, uint64_t first,
                           Counter& counter) {
  const uint32_t count = WordsIn(device);
  RETURN_IF_ERROR(backend.Launch(kCountSequence, ShapeFor(device),
                                 {device, count, first, kStep, counter.Expect(count)}));
  return counter.Check();
}

absl::Status CheckSequence(Backend& backend, const Memory& device, uint64_t first) {
  ASSIGN_OR_RETURN(Counter counter, Counter::Create(backend, "right words on the device"));
  return CheckSequence(backend, device, first, counter);
}

}  // namespace outboard::bench

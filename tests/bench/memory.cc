// Workloads that copy and allocate. Every copy is checked in full, outside the time, and lands on
// contents that differ from it in every word.

#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "tests/bench/sequence.h"
#include "tests/bench/workloads.h"

namespace outboard::bench {
namespace {

using Transfer = absl::FunctionRef<absl::Status(const Memory& device)>;

// Times both transfers between `host` and device memory, each with its wait.
Figures TimeCopies(Backend& backend, const Scale& scale, std::span<uint64_t> host,
                   Transfer to_device, Transfer from_device) {
  ASSIGN_OR_RETURN(const std::unique_ptr<Memory> device, backend.Allocate(host.size_bytes()));
  constexpr uint64_t kOnHost = 1;
  uint64_t on_device = kOnHost;
  WriteSequence(host, kOnHost);  // This also touches every page.

  const auto time = [&](Transfer transfer) -> absl::StatusOr<double> {
    RETURN_IF_ERROR(WriteSequence(backend, *device, ++on_device));
    RETURN_IF_ERROR(backend.Wait());
    const Stopwatch watch;
    RETURN_IF_ERROR(transfer(*device));
    RETURN_IF_ERROR(backend.Wait());
    return watch.GigabytesPerSecond(host.size_bytes());
  };
  const auto take_in = [&]() -> absl::StatusOr<double> {
    ASSIGN_OR_RETURN(const double rate, time(to_device));
    RETURN_IF_ERROR(CheckSequence(backend, *device, kOnHost));
    return rate;
  };
  const auto take_out = [&]() -> absl::StatusOr<double> {
    ASSIGN_OR_RETURN(const double rate, time(from_device));
    RETURN_IF_ERROR(CheckSequence(host, on_device));
    return rate;
  };
  ASSIGN_OR_RETURN(const Samples in, Sample(scale, take_in));
  ASSIGN_OR_RETURN(const Samples out, Sample(scale, take_out));
  return std::vector<Samples>{in, out};
}

Figures TimePinned(Backend& backend, const Scale& scale, size_t bytes) {
  ASSIGN_OR_RETURN(const std::unique_ptr<Memory> host, backend.AllocatePinned(bytes));
  return TimeCopies(
      backend, scale, host->words(),
      [&](const Memory& device) { return backend.Copy(device, *host); },
      [&](const Memory& device) { return backend.Copy(*host, device); });
}

Figures TimeOrdinary(Backend& backend, const Scale& scale, size_t bytes) {
  std::vector<uint64_t> words(bytes / sizeof(uint64_t));
  const std::span<std::byte> host = std::as_writable_bytes(std::span(words));
  return TimeCopies(
      backend, scale, words, [&](const Memory& device) { return backend.Write(device, host); },
      [&](const Memory& device) { return backend.Read(device, host); });
}

}  // namespace

Figures PinnedCopies(const Side& side) {
  return TimePinned(side.backend, side.scale, side.scale.copy_bytes);
}

Figures OrdinaryCopies(const Side& side) {
  return TimeOrdinary(side.backend, side.scale, side.scale.copy_bytes);
}

std::vector<size_t> CopySizes(const Scale& scale) {
  std::vector<size_t> sizes;
  for (size_t size = 4096; size <= scale.largest_copy; size *= 8) sizes.push_back(size);
  return sizes;
}

Figures CopiesOfEachSize(const Side& side) {
  Scale brief = side.scale;
  brief.warm_up /= 5;
  brief.sampling /= 5;
  brief.min_samples = 3;
  std::vector<Samples> figures;
  for (const auto time : {TimePinned, TimeOrdinary}) {
    for (const size_t size : CopySizes(brief)) {
      ASSIGN_OR_RETURN(const std::vector<Samples> both_ways, time(side.backend, brief, size));
      figures.insert(figures.end(), both_ways.begin(), both_ways.end());
    }
  }
  return figures;
}

// No other memory is held meanwhile. A driver may be faster while a small neighbour keeps the same
// 2 MiB block mapped.
Figures AllocateAndFree(const Side& side) {
  Backend& backend = side.backend;
  const Scale& scale = side.scale;
  constexpr size_t kSize = size_t{1} << 20;
  if (!backend.has_allocator()) return std::vector<Samples>(1);

  const auto take = [&]() -> absl::StatusOr<double> {
    const Stopwatch watch;
    for (int i = 0; i < scale.batch; ++i) RETURN_IF_ERROR(backend.Allocate(kSize).status());
    return watch.MicrosecondsEach(scale.batch);
  };
  ASSIGN_OR_RETURN(const Samples samples, Sample(scale, take));

  // After all that, the allocator must still hand out memory that works and does not overlap.
  ASSIGN_OR_RETURN(const std::unique_ptr<Memory> one, backend.Allocate(kSize));
  ASSIGN_OR_RETURN(const std::unique_ptr<Memory> two, backend.Allocate(kSize));
  RETURN_IF_ERROR(WriteSequence(backend, *one, 1));
  RETURN_IF_ERROR(WriteSequence(backend, *two, 2));
  RETURN_IF_ERROR(CheckSequence(backend, *one, 1));
  RETURN_IF_ERROR(CheckSequence(backend, *two, 2));
  return std::vector<Samples>{samples};
}

}  // namespace outboard::bench

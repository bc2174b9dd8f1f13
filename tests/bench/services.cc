#include "tests/bench/services.h"

#include <algorithm>
#include <array>
#include <chrono>
#include <cstdint>
#include <latch>
#include <memory>
#include <thread>
#include <utility>

#include "absl/strings/str_cat.h"
#include "proto/base/host.h"
#include "proto/base/status.h"

namespace outboard::bench {
namespace {

using std::chrono::microseconds;
using std::chrono::milliseconds;

absl::Status CheckTotal(uint32_t found, uint32_t expected) {
  if (found == expected) return absl::OkStatus();
  return absl::DataLossError(
      absl::StrCat("wrong result: the kernels' total is ", found, ", expected ", expected));
}

// A queue, and a word of device memory that the queue's kernels add to.
class Lane {
 public:
  static absl::StatusOr<Lane> Open(const Service& service, int priority = 0) {
    Lane lane;
    lane.add_number_ = service.add_number();
    ASSIGN_OR_RETURN(lane.total_, service.device.Allocate(sizeof(uint64_t)));
    ASSIGN_OR_RETURN(lane.on_host_, service.device.AllocatePinned(sizeof(uint64_t)));
    ASSIGN_OR_RETURN(lane.queue_, service.device.OpenQueue(priority));
    RETURN_IF_ERROR(lane.queue_->Fill(*lane.total_, 0));
    RETURN_IF_ERROR(lane.queue_->Wait());
    return lane;
  }

  Queue& queue() const { return *queue_; }

  // Gives the word to pass to a kernel that is to add `amount`.
  const Memory& Expect(uint32_t amount) {
    expected_ += amount;
    return *total_;
  }

  absl::Status LaunchAndWait() {
    RETURN_IF_ERROR(queue_->Launch(add_number_, {}, {Expect(1), 1}));
    return queue_->Wait();
  }

  // Reads the word, after all of the queue's work.
  absl::Status Check() const {
    RETURN_IF_ERROR(queue_->Copy(*on_host_, *total_));
    RETURN_IF_ERROR(queue_->Wait());
    return CheckTotal(static_cast<uint32_t>(on_host_->words()[0]), expected_);
  }

 private:
  Lane() = default;

  KernelId add_number_ = 0;
  std::unique_ptr<Memory> total_;
  std::unique_ptr<Memory> on_host_;
  std::unique_ptr<Queue> queue_;
  uint32_t expected_ = 0;
};

// The check comes after the last sample, so that the device gets no other work between the pauses.
absl::StatusOr<Samples> TimeAfterPause(const Service& service, const Scale& scale,
                                       milliseconds pause) {
  ASSIGN_OR_RETURN(Lane lane, Lane::Open(service));
  const auto take = [&]() -> absl::StatusOr<double> {
    std::this_thread::sleep_for(pause);
    const Stopwatch watch;
    RETURN_IF_ERROR(lane.LaunchAndWait());
    return watch.MicrosecondsEach(1);
  };
  ASSIGN_OR_RETURN(const Samples samples, Sample(scale, take));
  RETURN_IF_ERROR(lane.Check());
  return samples;
}

absl::StatusOr<Samples> TimeAfterShortPause(const Service& service) {
  return TimeAfterPause(service, service.scale, milliseconds(1));
}

absl::StatusOr<Samples> TimeAfterLongPause(const Service& service) {
  Scale longer = service.scale;  // The usual time would give only ten samples.
  longer.warm_up *= 3;
  longer.sampling *= 3;
  return TimeAfterPause(service, longer, milliseconds(20));
}

absl::StatusOr<Samples> TimeRequests(const Service& service) {
  constexpr size_t kBytes = 4 * kKiB;
  constexpr uint32_t kLaunches = 12;
  ASSIGN_OR_RETURN(const auto input, service.device.AllocatePinned(kBytes));
  ASSIGN_OR_RETURN(const auto output, service.device.AllocatePinned(kBytes));
  ASSIGN_OR_RETURN(const auto data, service.device.Allocate(kBytes));
  ASSIGN_OR_RETURN(const auto queue, service.device.OpenQueue(0));
  uint32_t request = 0;
  return Sample(service.scale, [&]() -> absl::StatusOr<double> {
    input->words()[0] = ++request;
    std::this_thread::sleep_for(milliseconds(2));
    const Stopwatch watch;
    RETURN_IF_ERROR(queue->Copy(*data, *input));
    for (uint32_t i = 1; i <= kLaunches; ++i)
      RETURN_IF_ERROR(queue->Launch(service.add_number(), {}, {*data, i}));
    RETURN_IF_ERROR(queue->Copy(*output, *data));
    RETURN_IF_ERROR(queue->Wait());
    const double time = watch.MicrosecondsEach(1);
    RETURN_IF_ERROR(CheckTotal(static_cast<uint32_t>(output->words()[0]),
                               request + kLaunches * (kLaunches + 1) / 2));
    return time;
  });
}

// Each launch, fill and copy depends on earlier ones, so a lost or misplaced one changes the total.
absl::StatusOr<Samples> TimeMixedCalls(const Service& service) {
  constexpr int kCallsInRound = 7;
  const int rounds = service.scale.sustained / kCallsInRound;
  ASSIGN_OR_RETURN(const auto filled, service.device.Allocate(4 * kKiB));
  ASSIGN_OR_RETURN(const auto copied, service.device.Allocate(4 * kKiB));
  ASSIGN_OR_RETURN(Lane lane, Lane::Open(service));
  Queue& queue = lane.queue();
  const auto round = [&](uint8_t byte) {
    const uint32_t word = byte * 0x01010101U;
    RETURN_IF_ERROR(queue.Fill(*filled, byte));
    RETURN_IF_ERROR(queue.Launch(service.add_word(), {}, {lane.Expect(word), *filled}));
    RETURN_IF_ERROR(queue.Launch(service.add_number(), {}, {*filled, 1}));
    RETURN_IF_ERROR(queue.Copy(*copied, *filled));
    RETURN_IF_ERROR(queue.Launch(service.add_number(), {}, {*copied, 2}));
    RETURN_IF_ERROR(queue.Launch(service.add_word(), {}, {lane.Expect(word + 3), *copied}));
    return queue.RecordEvent();
  };
  return Sample(service.scale, [&]() -> absl::StatusOr<double> {
    const Stopwatch watch;
    for (int i = 0; i < rounds; ++i) RETURN_IF_ERROR(round(static_cast<uint8_t>(i)));
    RETURN_IF_ERROR(queue.Wait());
    const double each = watch.MicrosecondsEach(rounds * kCallsInRound);
    RETURN_IF_ERROR(lane.Check());
    return each;
  });
}

absl::StatusOr<Samples> TimeBranches(const Service& service) {
  constexpr uint32_t kBranches = 4;
  constexpr uint64_t kCycles = 400'000;  // 0.2 ms at the 2 GHz of a fast GPU.
  ASSIGN_OR_RETURN(Lane lane, Lane::Open(service));
  const std::vector<Call> calls(kBranches, {service.occupy(), {}, {lane.Expect(0), kCycles}});
  ASSIGN_OR_RETURN(const Replay replay, service.record_branches(lane.queue(), calls));
  return Sample(service.scale, [&]() -> absl::StatusOr<double> {
    const Stopwatch watch;
    RETURN_IF_ERROR(replay());
    RETURN_IF_ERROR(lane.queue().Wait());
    const double time = watch.MicrosecondsEach(1);
    lane.Expect(kBranches);
    RETURN_IF_ERROR(lane.Check());
    return time;
  });
}

// The filling kernel has far more blocks than the device holds, and each block is short. An urgent
// kernel starts when the next block ends. Any other kernel starts after the last block has started.
absl::StatusOr<Samples> TimeUrgentKernel(const Service& service) {
  constexpr uint64_t kCycles = 100'000;  // 50 us at the 2 GHz of a fast GPU.
  const Shape shape = {service.scale.filling_blocks, service.scale.filling_threads};
  ASSIGN_OR_RETURN(Lane filling, Lane::Open(service));
  ASSIGN_OR_RETURN(Lane urgent, Lane::Open(service, kUrgentPriority));
  int turn = 0;
  return Sample(service.scale, [&]() -> absl::StatusOr<double> {
    RETURN_IF_ERROR(
        filling.queue().Launch(service.occupy(), shape, {filling.Expect(shape.blocks), kCycles}));
    // Blocks end in waves. A fixed delay would always meet the same moment of a wave.
    const microseconds delay(500 + ++turn * 37 % 100);
    for (const Stopwatch waiting; waiting.elapsed() < delay;) {
    }
    const Stopwatch watch;
    RETURN_IF_ERROR(urgent.LaunchAndWait());
    const double time = watch.MicrosecondsEach(1);
    RETURN_IF_ERROR(filling.Check());
    RETURN_IF_ERROR(urgent.Check());
    return time;
  });
}

constexpr size_t kSizeStep = 2 * kMiB;  // A device rounds allocations up to this.

size_t LargestNewSize(const Scale& scale) {
  return scale.smallest_new_size + (scale.new_sizes - 1) * kSizeStep;
}

// The allocator must still hand out large blocks that work to their ends and do not overlap.
absl::Status CheckLargeBlocks(const Service& service) {
  ASSIGN_OR_RETURN(const auto small, service.device.Allocate(service.scale.smallest_new_size));
  ASSIGN_OR_RETURN(const auto large, service.device.Allocate(LargestNewSize(service.scale)));
  ASSIGN_OR_RETURN(Lane lane, Lane::Open(service));
  const std::array<std::pair<const Memory*, uint8_t>, 2> blocks = {
      {{small.get(), 1}, {large.get(), 2}}};
  for (const auto& [block, byte] : blocks) RETURN_IF_ERROR(lane.queue().Fill(*block, byte));
  for (const auto& [block, byte] : blocks) {
    for (const size_t offset : {size_t{0}, block->size() - sizeof(uint32_t)}) {
      const Memory word(block->address() + offset, sizeof(uint32_t));
      RETURN_IF_ERROR(
          lane.queue().Launch(service.add_word(), {}, {lane.Expect(byte * 0x01010101U), word}));
    }
  }
  return lane.Check();
}

// Each size is used once. A sample is the mean of several, so that it includes the work that one
// call leaves for the next.
absl::StatusOr<Samples> TimeNewSizes(const Service& service) {
  constexpr int kSizesInSample = 7;
  constexpr size_t kStride = 37;  // A prime that divides no count of sizes, so it visits each once.
  const Scale& scale = service.scale;
  Samples samples;
  if (!service.device.has_allocator()) return samples;
  for (size_t first = 0; first + kSizesInSample <= scale.new_sizes; first += kSizesInSample) {
    const Stopwatch watch;
    for (size_t i = first; i < first + kSizesInSample; ++i) {
      const size_t size = scale.smallest_new_size + i * kStride % scale.new_sizes * kSizeStep;
      RETURN_IF_ERROR(service.device.Allocate(size).status());
    }
    if (first > 0) samples.push_back(watch.MicrosecondsEach(kSizesInSample));
  }
  RETURN_IF_ERROR(CheckLargeBlocks(service));
  return samples;
}

// One thread's part of a sample.
struct ThreadTurn {
  void Run(Device& device, Lane& lane, int launches, std::latch& ready) {
    status = device.AttachThread();
    if (status.ok()) status = lane.LaunchAndWait();  // A thread's first call costs more.
    ready.arrive_and_wait();
    start = NowMilliseconds();
    for (int i = 0; i < launches && status.ok(); ++i) status = lane.LaunchAndWait();
    end = NowMilliseconds();
  }

  absl::Status status;
  double start = 0;
  double end = 0;
};

absl::StatusOr<Samples> TimeThreads(const Service& service) {
  constexpr int kThreads = 8;
  const int launches = 2 * service.scale.batch;
  std::vector<Lane> lanes;
  for (int i = 0; i < kThreads; ++i) {
    ASSIGN_OR_RETURN(Lane lane, Lane::Open(service));
    lanes.push_back(std::move(lane));
  }
  return Sample(service.scale, [&]() -> absl::StatusOr<double> {
    std::array<ThreadTurn, kThreads> turns;
    std::array<std::thread, kThreads> threads;
    std::latch ready(kThreads);
    for (int i = 0; i < kThreads; ++i)
      threads[i] = std::thread([&, i] { turns[i].Run(service.device, lanes[i], launches, ready); });
    for (std::thread& thread : threads) thread.join();
    for (const ThreadTurn& turn : turns) RETURN_IF_ERROR(turn.status);
    for (const Lane& lane : lanes) RETURN_IF_ERROR(lane.Check());
    const double start = std::ranges::min(turns, {}, &ThreadTurn::start).start;
    const double end = std::ranges::max(turns, {}, &ThreadTurn::end).end;
    return (end - start) * 1e3 / (kThreads * launches);
  });
}

}  // namespace

std::vector<ServiceRow> ServiceRows(const Scale& scale) {
  return {
      {"pause_1ms", "launch and wait after 1 ms", 1.05, TimeAfterShortPause},
      {"pause_20ms", "launch and wait after 20 ms", 1.5, TimeAfterLongPause},
      {"request", "a request after 2 ms", 1.05, TimeRequests},
      {"mixed", "launches, fills, copies, events, each", 0.6, TimeMixedCalls},
      {"urgent", "an urgent kernel on a full device", 1.2, TimeUrgentKernel},
      {"branches", "a graph with four branches", 1.05, TimeBranches, /*needs_branches=*/true},
      {"threads", "8 threads launch and wait, each", 1.05, TimeThreads},
      {"allocate",
       absl::StrCat("allocate and free ", scale.smallest_new_size / kMiB, " to ",
                    LargestNewSize(scale) / kMiB, " MiB"),
       1.5, TimeNewSizes},
  };
}

}  // namespace outboard::bench

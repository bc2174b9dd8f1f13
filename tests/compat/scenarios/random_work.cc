// Seeded random work on several streams, whose every step shows in the bytes that it leaves.

#include <array>
#include <atomic>
#include <random>
#include <thread>

#include "tests/compat/scenarios/scenario.h"

namespace outboard::scenario {
namespace {

constexpr size_t kStreams = 4;
constexpr size_t kWords = 8;  // Of each stream's state.
constexpr size_t kBursts = 150;
// NVIDIA's driver would block the caller of a stream that is held with many more.
constexpr uint32_t kLongestBurst = 600;

using Streams = std::array<CUstream, kStreams>;

class RandomWork {
 public:
  RandomWork(const Setup& setup, const Streams& streams, uint32_t seed)
      : kernels_{setup["mix"], setup["count"], setup["bounded"], setup["twist"]}, dice_(seed) {
    for (size_t i = 0; i < kStreams; ++i)
      lanes_[i] = {streams[i], Upload(Counting(kWords)), NewEvent()};
  }

  // Returns all that was logged, and then the streams' states.
  Words Run(bool overlapping) {
    for (size_t burst = 0; burst < kBursts; ++burst) {
      const Lane& lane = lanes_[Below(kStreams)];
      const bool held = Below(2) == 0;  // Then the whole burst is a backlog.
      if (held) MUST(cuLaunchHostFunc(lane.stream, Hold, &holds_[burst]));
      Burst(lane);
      holds_[burst] = true;
      if (Below(8) == 0 || !overlapping) MUST(cuStreamSynchronize(lane.stream));
      if (const Lane& other = lanes_[Below(kStreams)]; &other != &lane) Borrow(lane, other);
      if (!overlapping) MUST(cuCtxSynchronize());
    }
    MUST(cuCtxSynchronize());
    Words all = Download(log_, logged_);
    for (const Lane& lane : lanes_) {
      for (const uint32_t word : Download(lane.state, kWords)) all.push_back(word);
    }
    return all;
  }

 private:
  struct Lane {
    CUstream stream;
    CUdeviceptr state;
    CUevent event;
  };

  static void Hold(void* open) {
    while (!*static_cast<std::atomic<bool>*>(open)) std::this_thread::yield();
  }

  uint32_t Below(size_t end) { return dice_() % end; }

  void Burst(const Lane& lane) {
    // A few periods come again and again, and the last is as good as none.
    constexpr std::array<uint32_t, 5> kPeriods = {1, 5, 7, 50, kLongestBurst};
    const uint32_t period = kPeriods[Below(kPeriods.size())];
    std::mt19937 same(period == kLongestBurst ? dice_() : period);
    Words order(period);
    for (uint32_t& kernel : order) kernel = same() % kernels_.size();

    const bool interrupted = Below(3) == 0;
    for (uint32_t i = Below(period), end = i + Below(kLongestBurst); i < end; ++i) {
      Launch(lane, order[i % period]);
      if (interrupted && Below(40) == 0) Interrupt(lane);
    }
  }

  void Launch(const Lane& lane, uint32_t kernel) {
    const CUdeviceptr word = lane.state + 4 * uint64_t{Below(kWords)};
    const uint32_t value = dice_();
    const Shape many = {1 + Below(3), 1 + Below(5)};
    MUST(kernel == 0   ? scenario::Launch(kernels_[0], {}, lane.stream, word, value)
         : kernel == 3 ? scenario::Launch(kernels_[3], {1, 1 + value % uint32_t{kWords}},
                                          lane.stream, value, lane.state)
                       : scenario::Launch(kernels_[kernel], many, lane.stream, word));
  }

  // A word is logged before anything overwrites it.
  CUdeviceptr LogAWord(const Lane& lane) {
    const CUdeviceptr word = lane.state + 4 * uint64_t{Below(kWords)};
    MUST(cuMemcpyDtoDAsync(log_ + 4 * logged_++, word, 4, lane.stream));
    return word;
  }

  void Interrupt(const Lane& lane) {
    const CUdeviceptr word = LogAWord(lane);
    if (Below(2) == 0) MUST(cuMemsetD32Async(word, dice_(), 1, lane.stream));
    if (Below(2) == 0) MUST(cuEventRecord(lane.event, lane.stream));
  }

  // One stream takes a word of the other's, which waits for that.
  void Borrow(const Lane& lane, const Lane& other) {
    MUST(cuEventRecord(other.event, other.stream));
    MUST(cuStreamWaitEvent(lane.stream, other.event, 0));
    MUST(cuMemcpyDtoDAsync(LogAWord(lane), other.state, 4, lane.stream));
    MUST(cuEventRecord(lane.event, lane.stream));
    MUST(cuStreamWaitEvent(other.stream, lane.event, 0));
  }

  const std::array<CUfunction, 4> kernels_;
  std::mt19937 dice_;
  std::array<Lane, kStreams> lanes_ = {};
  std::array<std::atomic<bool>, kBursts> holds_ = {};
  const CUdeviceptr log_ = Upload(Words(kBursts * kLongestBurst));
  size_t logged_ = 0;
};

SCENARIO(RandomWork) {
  const Setup setup;
  for (const char* name : {"mix", "count", "bounded", "twist"}) MUST(cuFuncLoad(setup[name]));
  Streams streams;
  for (CUstream& stream : streams) stream = NewStream();
  // Outboard is sure to build a stream's graphs only while the others are idle, so that comes
  // first.
  for (const bool overlapping : {false, true}) {
    for (const uint32_t seed : {1, 2}) {
      const Words words = RandomWork(setup, streams, seed).Run(overlapping);
      SHOW(words.size());
      SHOW(Checksum(words));
    }
  }
  // A test may want to look at the session.
  for (std::puts("done"), std::fflush(stdout); std::getchar() != EOF;) {
  }
}

}  // namespace
}  // namespace outboard::scenario

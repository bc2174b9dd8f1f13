// Many losses in one process. See recovery.h.

#include <algorithm>
#include <atomic>
#include <filesystem>
#include <random>
#include <thread>
#include <vector>

#include "tests/compat/scenarios/recovery.h"

namespace outboard::scenario::recovery {
namespace {

// The process's descriptors and threads, and the device memory that its session can still have.
Words ResourcesInUse() {
  const auto entries = [](const char* folder) {
    return static_cast<uint32_t>(
        std::ranges::distance(std::filesystem::directory_iterator(folder)));
  };
  size_t free = 0;
  MUST(cuMemGetInfo(&free, nullptr));
  return {entries("/proc/self/fd"), entries("/proc/self/task"), static_cast<uint32_t>(free >> 20)};
}

SCENARIO(OwnRecoveredOften) {
  Trap trap;
  Words early;
  for (uint32_t loss = 1; loss <= 100; ++loss) {
    CUstream stream = NewStream(CU_STREAM_DEFAULT);
    CUevent event = NewEvent();
    CUdeviceptr block = 0;
    MUST(cuMemAlloc(&block, 5 << 20));
    trap.Set(stream);
    MUST(cuEventRecord(event, stream));
    trap.Spring();
    MUST(cuMemFree(block));
    MUST(cuEventDestroy(event));
    MUST(cuStreamDestroy(stream));
    Trap::Hear();
    MUST(trap.Count());
    INSIST(Download(trap.scratch), Words{loss});
    if (loss == 3) early = ResourcesInUse();
  }
  INSIST(ResourcesInUse(), early);
}

// Each thread counts in a word of its own, while some of them also launch kernels that fault. The
// model: if a wait succeeds, and no call has failed since the word was read, then every launch
// since has run. After a failure, any number of those may have. A loss fails each thread only once.
SCENARIO(OwnRecoveredAtRandom) {
  constexpr int kThreads = 4, kSteps = 300;
  const Trap trap;
  std::atomic<int> faults = 0, failures = 0;
  std::vector<CUdeviceptr> words;
  std::vector<CUstream> streams;
  for (int i = 0; i < kThreads; ++i) {
    words.push_back(Upload({0}));
    streams.push_back(i == 0 ? nullptr : NewStream(i == 1 ? 0 : CU_STREAM_NON_BLOCKING));
  }
  const auto work = [&](int index) {
    MUST(cuCtxSetCurrent(trap.context));
    std::mt19937 random(std::stoul(Arguments().at(2)) * kThreads + index);
    CUstream stream = streams[index];
    const CUdeviceptr word = words[index];
    CUevent event = NewEvent();
    uint32_t least = 0, most = 0;
    uint32_t queued = 0;  // Since the last failure or the last wait.
    int own_failures = 0;
    const auto succeeds = [&](CUresult result) {
      if (result == CUDA_SUCCESS) return true;
      INSIST(result, CUDA_ERROR_ILLEGAL_ADDRESS);
      INSIST(++own_failures <= faults, true);
      ++failures;
      queued = 0;
      return false;
    };
    const auto settle = [&](CUresult result) {
      if (succeeds(result)) least += std::exchange(queued, 0);
      return result == CUDA_SUCCESS;
    };
    for (int step = 0; step < kSteps; ++step) {
      const unsigned choice = random() % 100;
      if (choice < 2) {
        ++faults;
        succeeds(Launch(trap.mix, {}, stream, kNowhere, 1));
      } else if (choice < 50) {
        ++most;
        if (succeeds(Launch(trap.count, {}, stream, word))) ++queued;
      } else if (choice < 60) {
        settle(cuStreamSynchronize(stream));
      } else if (choice < 75) {
        MUST(cuEventRecord(event, stream));
        const CUresult result = choice < 65 ? cuEventSynchronize(event) : cuEventQuery(event);
        if (result != CUDA_ERROR_NOT_READY) settle(result);
      } else if (choice < 80) {
        MUST(cuEventDestroy(std::exchange(event, NewEvent())));
      } else if (uint32_t value = 0; settle(cuMemcpyDtoHAsync(&value, word, 4, stream))) {
        INSIST(value, std::clamp(value, least, most));
        least = most = value;
      }
    }
  };
  std::vector<std::jthread> threads;
  threads.reserve(kThreads);
  for (int i = 0; i < kThreads; ++i) threads.emplace_back(work, i);
  threads.clear();
  INSIST(failures > 0, true);
}

}  // namespace
}  // namespace outboard::scenario::recovery

// What the drop-in must see to itself, as its callbacks, staged copies and legacy stream are not
// the driver's. test_drop_in.py says what these must print.

#include <pthread.h>

#include <atomic>
#include <chrono>
#include <filesystem>
#include <memory>
#include <thread>
#include <utility>

#include "tests/compat/scenarios/scenario.h"

namespace outboard::scenario {
namespace {

using namespace std::chrono_literals;  // NOLINT(google-build-using-namespace)

// Holds a stream with a callback until its own end, or for ten seconds.
class HostGate {
 public:
  explicit HostGate(CUstream stream) {
    const auto hold = [](void* data) {
      auto& gate = *static_cast<HostGate*>(data);
      for (int i = 0; i < 10'000 && !gate.open_; ++i) std::this_thread::sleep_for(1ms);
      gate.passed_ = true;
    };
    MUST(cuLaunchHostFunc(stream, hold, this));
  }
  HostGate(const HostGate&) = delete;
  ~HostGate() {
    open_ = true;
    MUST(cuCtxSynchronize());
  }

  bool passed() const { return passed_; }

 private:
  std::atomic<bool> open_ = false, passed_ = false;
};

void Delay(CUstream stream) {
  MUST(cuLaunchHostFunc(
      stream, [](void*) { std::this_thread::sleep_for(300ms); }, nullptr));
}

SCENARIO(OwnBlockingStreams) {
  const Setup setup;
  const CUdeviceptr word = Upload({0});
  for (const bool destroy : {false, true}) {
    MUST(cuMemsetD32(word, 0, 1));
    CUstream held = NewStream(CU_STREAM_DEFAULT), other = NewStream(CU_STREAM_DEFAULT);
    const HostGate gate(held);
    CALL(destroy ? cuStreamDestroy(held) : cuStreamQuery(nullptr));
    MUST(cuMemsetD32Async(word, 1, 1, other));
    MUST(cuStreamSynchronize(other));
    SHOW(gate.passed());
  }
}

SCENARIO(OwnStagedCopies) {
  const Setup setup;
  CUstream stream = NewStream();
  Words host(4);
  MUST(cuMemHostRegister(host.data(), 16, 0));
  const CUdeviceptr word = Upload({7});
  Delay(stream);
  MUST(cuMemcpyDtoHAsync(host.data(), word, 4, stream));
  {
    const std::jthread waiter([&] { MUST(cuCtxSynchronize_v2(setup.context)); });
    std::this_thread::sleep_for(50ms);
    CALL(cuMemFreeAsync(word, stream));
    SHOW(host[0]);
  }

  CUlibrary library = nullptr;
  CUdeviceptr table = 0;
  MUST(cuLibraryLoadData(&library, ModuleImage().data(), nullptr, nullptr, 0, nullptr, nullptr, 0));
  MUST(cuLibraryGetGlobal(&table, nullptr, library, "table"));
  Delay(stream);
  MUST(cuMemcpyDtoHAsync(host.data(), table, 16, stream));
  CALL(cuLibraryUnload(library));
  SHOW(host[3]);
  CALL(cuStreamSynchronize(stream));
}

// Each way to free host memory, while another context has yet to copy into it.
SCENARIO(OwnCopiesOfAnothersMemory) {
  constexpr size_t kSize = 32 << 20;
  const Setup setup;
  CUstream stream = NewStream();
  const CUdeviceptr source = Upload(Words(kSize / 4, 7));
  const auto copy_into = [&](void* host) {
    Delay(stream);
    MUST(cuMemcpyDtoHAsync(host, source, kSize, stream));
  };
  CUcontext owner = nullptr;
  void *freed = nullptr, *left = nullptr;
  Words registered(kSize / 4);
  MUST(cuCtxCreate(&owner, nullptr, 0, 0));
  MUST(cuMemAllocHost(&freed, kSize));
  MUST(cuMemAllocHost(&left, kSize));
  MUST(cuMemHostRegister(registered.data(), kSize, CU_MEMHOSTREGISTER_PORTABLE));
  copy_into(registered.data());
  CALL(cuMemHostUnregister(registered.data()));
  SHOW(registered.back());
  copy_into(freed);
  CALL(cuMemFreeHost(freed));
  copy_into(left);
  CALL(cuCtxDestroy(owner));
  CALL(cuStreamSynchronize(stream));
}

// One thread fills rows again and again, each time with another number. The other looks at them in
// the same stream, by a copy and by a callback.
SCENARIO(OwnTwoThreadsInOneStream) {
  constexpr size_t kPitch = 16, kRows = 64, kWords = kPitch * kRows;
  struct Look {
    const volatile uint32_t* words;
    int torn;
  };
  const Setup setup;
  CUstream stream = NewStream();
  void *rows = nullptr, *copy = nullptr;
  MUST(cuMemAllocHost(&rows, 4 * kWords));
  MUST(cuMemAllocHost(&copy, 4 * kWords));
  const CUdeviceptr on_device = Upload(Words(kWords));
  const std::jthread filler([&](const std::stop_token& stop) {
    MUST(cuCtxSetCurrent(setup.context));
    for (uint32_t number = 1; !stop.stop_requested(); ++number) {
      MUST(cuMemsetD2D32Async(on_device, 4 * kPitch, number, 1, kRows, stream));
      MUST(cuMemsetD32Async(AddressOf(rows), number, kWords, stream));
      if (number % 8 == 0) MUST(cuStreamSynchronize(stream));
    }
  });
  const auto watch = [](void* data) {
    Look& look = *static_cast<Look*>(data);
    const uint32_t before = look.words[0];
    std::this_thread::sleep_for(100us);
    look.torn += look.words[0] != before;
  };
  Look look{static_cast<uint32_t*>(rows), 0};
  const auto* const copied = static_cast<uint32_t*>(copy);
  int torn_copies = 0;
  for (int round = 0; round < 1000; ++round) {
    MUST(cuLaunchHostFunc(stream, watch, &look));
    MUST(cuMemcpyDtoHAsync(copy, on_device, 4 * kWords, stream));
    MUST(cuStreamSynchronize(stream));
    torn_copies += copied[0] != copied[kWords - kPitch];
  }
  SHOW(look.torn);
  SHOW(torn_copies);
}

// The stream's queue is full, so there is always a thread that waits in it.
SCENARIO(OwnCallbackAmongBusyThreads) {
  constexpr size_t kSize = 256 << 10;
  const Setup setup;
  const CUdeviceptr block = Upload(Words(kSize / 4));
  const auto patience = std::chrono::steady_clock::now() + 30s;
  std::atomic<int> fills = 0;
  std::atomic<bool> gave_up = false;
  const auto fill = [&](const std::stop_token& stop) {
    MUST(cuCtxSetCurrent(setup.context));
    for (; !stop.stop_requested() && !gave_up; ++fills) {
      MUST(cuMemsetD8Async(block, 1, kSize, nullptr));
      if (std::chrono::steady_clock::now() > patience) gave_up = true;
    }
  };
  std::jthread fillers[4];
  for (std::jthread& each : fillers) each = std::jthread(fill);
  for (int round = 1; round <= 5; ++round) {
    while (fills < 20'000 + 1000 * round && !gave_up) std::this_thread::sleep_for(1ms);
    MUST(cuLaunchHostFunc(
        nullptr, [](void*) {}, nullptr));
  }
  SHOW(gave_up.load());
}

SCENARIO(OwnQueryBesideFullQueue) {
  const Setup setup;
  const CUdeviceptr word = Upload({0});
  CUfunction mix = setup["mix"];
  CUstream held = NewStream(CU_STREAM_DEFAULT);
  std::atomic<int> launches = 0;
  std::jthread filler, waiter;
  const HostGate gate(held);
  filler = std::jthread([&](const std::stop_token& stop) {
    for (; !stop.stop_requested(); ++launches) MUST(Launch(mix, {}, held, word, 1));
  });
  for (int before = 0; launches == 0 || std::exchange(before, launches) != launches;)
    std::this_thread::sleep_for(100ms);
  filler.request_stop();
  waiter = std::jthread([&] {
    MUST(cuCtxSetCurrent(setup.context));
    MUST(cuStreamSynchronize(nullptr));
  });
  std::this_thread::sleep_for(50ms);
  CALL(cuStreamQuery(nullptr));
  SHOW(gate.passed());
}

SCENARIO(OwnCancelledThread) {
  const Setup setup;
  CUstream stream = NewStream();
  Words host(1);
  const CUdeviceptr word = Upload({7});
  MUST(cuMemHostRegister(host.data(), 4, 0));
  Delay(stream);
  MUST(cuMemcpyDtoHAsync(host.data(), word, 4, stream));
  CUresult results[3] = {CUDA_ERROR_UNKNOWN, CUDA_ERROR_UNKNOWN, CUDA_ERROR_UNKNOWN};
  std::thread([&] {
    Words other(1);
    CUmodule module = nullptr;
    MUST(cuCtxSetCurrent(setup.context));
    pthread_cancel(pthread_self());
    results[0] = cuMemFree(word);
    results[1] = cuModuleLoad(&module, ModulePath().c_str());
    results[2] = cuMemHostRegister(other.data(), 4, 0);
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, nullptr);
  }).join();
  for (const CUresult result : results) CALL(result);
}

// Some other thread is always in a call: first in one long wait, and then in waits that overlap.
SCENARIO(OwnContextsBesideCalls) {
  const Setup setup;
  // A wait that lasts until this is destroyed.
  struct Wait {
    Wait() : stream(NewStream()) {
      const auto hold = [](void* data) {
        Wait& self = *static_cast<Wait*>(data);
        self.started = true;
        self.started.notify_all();
        self.over.wait(false);
      };
      MUST(cuLaunchHostFunc(stream, hold, this));
      thread = std::jthread([this] { MUST(cuStreamSynchronize(stream)); });
      std::this_thread::sleep_for(20ms);
    }
    ~Wait() {
      over = true;
      over.notify_all();
    }
    CUstream stream;
    std::atomic<bool> started = false, over = false;
    std::jthread thread;
  };
  const auto descriptors = [] {
    return std::ranges::distance(std::filesystem::directory_iterator("/proc/self/fd"));
  };
  auto wait = std::make_unique<Wait>();
  const auto before = descriptors();
  for (int life = 0; life < 14; ++life) {
    CUcontext context = nullptr;
    MUST(cuCtxCreate(&context, nullptr, 0, 0));
    Upload(Words(1 << 18));
    MUST(cuCtxDestroy(context));
  }
  for (int i = 0; i < 8; ++i) {
    wait->started.wait(false);  // Callbacks run one at a time, so the next must not get ahead.
    wait = std::make_unique<Wait>();
  }
  SHOW(descriptors() - before);
}

void CountCall(void* count) { ++*static_cast<std::atomic<int>*>(count); }

SCENARIO(OwnManyStreamsWithCallbacks) {
  const Setup setup;
  std::atomic<int> calls = 0;
  for (int i = 0; i < 700; ++i) {
    CUstream stream = NewStream();
    MUST(cuLaunchHostFunc(stream, CountCall, &calls));
    MUST(cuStreamSynchronize(stream));
  }
  SHOW(calls.load());
}

// More than a session has events, and the first holds the others up for a while.
SCENARIO(OwnManyPendingCallbacks) {
  const Setup setup;
  std::vector<CUstream> streams(12);
  for (CUstream& stream : streams) stream = NewStream();
  Delay(streams[0]);
  std::atomic<int> calls = 0;
  for (int i = 0; i < 70'000; ++i) {
    MUST(cuLaunchHostFunc(streams[i % streams.size()], CountCall, &calls));
  }
  MUST(cuCtxSynchronize());
  SHOW(calls.load());
}

SCENARIO(OwnCopyBesideCallback) {
  const Setup setup;
  const CUdeviceptr word = Upload({0});
  CUstream busy = NewStream();
  Gate kernel(setup);
  const HostGate gate(NewStream());
  kernel.Close(busy);
  const uint32_t value = 1;
  MUST(cuMemcpyHtoDAsync(word, &value, 4, busy));
  SHOW(cuStreamQuery(busy) != CUDA_ERROR_NOT_READY);
  kernel.Open();
}

SCENARIO(OwnHugeOffsets) {
  const Setup setup;
  const CUdeviceptr block = Upload(Words(1024));
  CUDA_MEMCPY2D copy = {.srcMemoryType = CU_MEMORYTYPE_DEVICE,
                        .srcDevice = block,
                        .srcPitch = 512,
                        .dstMemoryType = CU_MEMORYTYPE_DEVICE,
                        .dstDevice = block + 2048,
                        .dstPitch = 512,
                        .WidthInBytes = 256,
                        .Height = 2};
  CALL(cuMemcpy2D(&copy));
  copy.srcY = size_t{1} << 55;
  CALL(cuMemcpy2D(&copy));
  copy.srcY = 0;
  copy.dstXInBytes = SIZE_MAX - 7;
  CALL(cuMemcpy2D(&copy));
}

SCENARIO(OwnCreationDuringResets) {
  const Setup setup;
  int survivors = 0;
  for (int life = 0; life < 12; ++life) {
    std::vector<CUevent> events;
    std::atomic<bool> begun = false;
    std::jthread maker([&](const std::stop_token& stop) {
      MUST(cuCtxSetCurrent(setup.context));
      for (CUevent event = nullptr; !stop.stop_requested(); begun = true) {
        if (cuEventCreate(&event, 0) == CUDA_SUCCESS) events.push_back(event);
      }
    });
    while (!begun) std::this_thread::yield();
    MUST(cuDevicePrimaryCtxReset(0));
    maker = {};
    for (CUevent event : events) survivors += cuEventQuery(event) != CUDA_ERROR_INVALID_HANDLE;
    CUcontext context = nullptr;
    MUST(cuDevicePrimaryCtxRetain(&context, 0));
  }
  SHOW(survivors);
}

}  // namespace
}  // namespace outboard::scenario

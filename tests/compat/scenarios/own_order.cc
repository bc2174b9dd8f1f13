// What the drop-in must see to itself, as its callbacks, staged copies and legacy stream are not
// the driver's. test_drop_in.py says what these must print.

#include <atomic>
#include <chrono>
#include <thread>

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

SCENARIO(OwnStagedRowsOnAFullDevice) {
  constexpr size_t kPitch = 8192, kWidth = 8000, kRows = 6000;
  const Setup setup;
  CUdeviceptr rows = 0, rest = 0;
  size_t free = 0;
  MUST(cuMemAlloc(&rows, kPitch * kRows));
  MUST(cuMemGetInfo(&free, nullptr));
  MUST(cuMemAlloc(&rest, free - (20 << 20)));
  Words host(kWidth * kRows / 4, 9);
  MUST(cuMemHostRegister(host.data(), kWidth * kRows, 0));
  const CUDA_MEMCPY2D copy = {.srcMemoryType = CU_MEMORYTYPE_HOST,
                              .srcHost = host.data(),
                              .dstMemoryType = CU_MEMORYTYPE_DEVICE,
                              .dstDevice = rows,
                              .dstPitch = kPitch,
                              .WidthInBytes = kWidth,
                              .Height = kRows};
  CALL(cuMemcpy2DAsync(&copy, NewStream()));
  CALL(cuCtxSynchronize());
  SHOW(Download(rows + kPitch * (kRows - 1)));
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

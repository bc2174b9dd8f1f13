// The runtime's devices and errors, and how it shares a context with the driver.

#include <bit>
#include <cstddef>
#include <cstring>
#include <thread>

#include "tests/compat/scenarios/runtime.h"

namespace outboard::scenario {
namespace {

bool IsActive() {
  unsigned flags = 0;
  int is_active = 0;
  MUST(cuDevicePrimaryCtxGetState(0, &flags, &is_active));
  return is_active != 0;
}

SCENARIO(RuntimeDevices) {
  int number = -1, other = -1;
  unsigned flags = 0;
  size_t limit = 0;
  cudaDeviceProp properties;
  CALL(cudaRuntimeGetVersion(&number));
  SHOW(number / 1000);
  CALL(cudaRuntimeGetVersion(nullptr));
  CALL(cudaDriverGetVersion(&number));
  CALL(cuDriverGetVersion(&other));
  SHOW(number == other);
  CALL(cudaGetDeviceCount(nullptr));
  CALL(cudaGetDeviceCount(&number));
  CALL(cudaGetDevice(&number));
  SHOW(number);
  CALL(cudaGetDeviceProperties(&properties, 0));
  CALL(cudaGetDeviceProperties(&properties, 99));
  CALL(cudaGetDeviceProperties(nullptr, 0));
  CALL(cudaDeviceGetAttribute(&number, cudaDevAttrWarpSize, 0));
  SHOW(number);
  CALL(cudaDeviceGetAttribute(&number, cudaDevAttrWarpSize, -1));
  CALL(cudaGetDeviceFlags(&flags));
  SHOW(flags);
  SHOW(IsActive());
  CALL(cudaSetDevice(99));
  CALL(cudaSetDevice(-1));
  CALL(cudaSetDeviceFlags(0x1000));
  CALL(cudaSetDeviceFlags(cudaDeviceScheduleBlockingSync));
  CALL(cudaSetDevice(0));
  SHOW(IsActive());
  CALL(cudaGetDeviceFlags(&flags));
  SHOW(flags);
  CALL(cudaDeviceSetLimit(cudaLimitStackSize, 4096));
  CALL(cudaDeviceGetLimit(&limit, cudaLimitStackSize));
  SHOW(limit);
  CALL(cudaDeviceSynchronize());
  CALL(cudaDeviceReset());
  SHOW(IsActive());
  CALL(cudaDeviceReset());
  CALL(cudaFree(nullptr));
  SHOW(IsActive());
}

SCENARIO(RuntimeProperties) {
  cudaDeviceProp properties;
  CALL(cudaGetDeviceProperties(&properties, 0));
  SHOW(properties.warpSize);
  SHOW(properties.maxThreadsPerBlock);
  if (!GoOnWithGpu()) return;
  SHOW(std::string(properties.name));
  for (size_t at = offsetof(cudaDeviceProp, totalGlobalMem);
       at < offsetof(cudaDeviceProp, reserved); at += 4) {
    int word = 0;
    std::memcpy(&word, reinterpret_cast<char*>(&properties) + at, 4);
    Report("at " + Text(at), Text(word));
  }
}

SCENARIO(RuntimeErrors) {
  CALL(cudaGetLastError());
  CALL(cudaSetDevice(99));
  CALL(cudaFree(nullptr));
  std::thread([] { CALL(cudaPeekAtLastError()); }).join();
  CALL(cudaPeekAtLastError());
  CALL(cudaMalloc(nullptr, 4));
  CALL(cudaGetLastError());
  CALL(cudaGetLastError());
  CALL(cuMemFree(16));
  CALL(cudaGetLastError());
  const auto show = [](std::initializer_list<int> errors) {
    for (const int error : errors) {
      const auto code = std::bit_cast<cudaError_t>(error);
      Report(cudaGetErrorName(code), cudaGetErrorString(code));
    }
  };
  show({9, 12, 13, 21, 98, 100, 4321});
  if (GoOnWithGpu()) show({0, 1, 2, 101, 209, 400, 600, 700, 701, 710, 719, 801, 900, 901, 999});
}

SCENARIO(RuntimeWithTheDriver) {
  CUcontext current = nullptr, primary = nullptr, own = nullptr;
  CUfunction mix = nullptr;
  RegisterModule();
  uint32_t* word = ToDevice({1});
  CALL(cuCtxGetCurrent(&current));
  CALL(cuDevicePrimaryCtxRetain(&primary, 0));
  SHOW(current == primary);
  CUstream stream = NewStream();
  CALL(cudaGetFuncBySymbol(&mix, &g_on_host.mix));
  CALL(Launch(mix, {}, stream, word, 2));
  CALL(Run(g_on_host.mix, {}, stream, word, 3));
  CALL(cudaStreamSynchronize(stream));
  SHOW(Download(AddressOf(word)));
  CALL(cuMemFree(AddressOf(word)));

  CALL(cuCtxCreate(&own, nullptr, 0, 0));
  word = ToDevice({1});
  CALL(Run(g_on_host.mix, {}, nullptr, word, 2));
  SHOW(ToHost(word));
  CALL(cuPointerGetAttribute(&current, CU_POINTER_ATTRIBUTE_CONTEXT, AddressOf(word)));
  SHOW(current == own);
  CALL(cudaSetDevice(0));
  CALL(cuCtxGetCurrent(&current));
  SHOW(current == primary);
  std::thread([&] {
    CALL(cudaDeviceSynchronize());
    CALL(cuCtxGetCurrent(&current));
  }).join();
  SHOW(current == primary);
}

SCENARIO(RuntimeFault) {
  void* pointer = nullptr;
  RegisterModule();
  DOOMED(Run(g_on_host.mix, {}, nullptr, PointerTo(16), 1));
  CALL(cudaDeviceSynchronize());
  CALL(cudaGetLastError());
  CALL(cudaGetLastError());
  CALL(cudaMalloc(&pointer, 4));
  CALL(Run(g_on_host.mix, {}, nullptr, PointerTo(16), 1));
  CALL(cudaStreamQuery(nullptr));
}

}  // namespace
}  // namespace outboard::scenario

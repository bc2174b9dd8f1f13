// Which threads and calls report a loss. See recovery.h.

#include <cstdint>

#include "tests/compat/scenarios/recovery.h"
#include "tests/compat/scenarios/runtime.h"

// NOLINTBEGIN(clang-diagnostic-reserved-identifier,readability-identifier-naming)
extern "C" {
unsigned __cudaPushCallConfiguration(dim3, dim3, size_t, cudaStream_t);
cudaError_t __cudaPopCallConfiguration(dim3*, dim3*, size_t*, void*);
}
// NOLINTEND(clang-diagnostic-reserved-identifier,readability-identifier-naming)

namespace outboard::scenario::recovery {
namespace {

// As nvcc's code for <<<1, 1>>> does it.
void LaunchUnchecked(uint32_t* word) {
  dim3 grid, block;
  size_t shared_bytes = 0;
  cudaStream_t stream = nullptr;
  __cudaPushCallConfiguration(1, 1, 0, nullptr);
  __cudaPopCallConfiguration(&grid, &block, &shared_bytes, &stream);
  Run(g_on_host.mix, {}, stream, word, 1);
}

// The third argument is limits_global.cu's module. Any kernel may have the address of its global.
SCENARIO(OwnRecoveredUncheckedUseOfLostState) {
  RegisterModule();
  Trap trap;
  CUmodule module = nullptr;
  CUdeviceptr vast = 0;
  MUST(cuModuleLoad(&module, Arguments().at(2).c_str()));
  MUST(cuModuleGetGlobal(&vast, nullptr, module, "vast"));
  uint32_t* word = ToDevice({1});
  for (const bool asks : {false, true}) {
    MUST(trap.Count());
    trap.Lose();
    LaunchUnchecked(word);
    LaunchUnchecked(word);
    if (!asks) INSIST(cudaDeviceSynchronize(), cudaErrorUnknown);
    INSIST(cudaGetLastError(), cudaErrorUnknown);
    MUST(cudaDeviceSynchronize());
    INSIST(ToHost(word), Words{1});
  }
}

SCENARIO(OwnRecoveredRuntime) {
  RegisterModule();
  Trap trap;
  const auto error = static_cast<cudaError_t>(ErrorOfTheLoss());
  uint32_t *word = ToDevice({1}), factor = 6;
  MUST(cudaMemcpyToSymbol(&g_on_host.factor, &factor, 4));
  trap.Set(nullptr);
  trap.Spring();
  INSIST(cudaDeviceSynchronize(), error);
  INSIST(cudaPeekAtLastError(), error);
  if (RecoversItself()) INSIST(cudaGetLastError(), error);
  if (!RecoversItself()) MUST(AskForRecovery());
  MUST(cudaGetLastError());
  factor = 0;
  MUST(cudaMemcpyFromSymbol(&factor, &g_on_host.factor, 4));
  INSIST(factor, 6);

  // A launch with no result must not use the report up. Only the last error or a wait may.
  Helper other(trap.context);
  for (const bool asks : {false, true}) {
    other.Do([&] { return trap.Lose(), CUDA_SUCCESS; });
    LaunchUnchecked(word);
    LaunchUnchecked(word);
    if (!asks) INSIST(cudaDeviceSynchronize(), error);
    INSIST(cudaGetLastError(), error);
    MUST(cudaDeviceSynchronize());
    INSIST(ToHost(word), Words{1});
  }
  LaunchUnchecked(word);
  INSIST(ToHost(word), Words{32});
}

SCENARIO(OwnRecoveredThreads) {
  Trap trap;
  const CUresult error = ErrorOfTheLoss();
  CUstream stream = NewStream();
  CUevent event = NewEvent();
  Helper owner(trap.context), taker(trap.context), allocator(trap.context);
  trap.Set(stream);
  MUST(owner.Do([&] { return trap.Count(stream); }));
  MUST(cuEventRecord(event, stream));
  trap.Spring();
  Trap::Hear();

  const auto wait = [&] { return cuStreamSynchronize(stream); };
  INSIST(owner.Do(wait), error);
  MUST(owner.Do(wait));
  INSIST(taker.Do([&] { return cuEventQuery(event); }), CUDA_ERROR_NOT_READY);
  INSIST(taker.Do([&] { return cuEventSynchronize(event); }), error);
  MUST(taker.Do([&] { return cuEventQuery(event); }));
  CUdeviceptr address = 0;
  MUST(allocator.Do([&] { return cuMemAlloc(&address, 4); }));
  MUST(allocator.Do([&] { return cuEventRecord(event, stream); }));
  MUST(allocator.Do([&] { return cuMemFree(address); }));
  INSIST(allocator.Do([&] { return trap.Count(stream); }), error);
  MUST(allocator.Do([&] { return trap.Count(stream); }));
  MUST(Helper(trap.context).Do(wait));
  INSIST(Download(trap.scratch), Words{1});
  if (!RecoversItself()) return;

  // No thread has heard of this loss, so a thread that appears afterwards does.
  trap.Set(stream);
  trap.Spring();
  MUST(cuMemFree(trap.scratch));
  MUST(cuMemAlloc(&address, 4));
  INSIST(Helper(trap.context).Do(wait), error);
  MUST(Helper(trap.context).Do(wait));
  INSIST(wait(), error);
}

SCENARIO(OwnRecoveredAutograd) {
  Trap trap;
  Helper autograd(trap.context, "pt_autograd_0");
  const auto pass = [&] { return cuStreamSynchronize(nullptr); };
  MUST(autograd.Do(pass));
  trap.Lose();
  MUST(autograd.Do(pass));

  trap.Set(nullptr);
  trap.Spring();
  INSIST(autograd.Do(pass), ErrorOfTheLoss());
  MUST(pass());

  // With a second thread that may have called backward(), each hears for itself.
  Helper second(trap.context);
  MUST(second.Do(pass));
  trap.Set(nullptr);
  trap.Spring();
  INSIST(autograd.Do(pass), ErrorOfTheLoss());
  INSIST(pass(), ErrorOfTheLoss());
  INSIST(second.Do(pass), ErrorOfTheLoss());
}

SCENARIO(OwnRecoveredPoller) {
  Trap trap;
  CUstream stream = NewStream();
  CUevent event = NewEvent();
  trap.Set(stream);
  MUST(cuEventRecord(event, stream));
  trap.Spring();
  int polls = 0;
  CUresult result = CUDA_ERROR_NOT_READY;
  for (; result == CUDA_ERROR_NOT_READY; ++polls) {
    result = polls % 2 == 0 ? cuEventQuery(event) : cuStreamQuery(stream);
    usleep(1000);
  }
  INSIST(result, ErrorOfTheLoss());
  INSIST(polls >= 40, true);
  MUST(cuEventQuery(event));
  MUST(cuStreamQuery(stream));
}

// What PyTorch calls in destructors. With a third argument, the test ends the server instead.
SCENARIO(OwnRecoveredDestructors) {
  Trap trap;
  const bool is_final = Arguments().size() > 2;
  const CUresult error = is_final ? CUDA_ERROR_DEVICE_UNAVAILABLE : ErrorOfTheLoss();
  CUstream stream = NewStream(CU_STREAM_DEFAULT), spare = NewStream();
  CUevent event = NewEvent(), made = nullptr;
  const CUdeviceptr block = Upload({1}), second = Upload({2});
  void* pinned = nullptr;
  CUmodule module = nullptr;
  CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_ACTIVE;
  MUST(cuMemAllocHost(&pinned, 4));
  MUST(cuModuleLoad(&module, ModulePath().c_str()));
  trap.Set(stream);
  trap.Spring();

  MUST(cuMemFree(block));
  MUST(cuMemFreeHost(pinned));
  MUST(cuMemFreeAsync(second, spare));
  MUST(cuEventDestroy(event));
  MUST(cuStreamDestroy(spare));
  MUST(cuEventCreate(&made, CU_EVENT_DISABLE_TIMING));
  MUST(cuStreamIsCapturing(stream, &status));
  INSIST(status, CU_STREAM_CAPTURE_STATUS_NONE);
  MUST(cuEventRecord(made, stream));
  MUST(cuStreamWaitEvent(nullptr, made, 0));
  MUST(cuModuleUnload(module));
  INSIST(cuEventQuery(made), CUDA_ERROR_NOT_READY);
  INSIST(cuMemFree(second), CUDA_ERROR_INVALID_VALUE);

  INSIST(trap.Count(), error);
  INSIST(trap.Count(), is_final ? error : CUDA_SUCCESS);
  INSIST(cuEventSynchronize(made), is_final ? error : CUDA_SUCCESS);
  INSIST(AskForRecovery(), is_final ? error : CUDA_SUCCESS);
}

// The test lets no worker start at first, and allows it again at the second wait.
SCENARIO(OwnRecoveredLate) {
  Trap trap;
  CUevent made = nullptr;
  MUST(trap.Count());
  MUST(cuCtxSynchronize());
  AwaitTheTest();
  INSIST(AskForRecovery() != CUDA_SUCCESS, true);
  INSIST(trap.Count(), ErrorOfTheLoss());
  INSIST(cuCtxSynchronize(), ErrorOfTheLoss());
  MUST(cuEventCreate(&made, 0));
  MUST(cuEventRecord(made, nullptr));
  AwaitTheTest();
  while (trap.Count() != CUDA_SUCCESS) usleep(50'000);
  MUST(cuEventRecord(made, nullptr));
  MUST(cuEventSynchronize(made));
  INSIST(Download(trap.scratch), Words{2});
}

}  // namespace
}  // namespace outboard::scenario::recovery

#include "client/cuda/runtime/thread.h"

namespace outboard::cuda::runtime {

CUresult CurrentDevice(CUdevice* device) {
  CUcontext current = nullptr;
  RETURN_IF_FAILED(cuCtxGetCurrent(&current));
  return current != nullptr ? cuCtxGetDevice(device) : Answer(device, 0);
}

// The runtime never releases a primary context, so it does not matter how often it retains one.
CUresult EnsureContext() {
  unsigned flags = 0;
  if (g_thread.has_started && cuCtxGetFlags(&flags) == CUDA_SUCCESS) return CUDA_SUCCESS;

  CUcontext current = nullptr, primary = nullptr;
  CUdevice device = 0;
  int is_active = 0;
  RETURN_IF_FAILED(cuInit(0));
  RETURN_IF_FAILED(cuCtxGetCurrent(&current));
  RETURN_IF_FAILED(CurrentDevice(&device));
  RETURN_IF_FAILED(cuDevicePrimaryCtxGetState(device, &flags, &is_active));
  const bool is_programs_own =
      current != nullptr && is_active == 0 && cuCtxGetFlags(&flags) == CUDA_SUCCESS;
  if (!is_programs_own) {
    RETURN_IF_FAILED(cuDevicePrimaryCtxRetain(&primary, device));
    if (current == nullptr) RETURN_IF_FAILED(cuCtxSetCurrent(primary));
    if (current != nullptr && current != primary)
      RETURN_IF_FAILED(cuDevicePrimaryCtxRelease(device));
  }
  g_thread.has_started = true;
  return CUDA_SUCCESS;
}

}  // namespace outboard::cuda::runtime

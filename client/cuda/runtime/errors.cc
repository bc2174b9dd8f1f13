// The last error, and the words for errors.

#include <array>
#include <cstdio>
#include <utility>

#include "client/cuda/common/print.h"
#include "client/cuda/common/recovery_link.h"
#include "client/cuda/common/refusal_link.h"
#include "client/cuda/runtime/entry.h"

namespace outboard::cuda::runtime {
namespace {

// Programs print these, so they are as NVIDIA's. The driver has the texts of its own failures.
const char* OwnText(int error) {
  switch (error) {
    case cudaErrorInvalidConfiguration:
      return "invalid configuration argument";
    case cudaErrorInvalidPitchValue:
      return "invalid pitch argument";
    case cudaErrorInvalidSymbol:
      return "invalid device symbol";
    case cudaErrorInvalidMemcpyDirection:
      return "invalid copy direction for memcpy";
    case cudaErrorInvalidDeviceFunction:
      return "invalid device function";
    case cudaErrorNoDevice:
      return "no CUDA-capable device is detected";
    default:
      return nullptr;
  }
}

constexpr char kUnknown[] = "unrecognized error code";

}  // namespace

cudaError_t Unsupported::Refuse() {
  if (!said_.exchange(true)) {
    std::array<char, 200> line = {};
    std::snprintf(line.data(), line.size(), "outboard: %s is not supported\n", what_);
    Print(stderr, line.data());
  }
  return cudaErrorNotSupported;
}

EXPORTED cudaError_t cudaPeekAtLastError() {
  cudaError_t& last = g_thread.last_error;
  if (last != cudaSuccess && !outboard_drop_in_show_last_error(As<CUresult>(last)))
    last = cudaSuccess;
  return last;
}

EXPORTED cudaError_t cudaGetLastError() {
  if (g_thread.last_error == cudaSuccess) return cudaSuccess;
  cudaPeekAtLastError();
  return std::exchange(g_thread.last_error, cudaSuccess);
}

EXPORTED const char* cudaGetErrorName(cudaError_t error) {
  const char* name = NameOf(NumberOf(error));
  return name != nullptr ? name : kUnknown;
}

EXPORTED const char* cudaGetErrorString(cudaError_t error) {
  const char* text = OwnText(NumberOf(error));
  if (text == nullptr && static_cast<unsigned>(NumberOf(error)) <= CUDA_ERROR_UNKNOWN)
    cuGetErrorString(As<CUresult>(error), &text);
  return text != nullptr ? text : cudaGetErrorName(error);
}

}  // namespace outboard::cuda::runtime

int outboard_drop_in_refuse(const char* function, bool is_first) {
  using outboard::cuda::runtime::Unsupported;
  if (is_first) Unsupported(function).Refuse();
  return outboard::cuda::runtime::Leave(cudaErrorNotSupported);
}

// The driver's linker. A CPU module is whole already, so it takes one and gives it back.

#include <cuda.h>

#include <memory>
#include <string>

#include "server/cpu_driver/function.h"

namespace outboard::cpu {
namespace {

struct Link {
  std::string image;
};

auto& Links() { return Singleton<Handles<CUlinkState, Link>>(); }

}  // namespace

extern "C" {

CUresult cuLinkCreate(unsigned, CUjit_option*, void**, CUlinkState* state) {
  Context* context = nullptr;
  RETURN_IF_FAILED(CurrentContext(&context));
  if (state == nullptr) return CUDA_ERROR_INVALID_VALUE;
  *state = Links().Add(std::make_shared<Link>());
  return CUDA_SUCCESS;
}

CUresult cuLinkAddData(CUlinkState state, CUjitInputType type, void* data, size_t size, const char*,
                       unsigned, CUjit_option*, void**) {
  std::shared_ptr<Link> link;
  RETURN_IF_FAILED(Find(Links(), state, &link));
  if (data == nullptr || size == 0) return CUDA_ERROR_INVALID_VALUE;
  if (type != CU_JIT_INPUT_CUBIN) return CUDA_ERROR_NO_BINARY_FOR_GPU;
  if (!link->image.empty()) return CUDA_ERROR_NOT_SUPPORTED;
  link->image.assign(static_cast<const char*>(data), size);
  return CUDA_SUCCESS;
}

CUresult cuLinkComplete(CUlinkState state, void** image, size_t* size) {
  std::shared_ptr<Link> link;
  RETURN_IF_FAILED(Find(Links(), state, &link));
  if (image == nullptr || link->image.empty()) return CUDA_ERROR_INVALID_VALUE;
  *image = link->image.data();
  if (size != nullptr) *size = link->image.size();
  return CUDA_SUCCESS;
}

CUresult cuLinkDestroy(CUlinkState state) {
  return Links().Remove(state) == nullptr ? CUDA_ERROR_INVALID_HANDLE : CUDA_SUCCESS;
}

}  // extern "C"
}  // namespace outboard::cpu

// Contexts, each thread's stack of them, and their limits.

#include "client/cuda/driver/context.h"
#include "cuda_api.inc.h"
#include "outboard/driver.h"

namespace outboard::cuda {

CUresult api::CtxCreateV2(CUcontext* handle, unsigned flags, CUdevice ordinal) {
  Device* device = nullptr;
  RETURN_IF_FAILED(ThisProcess().FindDevice(ordinal, &device));
  if (handle == nullptr) return CUDA_ERROR_INVALID_VALUE;
  Context& context = Context::Add(*device, /*primary=*/false);
  CUresult result = context.SetFlags(flags);
  if (result == CUDA_SUCCESS) result = context.Retain();
  if (result != CUDA_SUCCESS) {
    ThisProcess().contexts.Remove(context.handle());
    return result;
  }
  ThisThread().contexts.push_back(&context);
  return Answer(handle, context.handle());
}

CUresult api::CtxCreateV3(CUcontext* handle, CUexecAffinityParam*, int affinities, unsigned flags,
                          CUdevice ordinal) {
  return affinities != 0 ? NotSupported("a context with an execution affinity")
                         : CtxCreateV2(handle, flags, ordinal);
}

// Note: Each is a session. Execution affinity and CIG are not supported.
CUresult api::CtxCreate(CUcontext* handle, CUctxCreateParams* parameters, unsigned flags,
                        CUdevice ordinal) {
  const CUctxCreateParams given = parameters != nullptr ? *parameters : CUctxCreateParams{};
  if (given.cigParams != nullptr) return NotSupported("a context in CIG mode");
  return CtxCreateV3(handle, given.execAffinityParams, given.numExecAffinityParams, flags, ordinal);
}

CUresult api::CtxDestroy(CUcontext handle) {
  if (handle == nullptr) return CUDA_ERROR_INVALID_VALUE;
  Context* context = nullptr;
  RETURN_IF_FAILED(FindContext(handle, &context));
  if (context->primary()) return CUDA_ERROR_INVALID_CONTEXT;
  context->Reset();
  std::vector<Context*>& stack = ThisThread().contexts;
  if (!stack.empty() && stack.back() == context) stack.pop_back();
  return CUDA_SUCCESS;
}

CUresult api::CtxPushCurrent(CUcontext handle) {
  if (handle == nullptr) return CUDA_ERROR_INVALID_VALUE;
  Context* context = ThisProcess().contexts.Find(handle);
  if (context == nullptr) return CUDA_ERROR_INVALID_CONTEXT;
  ThisThread().contexts.push_back(context);
  return CUDA_SUCCESS;
}

CUresult api::CtxPopCurrent(CUcontext* handle) {
  std::vector<Context*>& stack = ThisThread().contexts;
  if (stack.empty()) return CUDA_ERROR_INVALID_CONTEXT;
  AnswerIfAsked(handle, stack.back()->handle());
  stack.pop_back();
  return CUDA_SUCCESS;
}

CUresult api::CtxSetCurrent(CUcontext handle) {
  Context* context = ThisProcess().contexts.Find(handle);
  if (handle != nullptr && context == nullptr) return CUDA_ERROR_INVALID_CONTEXT;
  std::vector<Context*>& stack = ThisThread().contexts;
  if (!stack.empty()) stack.pop_back();
  if (context != nullptr) stack.push_back(context);
  return CUDA_SUCCESS;
}

CUresult api::CtxGetCurrent(CUcontext* handle) {
  const std::vector<Context*>& stack = ThisThread().contexts;
  return Answer(handle, stack.empty() ? nullptr : stack.back()->handle());
}

CUresult api::CtxGetDevice(CUdevice* device, CUcontext handle) {
  Context* context = nullptr;
  // The driver answers also after a reset.
  if (const CUresult found = FindContext(handle, &context);
      context == nullptr || !context->primary())
    RETURN_IF_FAILED(found);
  return Answer(device, context->device().ordinal);
}

CUresult api::CtxGetDeviceV1(CUdevice* device) { return CtxGetDevice(device, nullptr); }

CUresult api::CtxGetId(CUcontext handle, unsigned long long* id) {
  Instance* instance = nullptr;
  RETURN_IF_FAILED(FindInstance(handle, &instance));
  return Answer(id, instance->id());
}

CUresult api::CtxGetApiVersion(CUcontext handle, unsigned* version) {
  constexpr unsigned kSince64BitSizes = 3020;
  Context* context = nullptr;
  RETURN_IF_FAILED(FindContext(handle, &context));
  return Answer(version, kSince64BitSizes);
}

CUresult api::CtxGetFlags(unsigned* flags) {
  Context* context = nullptr;
  RETURN_IF_FAILED(FindContext(nullptr, &context));
  return Answer(flags, context->flags() | (context->primary() ? CU_CTX_MAP_HOST : 0));
}

// Note: The flags are kept, but Outboard decides how a thread waits.
CUresult api::CtxSetFlags(unsigned flags) {
  Context* context = nullptr;
  RETURN_IF_FAILED(FindContext(nullptr, &context));
  return context->SetFlags(flags);
}

CUresult api::CtxSynchronize(CUcontext handle) {
  Instance* instance = nullptr;
  RETURN_IF_FAILED(FindInstance(handle, &instance));
  RETURN_IF_FAILED(ThisProcess().captures.CheckWait(*instance));
  return instance->Synchronize();
}

CUresult api::CtxSynchronizeV1() { return CtxSynchronize(nullptr); }

CUresult api::CtxGetLimit(size_t* value, CUlimit limit) {
  Instance* instance = nullptr;
  RETURN_IF_FAILED(CurrentInstance(&instance));
  if (NumberOf(limit) < 0 || NumberOf(limit) >= CU_LIMIT_MAX) return CUDA_ERROR_INVALID_VALUE;
  uint64_t answer = 0;
  RETURN_IF_FAILED(instance->Check(
      outboard_session_get_cu_limit(instance->session().get(), limit, OUTBOARD_FOREVER, &answer)));
  return Answer(value, answer);
}

// Note: Only the stack, the heap and the `printf` buffer, and none in a group.
CUresult api::CtxSetLimit(CUlimit limit, size_t value) {
  Instance* instance = nullptr;
  RETURN_IF_FAILED(CurrentInstance(&instance));
  if (NumberOf(limit) < 0 || NumberOf(limit) >= CU_LIMIT_MAX) return CUDA_ERROR_INVALID_VALUE;
  if (limit > CU_LIMIT_MALLOC_HEAP_SIZE) {
    NotSupported("setting limit " + std::to_string(limit) + " of a context");
    return CUDA_ERROR_UNSUPPORTED_LIMIT;
  }
  constexpr size_t kMaxLocalBytes = 512 << 10;  // For a thread, on any device.
  if (limit == CU_LIMIT_STACK_SIZE && value > kMaxLocalBytes) return CUDA_ERROR_INVALID_VALUE;
  const ContextLimit which = limit == CU_LIMIT_STACK_SIZE         ? ContextLimit::kStack
                             : limit == CU_LIMIT_MALLOC_HEAP_SIZE ? ContextLimit::kHeap
                                                                  : ContextLimit::kPrintf;
  const absl::Status status =
      MakingRoom(instance->device(), [&] { return instance->session().SetLimit(which, value); });
  if (absl::IsFailedPrecondition(status)) SayOnce(std::string(status.message()));
  return instance->Check(status);
}

CUresult api::CtxGetCacheConfig(CUfunc_cache* config) {
  Instance* instance = nullptr;
  RETURN_IF_FAILED(CurrentInstance(&instance));
  return Answer(config, instance->cache_config.load());
}

// Note: The preference is kept, but only a function's own has an effect.
CUresult api::CtxSetCacheConfig(CUfunc_cache config) {
  Instance* instance = nullptr;
  RETURN_IF_FAILED(CurrentInstance(&instance));
  if (NumberOf(config) < 0 || NumberOf(config) > CU_FUNC_CACHE_PREFER_EQUAL)
    return CUDA_ERROR_INVALID_VALUE;
  instance->cache_config = config;
  return CUDA_SUCCESS;
}

// No device since Kepler has had another size of bank, and the driver ignores the wish for one.
CUresult api::CtxGetSharedMemConfig(CUsharedconfig* config) {
  Instance* instance = nullptr;
  RETURN_IF_FAILED(CurrentInstance(&instance));
  return Answer(config, CU_SHARED_MEM_CONFIG_FOUR_BYTE_BANK_SIZE);
}

CUresult api::CtxSetSharedMemConfig(CUsharedconfig config) {
  Instance* instance = nullptr;
  RETURN_IF_FAILED(CurrentInstance(&instance));
  return NumberOf(config) >= 0 && NumberOf(config) <= CU_SHARED_MEM_CONFIG_EIGHT_BYTE_BANK_SIZE
             ? CUDA_SUCCESS
             : CUDA_ERROR_INVALID_VALUE;
}

// Note: From 0 to 0, as on a device without priorities. `exec --priority` sets one for a group's
// member.
CUresult api::CtxGetStreamPriorityRange(int* least, int* greatest) {
  Instance* instance = nullptr;
  RETURN_IF_FAILED(CurrentInstance(&instance));
  AnswerIfAsked(least, 0);
  AnswerIfAsked(greatest, 0);
  return CUDA_SUCCESS;
}

}  // namespace outboard::cuda

// The functions of libcudnn.so.9 that are not simply forwarded, but for the backend API.

#include "client/cuda/libraries/cudnn.h"

#include "client/cuda/libraries/object.h"

using namespace outboard::libraries;  // NOLINT(google-build-using-namespace)

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)

cudnnStatus_t cudnnSetStream(cudnnHandle_t handle, cudaStream_t stream) {
  if (handle == nullptr) return CUDNN_STATUS_BAD_PARAM;
  ObjectOf(handle)->stream = stream;
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnGetStream(cudnnHandle_t handle, cudaStream_t* stream) {
  if (handle == nullptr || stream == nullptr) return CUDNN_STATUS_BAD_PARAM;
  *stream = ObjectOf(handle)->stream;
  return CUDNN_STATUS_SUCCESS;
}

const char* cudnnGetErrorString(cudnnStatus_t status) { return NameOfStatus(kCudnn, status); }

void cudnnGetLastErrorString(char* message, size_t size) {
  if (message != nullptr) TakeExplanation({message, size});
}

// This call seeds the states on the device, which must happen once. Restoring a descriptor sets the
// same values and leaves the states alone, so that is the step that goes into the recipe.
// Restoring needs states. Without them this call queues nothing, and is itself the step.
cudnnStatus_t cudnnSetDropoutDescriptor(cudnnDropoutDescriptor_t descriptor, cudnnHandle_t handle,
                                        float dropout, void* states, size_t size,
                                        unsigned long long seed) {
  constexpr const char* kRestore = "cudnnRestoreDropoutDescriptor";
  constexpr const char* kWithoutStates = "cudnnSetDropoutDescriptor without states";
  if (states == nullptr)
    return Forward<cudnnStatus_t>(kCudnn, kWithoutStates, descriptor, handle, dropout, states, size,
                                  seed);
  const auto seeded =
      Forward<cudnnStatus_t>(kCudnn, __func__, descriptor, handle, dropout, states, size, seed);
  if (seeded != CUDNN_STATUS_SUCCESS) return seeded;
  return Forward<cudnnStatus_t>(kCudnn, kRestore, descriptor, handle, dropout, states, size, seed);
}

// NOLINTEND(readability-inconsistent-declaration-parameter-name)

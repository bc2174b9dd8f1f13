// Turns the runtime's parameters for a graph's node into those that cuGraphAddNode takes.

#ifndef OUTBOARD_CLIENT_CUDA_RUNTIME_NODE_PARAMETERS_H_
#define OUTBOARD_CLIENT_CUDA_RUNTIME_NODE_PARAMETERS_H_

#include <cstddef>

#include "client/cuda/runtime/result.h"

namespace outboard::cuda::runtime {

// The driver's parameters, or why there are none.
struct NodeParameters {
  Result result = cudaSuccess;
  CUgraphNodeParams twin = {};
};

NodeParameters ParametersOf(const cudaGraphNodeParams* given);
NodeParameters ParametersOf(const cudaKernelNodeParams* given);
NodeParameters ParametersOf(const cudaMemcpy3DParms* given);
NodeParameters ParametersOf(const cudaMemsetParams* given);
NodeParameters ParametersOf(const cudaHostNodeParams* given);

NodeParameters PlainCopy(void* to, const void* from, size_t size, const cudaMemcpyKind& kind);
NodeParameters CopyToSymbol(const void* symbol, const void* from, size_t size, size_t offset,
                            const cudaMemcpyKind& kind);
NodeParameters CopyFromSymbol(void* to, const void* symbol, size_t size, size_t offset,
                              const cudaMemcpyKind& kind);

}  // namespace outboard::cuda::runtime

#endif  // OUTBOARD_CLIENT_CUDA_RUNTIME_NODE_PARAMETERS_H_

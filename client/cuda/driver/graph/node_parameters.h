// Turns the parameters of the calls for one type of node into those that cuGraphAddNode takes.
//
// A null pointer gives parameters with a reserved field set, which every call refuses.

#ifndef OUTBOARD_CLIENT_CUDA_DRIVER_GRAPH_NODE_PARAMETERS_H_
#define OUTBOARD_CLIENT_CUDA_DRIVER_GRAPH_NODE_PARAMETERS_H_

#include <cuda.h>

namespace outboard::cuda {

inline CUgraphNodeParams NoNodeParameters() {
  return {.type = CU_GRAPH_NODE_TYPE_EMPTY, .reserved2 = 1};
}

inline CUgraphNodeParams NodeParameters(const CUDA_KERNEL_NODE_PARAMS* given) {
  if (given == nullptr) return NoNodeParameters();
  return {.type = CU_GRAPH_NODE_TYPE_KERNEL,
          .kernel = {given->func, given->gridDimX, given->gridDimY, given->gridDimZ,
                     given->blockDimX, given->blockDimY, given->blockDimZ, given->sharedMemBytes,
                     given->kernelParams, given->extra, given->kern, given->ctx}};
}

inline CUgraphNodeParams NodeParameters(const CUDA_MEMCPY3D* given, CUcontext context) {
  if (given == nullptr) return NoNodeParameters();
  return {.type = CU_GRAPH_NODE_TYPE_MEMCPY, .memcpy = {.copyCtx = context, .copyParams = *given}};
}

inline CUgraphNodeParams NodeParameters(const CUDA_MEMSET_NODE_PARAMS* given, CUcontext context) {
  if (given == nullptr) return NoNodeParameters();
  return {.type = CU_GRAPH_NODE_TYPE_MEMSET,
          .memset = {given->dst, given->pitch, given->value, given->elementSize, given->width,
                     given->height, context}};
}

inline CUgraphNodeParams NodeParameters(const CUDA_HOST_NODE_PARAMS* given) {
  if (given == nullptr) return NoNodeParameters();
  return {.type = CU_GRAPH_NODE_TYPE_HOST, .host = {given->fn, given->userData}};
}

inline CUgraphNodeParams NodeParameters(CUgraph child) {
  return {.type = CU_GRAPH_NODE_TYPE_GRAPH, .graph = {child}};
}

inline CUgraphNodeParams RecordParameters(CUevent event) {
  return {.type = CU_GRAPH_NODE_TYPE_EVENT_RECORD, .eventRecord = {event}};
}

inline CUgraphNodeParams WaitParameters(CUevent event) {
  return {.type = CU_GRAPH_NODE_TYPE_WAIT_EVENT, .eventWait = {event}};
}

}  // namespace outboard::cuda

#endif  // OUTBOARD_CLIENT_CUDA_DRIVER_GRAPH_NODE_PARAMETERS_H_

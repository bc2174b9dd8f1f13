// Turns the program's parameters for a node into an operation.

#ifndef OUTBOARD_CLIENT_CUDA_DRIVER_GRAPH_OPERATIONS_H_
#define OUTBOARD_CLIENT_CUDA_DRIVER_GRAPH_OPERATIONS_H_

#include <cuda.h>

#include "client/cuda/driver/stream/graph.h"
#include "client/cuda/driver/stream/operation.h"

namespace outboard::cuda {

CUresult DescribeHostCall(CUhostFn function, void* data, Operation& operation);
// `type` says whether the node records the event or waits for it.
CUresult DescribeEventUse(CUgraphNodeType type, CUevent handle, Operation& operation);

// For a new node of the graph, or for one whose operation has been `before`. The caller deals with
// the graph that a node embeds.
CUresult DescribeNode(const Graph& graph, const CUgraphNodeParams& given, const Operation* before,
                      Operation& operation);

}  // namespace outboard::cuda

#endif  // OUTBOARD_CLIENT_CUDA_DRIVER_GRAPH_OPERATIONS_H_

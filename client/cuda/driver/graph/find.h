// Finds the graphs and nodes that a call names. An unknown handle gives CUDA_ERROR_INVALID_VALUE,
// and a known one gives the sticky error of its context.

#ifndef OUTBOARD_CLIENT_CUDA_DRIVER_GRAPH_FIND_H_
#define OUTBOARD_CLIENT_CUDA_DRIVER_GRAPH_FIND_H_

#include <cuda.h>

#include <cstddef>
#include <vector>

#include "client/cuda/driver/stream/graph.h"

namespace outboard::cuda {

CUresult FindGraph(CUgraph handle, Graph** graph);
CUresult FindNode(CUgraphNode handle, Node** node);

// Finds distinct nodes of the graph. `data` may be null.
CUresult FindDependencies(const Graph& graph, const CUgraphNode* handles,
                          const CUgraphEdgeData* data, size_t count,
                          std::vector<Dependency>* dependencies);

// Checks the data of an edge to a node of that type.
CUresult CheckEdge(const Dependency& from, int to_type);

}  // namespace outboard::cuda

#endif  // OUTBOARD_CLIENT_CUDA_DRIVER_GRAPH_FIND_H_

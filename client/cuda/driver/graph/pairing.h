// Decides whether an executable graph can take the parameters of another graph, by CUDA's rules.

#ifndef OUTBOARD_CLIENT_CUDA_DRIVER_GRAPH_PAIRING_H_
#define OUTBOARD_CLIENT_CUDA_DRIVER_GRAPH_PAIRING_H_

#include <cuda.h>

#include <utility>
#include <vector>

#include "client/cuda/driver/stream/graph.h"
#include "client/cuda/driver/stream/operation.h"

namespace outboard::cuda {

// A node of the executable graph, and the node whose operation it is to take.
using NodePairs = std::vector<std::pair<Node*, Node*>>;

// Pairs the last nodes of the two graphs in the order in which they were added. Then it pairs the
// dependencies of each pair in the order of their edges, and the nodes of embedded graphs.
CUgraphExecUpdateResultInfo PairNodes(Graph& present, Graph& wanted, NodePairs& pairs);

CUgraphExecUpdateResult CheckChange(const Operation& present, const Operation& wanted);

}  // namespace outboard::cuda

#endif  // OUTBOARD_CLIENT_CUDA_DRIVER_GRAPH_PAIRING_H_

// Writes a graph in the language of Graphviz.

#ifndef OUTBOARD_CLIENT_CUDA_DRIVER_GRAPH_DOT_H_
#define OUTBOARD_CLIENT_CUDA_DRIVER_GRAPH_DOT_H_

#include <string>

#include "client/cuda/driver/stream/graph.h"

namespace outboard::cuda {

// Each node is labelled with its type, and a kernel's also with its name and its shape.
std::string ToDot(const Graph& graph);

}  // namespace outboard::cuda

#endif  // OUTBOARD_CLIENT_CUDA_DRIVER_GRAPH_DOT_H_

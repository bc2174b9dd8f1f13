#include "client/cuda/driver/graph/find.h"

#include <algorithm>
#include <unordered_set>

#include "client/cuda/driver/base/result.h"

namespace outboard::cuda {
namespace {

CUresult ErrorOf(const Graph& graph) {
  ContextSession* owner = graph.owner();
  return owner != nullptr ? owner->error() : CUDA_SUCCESS;
}

}  // namespace

CUresult FindGraph(CUgraph handle, Graph** graph) {
  *graph = GraphHandles().Find(handle);
  return *graph != nullptr ? ErrorOf(**graph) : CUDA_ERROR_INVALID_VALUE;
}

CUresult FindNode(CUgraphNode handle, Node** node) {
  *node = NodeHandles().Find(handle);
  return *node != nullptr ? ErrorOf((*node)->graph) : CUDA_ERROR_INVALID_VALUE;
}

CUresult FindDependencies(const Graph& graph, const CUgraphNode* handles,
                          const CUgraphEdgeData* data, size_t count,
                          std::vector<Dependency>* dependencies) {
  if (count > 0 && handles == nullptr) return CUDA_ERROR_INVALID_VALUE;
  std::unordered_set<const Node*> seen;
  for (size_t i = 0; i < count; ++i) {
    Node* node = NodeHandles().Find(handles[i]);
    if (node == nullptr || &node->graph != &graph || !seen.insert(node).second)
      return CUDA_ERROR_INVALID_VALUE;
    dependencies->push_back({node, data != nullptr ? data[i] : CUgraphEdgeData{}});
    RETURN_IF_FAILED(CheckEdge(dependencies->back(), CU_GRAPH_NODE_TYPE_KERNEL));
  }
  return CUDA_SUCCESS;
}

// Only kernels have other ports than the default one, and only they have programmatic edges.
CUresult CheckEdge(const Dependency& from, int to_type) {
  const CUgraphEdgeData& data = from.data;
  if (IsOrdinary(data)) return CUDA_SUCCESS;
  const bool is_programmatic = data.type == CU_GRAPH_DEPENDENCY_TYPE_PROGRAMMATIC;
  const bool is_valid =
      from.node->type() == CU_GRAPH_NODE_TYPE_KERNEL && data.to_port == 0 &&
      data.from_port <= CU_GRAPH_KERNEL_NODE_PORT_LAUNCH_ORDER &&
      (is_programmatic
           ? to_type == CU_GRAPH_NODE_TYPE_KERNEL
           : data.type == 0 && data.from_port != CU_GRAPH_KERNEL_NODE_PORT_PROGRAMMATIC) &&
      std::ranges::all_of(data.reserved, [](unsigned char byte) { return byte == 0; });
  return is_valid ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

}  // namespace outboard::cuda

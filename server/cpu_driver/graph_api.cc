// The driver's functions for graphs. The only ones that it takes are chains of kernels.

#include <cuda.h>

#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <memory>
#include <utility>
#include <vector>

#include "server/cpu_driver/function.h"

namespace outboard::cpu {
namespace {

// Like NVIDIA's, neither kind is safe from several threads.
struct Graph {
  Graph() = default;
  Graph(const Graph&) = default;
  // What NVIDIA's driver does with a graph that has outlived a module is not documented.
  ~Graph() {
    for (const Launch& launch : launches) {
      if (Functions().Find(launch.handle) == nullptr) std::abort();
    }
  }

  std::vector<CUgraphNode> nodes;
  std::vector<Launch> launches;
};

struct Executable {
  Graph graph;
  Mark last_launch;
};

struct Node {};

auto& Graphs() { return Singleton<Handles<CUgraph, Graph>>(); }
auto& Nodes() { return Singleton<Handles<CUgraphNode, Node>>(); }
auto& Executables() { return Singleton<Handles<CUgraphExec, Executable>>(); }

}  // namespace

extern "C" {

CUresult cuGraphCreate(CUgraph* graph, unsigned flags) {
  RETURN_IF_FAILED(CheckDriver());
  if (graph == nullptr || flags != 0) return CUDA_ERROR_INVALID_VALUE;
  *graph = Graphs().Add(std::make_shared<Graph>());
  return CUDA_SUCCESS;
}

CUresult cuGraphDestroy(CUgraph handle) {
  RETURN_IF_FAILED(CheckDriver());
  const std::shared_ptr<Graph> graph = Graphs().Remove(handle);
  if (graph == nullptr) return CUDA_ERROR_INVALID_VALUE;
  for (CUgraphNode node : graph->nodes) Nodes().Remove(node);
  return CUDA_SUCCESS;
}

CUresult cuGraphAddKernelNode(CUgraphNode* node, CUgraph handle, const CUgraphNode* dependencies,
                              size_t dependency_count, const CUDA_KERNEL_NODE_PARAMS* request) {
  std::shared_ptr<Graph> graph;
  RETURN_IF_FAILED(Find(Graphs(), handle, &graph));
  if (node == nullptr || request == nullptr || (dependency_count > 0 && dependencies == nullptr)) {
    return CUDA_ERROR_INVALID_VALUE;
  }
  const bool extends_chain = graph->nodes.empty()
                                 ? dependency_count == 0
                                 : dependency_count == 1 && *dependencies == graph->nodes.back();
  if (!extends_chain) return CUDA_ERROR_NOT_SUPPORTED;
  Launch launch;
  RETURN_IF_FAILED(PrepareLaunch(*request, &launch));
  graph->launches.push_back(std::move(launch));
  *node = graph->nodes.emplace_back(Nodes().Add(std::make_shared<Node>()));
  return CUDA_SUCCESS;
}

CUresult cuGraphKernelNodeSetAttribute(CUgraphNode handle, CUkernelNodeAttrID attribute,
                                       const CUkernelNodeAttrValue* value) {
  std::shared_ptr<Node> node;
  RETURN_IF_FAILED(Find(Nodes(), handle, &node));
  if (value == nullptr) return CUDA_ERROR_INVALID_VALUE;
  return CheckLaunchAttribute({.id = attribute, .value = *value});
}

CUresult cuGraphInstantiateWithFlags(CUgraphExec* executable, CUgraph handle,
                                     unsigned long long flags) {
  std::shared_ptr<Graph> graph;
  RETURN_IF_FAILED(Find(Graphs(), handle, &graph));
  if (executable == nullptr) return CUDA_ERROR_INVALID_VALUE;
  if ((flags & ~CUDA_GRAPH_INSTANTIATE_FLAG_USE_NODE_PRIORITY) != 0) {
    return CUDA_ERROR_NOT_SUPPORTED;
  }
  // NVIDIA's driver waits for all running kernels whenever it needs more memory for graphs.
  if (static std::atomic<uint64_t> count = 0; ++count % 16 == 0)
    RETURN_IF_FAILED(cuCtxSynchronize());
  *executable = Executables().Add(std::make_shared<Executable>(Executable{*graph}));
  return CUDA_SUCCESS;
}

CUresult cuGraphExecDestroy(CUgraphExec handle) {
  RETURN_IF_FAILED(CheckDriver());
  return Executables().Remove(handle) == nullptr ? CUDA_ERROR_INVALID_VALUE : CUDA_SUCCESS;
}

CUresult cuGraphExecKernelNodeSetParams(CUgraphExec handle, CUgraphNode node,
                                        const CUDA_KERNEL_NODE_PARAMS* request) {
  std::shared_ptr<Executable> executable;
  RETURN_IF_FAILED(Find(Executables(), handle, &executable));
  Graph& graph = executable->graph;
  const size_t index = std::ranges::find(graph.nodes, node) - graph.nodes.begin();
  // The node must still be in its graph.
  if (request == nullptr || index == graph.nodes.size() || Nodes().Find(node) == nullptr) {
    return CUDA_ERROR_INVALID_VALUE;
  }
  Launch launch;
  RETURN_IF_FAILED(PrepareLaunch(*request, &launch));
  graph.launches[index] = std::move(launch);
  return CUDA_SUCCESS;
}

CUresult cuGraphLaunch(CUgraphExec handle, CUstream stream) {
  Context* context = nullptr;
  RETURN_IF_FAILED(CurrentContext(&context));
  std::shared_ptr<Executable> executable;
  RETURN_IF_FAILED(Find(Executables(), handle, &executable));
  // Launches of one executable graph run one after another, whatever their streams.
  const auto run = [context, before = executable->last_launch,
                    launches = executable->graph.launches](BlockRunner& runner) {
    before.Await();
    for (const Launch& launch : launches) {
      if (context->error() == CUDA_SUCCESS) RunGrid(launch.grid, *context, runner);
    }
  };
  for (const Launch& launch : executable->graph.launches) {
    context->limits().NoteLaunch(*launch.function->library);
  }
  return context->Submit(stream, run, &executable->last_launch);
}

}  // extern "C"
}  // namespace outboard::cpu

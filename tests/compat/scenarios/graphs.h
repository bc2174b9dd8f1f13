// What the scenarios share that build graphs node by node.

#ifndef OUTBOARD_TESTS_COMPAT_SCENARIOS_GRAPHS_H_
#define OUTBOARD_TESTS_COMPAT_SCENARIOS_GRAPHS_H_

#include <algorithm>
#include <vector>

#include "tests/compat/scenarios/scenario.h"

namespace outboard::scenario {

using Nodes = std::vector<CUgraphNode>;

inline CUgraph NewGraph() {
  CUgraph graph = nullptr;
  MUST(cuGraphCreate(&graph, 0));
  return graph;
}

inline CUgraphExec Instantiate(CUgraph graph, unsigned flags = 0) {
  CUgraphExec executable = nullptr;
  MUST(cuGraphInstantiate(&executable, graph, flags));
  return executable;
}

inline CUgraph EndCapture(CUstream stream) {
  CUgraph graph = nullptr;
  MUST(cuStreamEndCapture(stream, &graph));
  return graph;
}

// Has the second stream wait for the first.
inline void Link(CUstream first, CUstream second) {
  CUevent event = NewEvent();
  MUST(cuEventRecord(event, first));
  MUST(cuStreamWaitEvent(second, event, 0));
  MUST(cuEventDestroy(event));
}

inline CUDA_KERNEL_NODE_PARAMS OneThread(CUfunction function, void** arguments) {
  return {function, 1, 1, 1, 1, 1, 1, 0, arguments};
}

template <typename... Values>
CUgraphNode AddKernel(CUgraph graph, const Nodes& after, CUfunction function, Values... values) {
  void* list[] = {&values..., nullptr};
  const CUDA_KERNEL_NODE_PARAMS parameters = OneThread(function, list);
  CUgraphNode node = nullptr;
  MUST(cuGraphAddKernelNode(&node, graph, after.data(), after.size(), &parameters));
  return node;
}

template <typename... Values>
CUresult SetKernel(CUgraphExec executable, CUgraphNode node, CUfunction function,
                   Values... values) {
  void* list[] = {&values..., nullptr};
  const CUDA_KERNEL_NODE_PARAMS parameters = OneThread(function, list);
  return cuGraphExecKernelNodeSetParams(executable, node, &parameters);
}

inline CUgraphNode AddEmpty(CUgraph graph, const Nodes& after) {
  CUgraphNode node = nullptr;
  MUST(cuGraphAddEmptyNode(&node, graph, after.data(), after.size()));
  return node;
}

inline CUgraphNode AddChild(CUgraph graph, const Nodes& after, CUgraph child) {
  CUgraphNode node = nullptr;
  MUST(cuGraphAddChildGraphNode(&node, graph, after.data(), after.size(), child));
  return node;
}

inline CUgraphNode AddHost(CUgraph graph, const Nodes& after, CUhostFn function, void* data) {
  const CUDA_HOST_NODE_PARAMS parameters = {function, data};
  CUgraphNode node = nullptr;
  MUST(cuGraphAddHostNode(&node, graph, after.data(), after.size(), &parameters));
  return node;
}

// The numbers of the graph's nodes, roots and edges.
inline Words SizeOf(CUgraph graph) {
  size_t nodes = 0, roots = 0, edges = 0;
  MUST(cuGraphGetNodes(graph, nullptr, &nodes));
  MUST(cuGraphGetRootNodes(graph, nullptr, &roots));
  MUST(cuGraphGetEdges(graph, nullptr, nullptr, nullptr, &edges));
  return {static_cast<uint32_t>(nodes), static_cast<uint32_t>(roots), static_cast<uint32_t>(edges)};
}

inline bool DependsOn(CUgraphNode node, const Nodes& expected) {
  Nodes found(expected.size() + 1);
  size_t count = found.size();
  MUST(cuGraphNodeGetDependencies(node, found.data(), nullptr, &count));
  found.resize(count);
  return std::ranges::is_permutation(found, expected);
}

// Launches the graph, waits for only its stream, and gives the words.
inline Words RunGraph(CUgraphExec executable, CUstream stream, CUdeviceptr words,
                      size_t count = 1) {
  Words read(count);
  MUST(cuGraphLaunch(executable, stream));
  MUST(cuMemcpyDtoHAsync(read.data(), words, count * 4, stream));
  MUST(cuStreamSynchronize(stream));
  return read;
}

}  // namespace outboard::scenario

#endif  // OUTBOARD_TESTS_COMPAT_SCENARIOS_GRAPHS_H_

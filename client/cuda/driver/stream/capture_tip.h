// Where a stream that is being captured adds its next node.

#ifndef OUTBOARD_CLIENT_CUDA_DRIVER_STREAM_CAPTURE_TIP_H_
#define OUTBOARD_CLIENT_CUDA_DRIVER_STREAM_CAPTURE_TIP_H_

#include <cuda.h>

#include <cstdint>
#include <map>
#include <memory>
#include <unordered_map>
#include <vector>

#include "client/cuda/driver/stream/graph.h"
#include "client/cuda/driver/stream/operation.h"

namespace outboard::cuda {

struct GraphBlock;

using Dependencies = std::map<uint64_t, Dependency>;  // By the ids of their nodes.

struct CaptureTip {
  // Adds a node behind the dependencies. That node is then the only dependency.
  void Append(Operation operation) {
    std::vector<Dependency> all;
    all.reserve(dependencies.size());
    for (const auto& [id, dependency] : dependencies) all.push_back(dependency);
    Node& node = graph->Add(std::make_shared<const Operation>(std::move(operation)), all);
    if (chain == 0) chain = node.id;
    dependencies = {{node.id, {.node = &node, .chain = chain}}};
  }

  // Adds the dependencies of an event. It drops those that a new one follows directly, and all but
  // the latest of each chain. A stream that only forks and joins would otherwise pass ever more of
  // them to each branch.
  void Join(const Dependencies& more) {
    for (const auto& [id, dependency] : more) {
      if (!dependencies.emplace(id, dependency).second || !IsOrdinary(dependency.data)) continue;
      for (const Edge* edge : dependency.node->dependencies) {
        if (IsOrdinary(edge->data)) dependencies.erase(edge->from->id);
      }
    }
    std::unordered_map<uint64_t, uint64_t> latest;  // Node ids, by chain.
    for (const auto& [id, dependency] : dependencies) latest[dependency.chain] = id;
    std::erase_if(dependencies, [&](const auto& each) {
      return each.second.chain != 0 && latest.at(each.second.chain) != each.first;
    });
  }

  Graph* graph = nullptr;
  Dependencies dependencies;
  // The stream's nodes form a chain, in which each node follows all earlier ones. This is the id of
  // the chain's first node, or 0 if the next node begins a new chain.
  uint64_t chain = 0;
  std::vector<const Node*> abandoned;  // Former dependencies, which the program need not join.
  // The memory that earlier nodes of this stream free, and that its next nodes can reuse. By size.
  std::multimap<uint64_t, std::shared_ptr<GraphBlock>> freed_blocks;
  // cuStreamGetCaptureInfo gives the program pointers to these.
  std::vector<CUgraphNode> shown_nodes;
  std::vector<CUgraphEdgeData> shown_edges;
};

}  // namespace outboard::cuda

#endif  // OUTBOARD_CLIENT_CUDA_DRIVER_STREAM_CAPTURE_TIP_H_

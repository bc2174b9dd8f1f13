// The memory of allocation nodes.
//
// An allocation's address must be the same in all launches, so its block is allocated when the node
// is added. The block lasts while any graph has a node that allocates or frees it, or while the
// allocation is live. An allocation is live from the launch of a graph that does not free it, until
// a call or another graph does. Memory nodes therefore give the device nothing to do.

#ifndef OUTBOARD_CLIENT_CUDA_DRIVER_GRAPH_GRAPH_MEMORY_H_
#define OUTBOARD_CLIENT_CUDA_DRIVER_GRAPH_GRAPH_MEMORY_H_

#include <cuda.h>

#include <atomic>
#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <vector>

#include "client/cuda/driver/session/context_session.h"
#include "client/cuda/driver/session/context_table.h"
#include "client/cuda/driver/stream/capture_tip.h"
#include "client/cuda/driver/stream/graph.h"
#include "client/cuda/driver/stream/operation.h"
#include "proto/base/mutex.h"

namespace outboard::cuda {

// A range in the address map. Allocations that a captured stream orders can share one.
struct GraphBlock {
  GraphBlock(ContextSession& session, CUdeviceptr address, uint64_t size);
  GraphBlock(const GraphBlock&) = delete;
  ~GraphBlock();

  ContextSession& session;
  const CUdeviceptr address;
  const uint64_t size;
};

struct GraphAllocation {
  const std::shared_ptr<GraphBlock> block;
  const uint64_t graph;            // The id of the graph that allocates it.
  std::vector<uint64_t> freed_by;  // The ids of graphs. It changes under GraphMemory's mutex.
};

// What a graph's launch does to the allocations that outlast a launch.
struct MemoryEffects {
  static MemoryEffects Of(const Graph& graph);
  bool empty() const { return allocated.empty() && freed.empty(); }

  std::vector<std::shared_ptr<GraphAllocation>> allocated, freed;
};

// Knows the blocks of all contexts. Safe from many threads.
class GraphMemory {
 public:
  struct Usage {
    uint64_t bytes = 0;
    uint64_t most_used = 0, most_reserved = 0;  // The program resets these one at a time.
  };

  // Makes it the latest allocation of its block.
  void Add(const std::shared_ptr<GraphAllocation>& allocation);
  // Finds the allocation for a free node of the graph, and notes that the graph frees it.
  CUresult AddFree(const Graph& graph, CUdeviceptr address,
                   std::shared_ptr<GraphAllocation>* allocation);

  // Fails if the launch would allocate what is live, unless it `frees_first`, or would free what is
  // not live.
  CUresult CheckLaunch(const MemoryEffects& effects, bool frees_first);
  void NoteLaunch(const MemoryEffects& effects);

  // For cuMemFree and cuMemFreeAsync. The result is empty if the address is not a graph's.
  std::optional<CUresult> Free(CUdeviceptr address);

  Usage UsageOf(const Device& device);
  void ResetMark(const Device& device, uint64_t Usage::*mark);

  void TakeAllOf(const ContextSession& session, Garbage& garbage);

 private:
  friend struct GraphBlock;

  struct Entry {
    const GraphBlock* block;
    std::weak_ptr<GraphAllocation> latest;
    std::shared_ptr<GraphAllocation> live;  // It must not be destroyed under the mutex.
  };

  Entry* EntryOf(const GraphBlock& block) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  std::atomic<bool> was_used_ = false;
  Mutex mutex_;
  std::map<CUdeviceptr, Entry> entries_ ABSL_GUARDED_BY(mutex_);
  std::map<const Device*, Usage> usage_ ABSL_GUARDED_BY(mutex_);
};

inline GraphMemory& TheGraphMemory() {
  return ContextTable<GraphMemory, TeardownStep::kGraphMemory>();
}

// These fill in the operation of a node that is about to be added to the graph.
CUresult DescribeAllocation(const Graph& graph, const CUDA_MEM_ALLOC_NODE_PARAMS_v2& given,
                            Operation& operation);
CUresult DescribeFree(const Graph& graph, CUdeviceptr address, Operation& operation);
// The same for a captured allocation, which may reuse a block that its stream has freed.
CUresult DescribeCapturedAllocation(CaptureTip& tip, ContextSession& session, uint64_t size,
                                    Operation& operation);

// Adds a free node at the tip.
CUresult CaptureFree(CaptureTip& tip, CUdeviceptr address);

}  // namespace outboard::cuda

#endif  // OUTBOARD_CLIENT_CUDA_DRIVER_GRAPH_GRAPH_MEMORY_H_

#include "client/cuda/driver/graph/graph_memory.h"

#include <algorithm>
#include <span>
#include <unordered_set>
#include <utility>

#include "client/cuda/driver/base/result.h"
#include "client/cuda/driver/context/active_context.h"
#include "client/cuda/driver/context/current.h"
#include "client/cuda/driver/memory/address_map.h"
#include "client/cuda/driver/memory/pending_host_copies.h"

namespace outboard::cuda {
namespace {

CUresult NewBlock(ContextSession& session, uint64_t size, std::shared_ptr<GraphBlock>* block) {
  absl::StatusOr<Buffer> buffer = session.active_context().allocator().Allocate(size);
  RETURN_IF_FAILED(session.Check(buffer.status()));
  const Range range{.address = buffer->address(), .size = size, .session = &session};
  if (!TheAddressMap().Add(range, *std::move(buffer))) return CUDA_ERROR_OUT_OF_MEMORY;
  *block = std::make_shared<GraphBlock>(session, range.address, size);
  return CUDA_SUCCESS;
}

void DescribeUseOf(const std::shared_ptr<GraphBlock>& block, const Graph& graph, uint64_t size,
                   Operation& operation) {
  operation.parameters.type = CU_GRAPH_NODE_TYPE_MEM_ALLOC;
  operation.parameters.alloc = {.poolProps = {.allocType = CU_MEM_ALLOCATION_TYPE_PINNED,
                                              .location = {.type = CU_MEM_LOCATION_TYPE_DEVICE}},
                                .bytesize = size,
                                .dptr = block->address};
  operation.parameters.alloc.poolProps.location.id = block->session.device().ordinal;
  operation.session = &block->session;
  operation.allocation = std::make_shared<GraphAllocation>(GraphAllocation{block, graph.id()});
  TheGraphMemory().Add(operation.allocation);
}

bool IsOn(const CUmemLocation& location, const ContextSession& session) {
  return NumberOf(location.type) == CU_MEM_LOCATION_TYPE_DEVICE &&
         location.id == session.device().ordinal;
}

}  // namespace

GraphBlock::GraphBlock(ContextSession& session, CUdeviceptr address, uint64_t size)
    : session(session), address(address), size(size) {
  GraphMemory& memory = TheGraphMemory();
  const MutexLock lock(memory.mutex_);
  GraphMemory::Usage& usage = memory.usage_[&session.device()];
  memory.entries_[address] = {this};
  memory.was_used_ = true;
  usage.bytes += size;
  usage.most_used = std::max(usage.most_used, usage.bytes);
  usage.most_reserved = std::max(usage.most_reserved, usage.bytes);
}

// The session keeps the memory until the queued work is done with it.
GraphBlock::~GraphBlock() {
  GraphMemory& memory = TheGraphMemory();
  MutexLock lock(memory.mutex_);
  if (memory.EntryOf(*this) != nullptr) memory.entries_.erase(address);
  memory.usage_[&session.device()].bytes -= size;
  lock.unlock();
  if (const auto entry = TheAddressMap().Remove(address, Range::Kind::kDevice, &session))
    ThePendingHostCopies().Await(entry->range);
}

MemoryEffects MemoryEffects::Of(const Graph& graph) {
  MemoryEffects effects;
  if (!graph.has_memory_nodes()) return effects;
  std::unordered_set<const GraphAllocation*> allocated, freed;
  for (const Node& node : graph.nodes()) {
    if (const GraphAllocation* allocation = node.operation->allocation.get())
      (node.type() == CU_GRAPH_NODE_TYPE_MEM_ALLOC ? allocated : freed).insert(allocation);
  }
  for (const Node& node : graph.nodes()) {
    const std::shared_ptr<GraphAllocation>& allocation = node.operation->allocation;
    if (allocation == nullptr) continue;
    if (!freed.contains(allocation.get())) effects.allocated.push_back(allocation);
    if (!allocated.contains(allocation.get())) effects.freed.push_back(allocation);
  }
  return effects;
}

GraphMemory::Entry* GraphMemory::EntryOf(const GraphBlock& block) {
  const auto found = entries_.find(block.address);
  return found != entries_.end() && found->second.block == &block ? &found->second : nullptr;
}

void GraphMemory::Add(const std::shared_ptr<GraphAllocation>& allocation) {
  const MutexLock lock(mutex_);
  if (Entry* entry = EntryOf(*allocation->block)) entry->latest = allocation;
}

CUresult GraphMemory::AddFree(const Graph& graph, CUdeviceptr address,
                              std::shared_ptr<GraphAllocation>* allocation) {
  const MutexLock lock(mutex_);
  const auto found = entries_.find(address);
  if (found == entries_.end() || (*allocation = found->second.latest.lock()) == nullptr)
    return CUDA_ERROR_INVALID_VALUE;
  const ContextSession* owner = graph.owner();
  if (owner != nullptr && owner != &(*allocation)->block->session)
    return NotSupported("a graph across contexts");
  // Either its own graph frees it, or any number of others do.
  const uint64_t own = (*allocation)->graph;
  std::vector<uint64_t>& graphs = (*allocation)->freed_by;
  if (std::ranges::any_of(graphs, [&](uint64_t other) {
        return other == graph.id() || other == own || graph.id() == own;
      }))
    return CUDA_ERROR_INVALID_VALUE;
  graphs.push_back(graph.id());
  return CUDA_SUCCESS;
}

CUresult GraphMemory::CheckLaunch(const MemoryEffects& effects, bool frees_first) {
  const MutexLock lock(mutex_);
  for (const std::shared_ptr<GraphAllocation>& each : effects.allocated) {
    const Entry* entry = EntryOf(*each->block);
    if (entry == nullptr || (entry->live != nullptr && !frees_first))
      return CUDA_ERROR_INVALID_VALUE;
  }
  for (const std::shared_ptr<GraphAllocation>& each : effects.freed) {
    const Entry* entry = EntryOf(*each->block);
    if (entry == nullptr || entry->live != each) return CUDA_ERROR_INVALID_VALUE;
  }
  return CUDA_SUCCESS;
}

// `effects` keeps each block, so none is destroyed here.
void GraphMemory::NoteLaunch(const MemoryEffects& effects) {
  const MutexLock lock(mutex_);
  for (const std::shared_ptr<GraphAllocation>& each : effects.freed) {
    if (Entry* entry = EntryOf(*each->block)) entry->live = nullptr;
  }
  for (const std::shared_ptr<GraphAllocation>& each : effects.allocated) {
    if (Entry* entry = EntryOf(*each->block)) entry->live = each;
  }
}

std::optional<CUresult> GraphMemory::Free(CUdeviceptr address) {
  if (!was_used_) return std::nullopt;
  MutexLock lock(mutex_);
  const auto found = entries_.find(address);
  if (found == entries_.end()) return std::nullopt;
  const std::shared_ptr<GraphAllocation> freed = std::move(found->second.live);
  lock.unlock();
  return freed != nullptr ? freed->block->session.error() : CUDA_ERROR_INVALID_VALUE;
}

GraphMemory::Usage GraphMemory::UsageOf(const Device& device) {
  const MutexLock lock(mutex_);
  return usage_[&device];
}

void GraphMemory::ResetMark(const Device& device, uint64_t Usage::*mark) {
  const MutexLock lock(mutex_);
  Usage& usage = usage_[&device];
  usage.*mark = usage.bytes;
}

void GraphMemory::TakeAllOf(const ContextSession& session, Garbage& garbage) {
  const MutexLock lock(mutex_);
  for (auto next = entries_.begin(); next != entries_.end();) {
    const auto entry = next++;
    if (&entry->second.block->session != &session) continue;
    if (entry->second.live != nullptr) garbage.push_back(std::move(entry->second.live));
    entries_.erase(entry);
  }
}

CUresult DescribeAllocation(const Graph& graph, const CUDA_MEM_ALLOC_NODE_PARAMS_v2& given,
                            Operation& operation) {
  ContextSession* session = graph.owner();
  if (session == nullptr) RETURN_IF_FAILED(CurrentSession(&session));
  const CUmemPoolProps& pool = given.poolProps;
  if (given.bytesize == 0 || (given.accessDescCount > 0 && given.accessDescs == nullptr) ||
      NumberOf(pool.allocType) != CU_MEM_ALLOCATION_TYPE_PINNED ||
      NumberOf(pool.handleTypes) != CU_MEM_HANDLE_TYPE_NONE ||
      NumberOf(pool.location.type) == CU_MEM_LOCATION_TYPE_INVALID)
    return CUDA_ERROR_INVALID_VALUE;
  const auto is_own = [&](const CUmemAccessDesc& access) {
    return IsOn(access.location, *session);
  };
  if (!IsOn(pool.location, *session) ||
      !std::ranges::all_of(std::span(given.accessDescs, given.accessDescCount), is_own))
    return NotSupported("an allocation node for the host or for another device");
  std::shared_ptr<GraphBlock> block;
  RETURN_IF_FAILED(NewBlock(*session, given.bytesize, &block));
  DescribeUseOf(block, graph, given.bytesize, operation);
  return CUDA_SUCCESS;
}

CUresult DescribeFree(const Graph& graph, CUdeviceptr address, Operation& operation) {
  RETURN_IF_FAILED(TheGraphMemory().AddFree(graph, address, &operation.allocation));
  operation.parameters.type = CU_GRAPH_NODE_TYPE_MEM_FREE;
  operation.parameters.free = {address};
  operation.session = &operation.allocation->block->session;
  return CUDA_SUCCESS;
}

CUresult DescribeCapturedAllocation(CaptureTip& tip, ContextSession& session, uint64_t size,
                                    Operation& operation) {
  std::shared_ptr<GraphBlock> block;
  // A much larger block is left for a larger allocation.
  if (const auto freed = tip.freed_blocks.lower_bound(size);
      freed != tip.freed_blocks.end() && freed->first / 2 <= size) {
    block = std::move(tip.freed_blocks.extract(freed).mapped());
  } else {
    RETURN_IF_FAILED(NewBlock(session, size, &block));
  }
  DescribeUseOf(block, *tip.graph, size, operation);
  return CUDA_SUCCESS;
}

CUresult CaptureFree(CaptureTip& tip, CUdeviceptr address) {
  Operation operation;
  RETURN_IF_FAILED(DescribeFree(*tip.graph, address, operation));
  const GraphAllocation& allocation = *operation.allocation;
  if (allocation.graph == tip.graph->id())
    tip.freed_blocks.emplace(allocation.block->size, allocation.block);
  tip.Append(std::move(operation));
  return CUDA_SUCCESS;
}

}  // namespace outboard::cuda

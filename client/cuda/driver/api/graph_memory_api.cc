// The memory that a device's graphs hold.

#include "client/cuda/driver/base/result.h"
#include "client/cuda/driver/device/devices.h"
#include "client/cuda/driver/device/platform.h"
#include "client/cuda/driver/graph/graph_memory.h"
#include "cuda_api.inc.h"

namespace outboard::cuda {

// Note: All memory that graphs hold counts as both used and reserved, even before a launch.
CUresult api::DeviceGetGraphMemAttribute(CUdevice ordinal, CUgraphMem_attribute attribute,
                                         void* value) {
  Device* device = nullptr;
  RETURN_IF_FAILED(ThePlatform().FindDevice(ordinal, &device));
  const GraphMemory::Usage usage = TheGraphMemory().UsageOf(*device);
  auto* const bytes = static_cast<cuuint64_t*>(value);
  switch (NumberOf(attribute)) {
    case CU_GRAPH_MEM_ATTR_USED_MEM_CURRENT:
    case CU_GRAPH_MEM_ATTR_RESERVED_MEM_CURRENT:
      return Answer(bytes, usage.bytes);
    case CU_GRAPH_MEM_ATTR_USED_MEM_HIGH:
      return Answer(bytes, usage.most_used);
    case CU_GRAPH_MEM_ATTR_RESERVED_MEM_HIGH:
      return Answer(bytes, usage.most_reserved);
    default:
      return CUDA_ERROR_INVALID_VALUE;
  }
}

CUresult api::DeviceSetGraphMemAttribute(CUdevice ordinal, CUgraphMem_attribute attribute,
                                         void* value) {
  Device* device = nullptr;
  RETURN_IF_FAILED(ThePlatform().FindDevice(ordinal, &device));
  const bool is_used = NumberOf(attribute) == CU_GRAPH_MEM_ATTR_USED_MEM_HIGH;
  if ((!is_used && NumberOf(attribute) != CU_GRAPH_MEM_ATTR_RESERVED_MEM_HIGH) ||
      value == nullptr || *static_cast<cuuint64_t*>(value) != 0)
    return CUDA_ERROR_INVALID_VALUE;
  TheGraphMemory().ResetMark(
      *device, is_used ? &GraphMemory::Usage::most_used : &GraphMemory::Usage::most_reserved);
  return CUDA_SUCCESS;
}

// Note: It releases nothing. A graph's memory is released when the graph and its executable graph
// are destroyed.
CUresult api::DeviceGraphMemTrim(CUdevice ordinal) {
  Device* device = nullptr;
  return ThePlatform().FindDevice(ordinal, &device);
}

}  // namespace outboard::cuda

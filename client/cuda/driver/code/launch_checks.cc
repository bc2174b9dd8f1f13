#include "client/cuda/driver/code/launch_checks.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "client/cuda/driver/device/devices.h"

namespace outboard::cuda {

CUresult ReadLaunchAttribute(const CUlaunchAttribute& attribute, outboard_launch_options& options) {
  switch (NumberOf(attribute.id)) {
    case CU_LAUNCH_ATTRIBUTE_COOPERATIVE:
      options.cooperative = attribute.value.cooperative != 0;
      return CUDA_SUCCESS;
    case CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION:
      options.cluster[0] = attribute.value.clusterDim.x;
      options.cluster[1] = attribute.value.clusterDim.y;
      options.cluster[2] = attribute.value.clusterDim.z;
      return CUDA_SUCCESS;
    // These are hints, or permit an early start. A launch is correct without them.
    case CU_LAUNCH_ATTRIBUTE_IGNORE:
    case CU_LAUNCH_ATTRIBUTE_ACCESS_POLICY_WINDOW:
    case CU_LAUNCH_ATTRIBUTE_CLUSTER_SCHEDULING_POLICY_PREFERENCE:
    case CU_LAUNCH_ATTRIBUTE_MEM_SYNC_DOMAIN:
    case CU_LAUNCH_ATTRIBUTE_MEM_SYNC_DOMAIN_MAP:
    case CU_LAUNCH_ATTRIBUTE_NVLINK_UTIL_CENTRIC_SCHEDULING:
    case CU_LAUNCH_ATTRIBUTE_PREFERRED_CLUSTER_DIMENSION:
    case CU_LAUNCH_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT:
    case CU_LAUNCH_ATTRIBUTE_PRIORITY:
    case CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION:
      return CUDA_SUCCESS;
    case CU_LAUNCH_ATTRIBUTE_DEVICE_UPDATABLE_KERNEL_NODE:
    case CU_LAUNCH_ATTRIBUTE_LAUNCH_COMPLETION_EVENT:
    case CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_EVENT:
      return NotSupported(absl::StrCat("launch attribute ", attribute.id));
    default:
      return CUDA_ERROR_INVALID_VALUE;
  }
}

// With __block_size__, a launch's grid counts clusters, so the cluster need not divide it. No
// attribute says so. But both that and __cluster_dims__ fix the cluster's size in the code, and
// only the second also demands an explicit cluster.
bool GridCountsClusters(const Function& function) {
  return function.loaded_attribute(CU_FUNC_ATTRIBUTE_REQUIRED_CLUSTER_WIDTH) != 0 &&
         function.attribute(CU_FUNC_ATTRIBUTE_CLUSTER_SIZE_MUST_BE_SET) == 0;
}

CUresult CheckCluster(const Function& function, const outboard_launch_options& options) {
  const auto get = [&](int which) { return static_cast<uint32_t>(function.attribute(which)); };
  const uint32_t required[] = {get(CU_FUNC_ATTRIBUTE_REQUIRED_CLUSTER_WIDTH),
                               get(CU_FUNC_ATTRIBUTE_REQUIRED_CLUSTER_HEIGHT),
                               get(CU_FUNC_ATTRIBUTE_REQUIRED_CLUSTER_DEPTH)};
  if (!HasCluster(options) && Volume(required) == 0)
    return get(CU_FUNC_ATTRIBUTE_CLUSTER_SIZE_MUST_BE_SET) == 0 ? CUDA_SUCCESS
                                                                : CUDA_ERROR_INVALID_CLUSTER_SIZE;
  const auto& size = HasCluster(options) ? options.cluster : required;
  const uint64_t most = get(CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED) != 0 ? 16 : 8;
  if (Volume(size) == 0 || Volume(size) > most ||
      (Volume(required) != 0 && !std::ranges::equal(size, required))) {
    return CUDA_ERROR_INVALID_CLUSTER_SIZE;
  }
  const bool divides =
      (options.grid[0] % size[0] | options.grid[1] % size[1] | options.grid[2] % size[2]) == 0;
  return divides || GridCountsClusters(function) ? CUDA_SUCCESS : CUDA_ERROR_INVALID_CLUSTER_SIZE;
}

CUresult CheckCooperative(Function& function, const outboard_launch_options& options) {
  const DeviceInfo& device = function.session().device().info;
  if (!device.cooperative) return CUDA_SUCCESS;
  int blocks = 0;
  RETURN_IF_FAILED(function.BlocksPerMultiprocessor(static_cast<int>(Volume(options.block)),
                                                    options.shared_bytes, CU_OCCUPANCY_DEFAULT,
                                                    &blocks));
  return Volume(options.grid) <= uint64_t{device.multiprocessors} * blocks
             ? CUDA_SUCCESS
             : CUDA_ERROR_COOPERATIVE_LAUNCH_TOO_LARGE;
}

CUresult RefuseBlock(const Function& function, uint64_t threads) {
  const Device& device = function.session().device();
  // Registers are dealt out to warps, eight to a thread at a time.
  const uint64_t registers = (threads + 31) / 32 * 32 * ((function.info().registers + 7) / 8 * 8);
  const bool for_registers =
      threads <= device.info.max_threads_per_block &&
      std::cmp_greater(registers, device.attribute(CU_DEVICE_ATTRIBUTE_MAX_REGISTERS_PER_BLOCK));
  return for_registers ? CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES : CUDA_ERROR_INVALID_VALUE;
}

CUresult ReadExtra(void** extra, const Function& function, std::string& packed) {
  const size_t needed = ArgumentBytesOf(function);
  const char* buffer = nullptr;
  const size_t* size = nullptr;
  for (; *extra != CU_LAUNCH_PARAM_END; extra += 2) {
    if (*extra == CU_LAUNCH_PARAM_BUFFER_POINTER) {
      buffer = static_cast<const char*>(extra[1]);
    } else if (*extra == CU_LAUNCH_PARAM_BUFFER_SIZE) {
      size = static_cast<const size_t*>(extra[1]);
    } else {
      return CUDA_ERROR_INVALID_VALUE;
    }
  }
  if (needed == 0) return CUDA_SUCCESS;
  if (buffer == nullptr || size == nullptr || *size == 0) return CUDA_ERROR_INVALID_VALUE;
  if (*size > needed) return CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES;
  packed.assign(buffer, *size).resize(needed);
  return CUDA_SUCCESS;
}

}  // namespace outboard::cuda

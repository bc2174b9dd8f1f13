// Checks a kernel's launch, for a stream or for a graph. What every launch needs is inline.

#ifndef OUTBOARD_CLIENT_CUDA_DRIVER_CODE_LAUNCH_CHECKS_H_
#define OUTBOARD_CLIENT_CUDA_DRIVER_CODE_LAUNCH_CHECKS_H_

#include <cuda.h>

#include <cstdint>
#include <span>
#include <string>
#include <utility>

#include "client/cuda/driver/base/result.h"
#include "client/cuda/driver/code/module.h"
#include "outboard/outboard.h"

namespace outboard::cuda {

inline uint64_t Volume(std::span<const uint32_t, 3> size) {
  return uint64_t{size[0]} * size[1] * size[2];
}

inline bool HasCluster(const outboard_launch_options& options) {
  return (options.cluster[0] | options.cluster[1] | options.cluster[2]) != 0;
}

inline std::span<const outboard_parameter> ParametersOf(const Function& function) {
  return {function.info().parameters, function.info().parameter_count};
}

// Applies the attribute to the options, unless it is only a hint.
CUresult ReadLaunchAttribute(const CUlaunchAttribute& attribute, outboard_launch_options& options);

// Whether the kernel has __block_size__, with which a launch's grid counts clusters.
bool GridCountsClusters(const Function& function);

// These are the parts of CheckShape that few launches need.
CUresult CheckCluster(const Function& function, const outboard_launch_options& options);
CUresult CheckCooperative(Function& function, const outboard_launch_options& options);
CUresult RefuseBlock(const Function& function, uint64_t threads);

// Checks what Outboard would allow, or would refuse without telling one cause from another.
inline CUresult CheckShape(Function& function, const outboard_launch_options& options) {
  if (Volume(options.grid) == 0 ||
      std::cmp_greater(options.shared_bytes,
                       function.attribute(CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES))) {
    return CUDA_ERROR_INVALID_VALUE;
  }
  if (const uint64_t threads = Volume(options.block);
      threads > function.info().max_threads_per_block) {
    return RefuseBlock(function, threads);
  }
  if (HasCluster(options) ||
      (function.attribute(CU_FUNC_ATTRIBUTE_REQUIRED_CLUSTER_WIDTH) |
       function.attribute(CU_FUNC_ATTRIBUTE_CLUSTER_SIZE_MUST_BE_SET)) != 0) {
    RETURN_IF_FAILED(CheckCluster(function, options));
  }
  return options.cooperative ? CheckCooperative(function, options) : CUDA_SUCCESS;
}

// `packed` gets the buffer that `extra` names, at the size that the kernel takes.
CUresult ReadExtra(void** extra, const Function& function, std::string& packed);

inline size_t ArgumentBytesOf(const Function& function) {
  const std::span parameters = ParametersOf(function);
  return parameters.empty() ? 0 : parameters.back().offset + parameters.back().size;
}

}  // namespace outboard::cuda

#endif  // OUTBOARD_CLIENT_CUDA_DRIVER_CODE_LAUNCH_CHECKS_H_

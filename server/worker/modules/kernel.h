// A kernel that is loaded and can be launched.

#ifndef OUTBOARD_SERVER_WORKER_MODULES_KERNEL_H_
#define OUTBOARD_SERVER_WORKER_MODULES_KERNEL_H_

#include <cstdint>
#include <map>
#include <memory>
#include <optional>

#include "outboard/v1/types.pb.h"
#include "server/worker/driver/driver.h"

namespace outboard::worker {

// The attributes that a program has set, by CUfunction_attribute; null for none. Each launch keeps
// those that its kernel had when it was queued.
using KernelAttributes = std::shared_ptr<const std::map<int32_t, int32_t>>;

struct Kernel {
  CUfunction function = nullptr;
  v1::Kernel info;
  // The name for a loss. It outlives the kernel, as a fault may be reported during an unload.
  const char* name_in_loss = "";
  // For one of the worker's own kernels, in place of the member's priority.
  std::optional<int> own_priority;

  // Only the executor's thread uses the rest, once the kernel is in its resolver.
  KernelAttributes attributes;          // For launches that are queued from now on.
  KernelAttributes applied_attributes;  // As the driver has them.
  uint32_t allowed_shared_bytes = 0;
  bool allows_large_clusters = false;
  bool was_launched = false;
  bool has_own_clusters = false;  // Its attributes ask for clusters, or may.
  bool unloading = false;         // Only work that is already queued can still name it.
};

}  // namespace outboard::worker

#endif  // OUTBOARD_SERVER_WORKER_MODULES_KERNEL_H_

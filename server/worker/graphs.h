// Launches by way of executable graphs.
//
// The driver takes a graph of one kernel, new arguments included, in less than half the time of a
// plain launch, and the device starts it sooner.
//
// A group's members take turns at the driver's lock, and the device does their stream writes one at
// a time. So in a group a graph ends with a kernel of ours that writes the status page, and the
// launch needs no other call for its fence.

#ifndef OUTBOARD_SERVER_WORKER_GRAPHS_H_
#define OUTBOARD_SERVER_WORKER_GRAPHS_H_

#include <cstdint>
#include <memory>
#include <mutex>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "proto/base/status.h"
#include "server/worker/context.h"
#include "server/worker/modules.h"

namespace outboard::worker {

// Loads that kernel for the rest of the context's life.
absl::StatusOr<CUfunction> LoadMarkKernel(Context& context);

// One session's. For the executor's thread.
class Graphs {
 public:
  struct Options {
    int priority = 0;
    CUfunction mark_kernel = nullptr;
    // It needs a multiprocessor, for which it should wait behind nobody's blocks.
    int mark_priority = 0;
  };

  // Where in which stream a launch is.
  struct Position {
    uint32_t stream;
    uint64_t number;
    CUdeviceptr fence;  // Of the stream's number in the status page, or 0.
    CUstream queue;
  };

  enum class Outcome {
    kNotLaunched,  // If the launch is wrong, a plain one will say why.
    kLaunched,
    kMarked,  // Also, the device will write the number.
  };

  Graphs(Context& context, const Options& options);
  ~Graphs();

  Outcome Launch(Kernel& kernel, const CUDA_KERNEL_NODE_PARAMS& launch, const Position& position);

  // Stops using those of the kernels that are being unloaded.
  void RetireUnloading();
  // Destroys those of a kernel whose attributes have changed.
  void Forget(const Kernel& kernel);
  // Any thread may call it, and must before it unloads a module.
  void DestroyRetired();

 private:
  class Chain;

  Context& context_;
  const Options options_;
  const bool supported_;
  // Launches of one graph run one after another, so streams do not share them.
  absl::flat_hash_map<std::pair<uint32_t, const Kernel*>, std::unique_ptr<Chain>> chains_;

  std::mutex destroying_;  // The executor never waits for this one.
  std::mutex retired_mutex_;
  std::vector<std::unique_ptr<Chain>> retired_;
};

}  // namespace outboard::worker

#endif  // OUTBOARD_SERVER_WORKER_GRAPHS_H_

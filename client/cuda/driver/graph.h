// What a capture has recorded.

#ifndef OUTBOARD_CLIENT_CUDA_DRIVER_GRAPH_H_
#define OUTBOARD_CLIENT_CUDA_DRIVER_GRAPH_H_

#include <cuda.h>

#include <cstddef>
#include <memory>
#include <mutex>
#include <vector>

#include "client/cuda/driver/captures.h"

namespace outboard::cuda {

// Its steps are in the order of the program's calls, which respects every dependency. Most replay a
// sequence. As they never change, an executable graph is just a copy.
struct Graph {
  Instance& instance() const { return *owner; }

  Instance* owner;
  std::vector<Step> steps;
  size_t nodes = 0;
  bool may_print = false;

  // Of an executable one.
  cuuint64_t flags = 0;
  struct LastLaunch {
    std::mutex mutex;
    uint64_t stream = 0;
    outboard::Event end;
  };
  std::shared_ptr<LastLaunch> last_launch;
};

}  // namespace outboard::cuda

#endif  // OUTBOARD_CLIENT_CUDA_DRIVER_GRAPH_H_

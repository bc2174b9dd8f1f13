// Orders the lanes of a graph's launch, with the streams and events of stream/branches.h.

#ifndef OUTBOARD_CLIENT_CUDA_DRIVER_GRAPH_LANES_H_
#define OUTBOARD_CLIENT_CUDA_DRIVER_GRAPH_LANES_H_

#include <cuda.h>

#include <array>
#include <cstddef>
#include <cstdint>

#include "client/cuda/driver/stream/branches.h"
#include "client/cuda/driver/stream/stream.h"
#include "outboard/event.h"

namespace outboard::cuda {

// A point in a lane that other lanes wait for. Each launch numbers a lane's signals from 0.
struct Signal {
  uint32_t lane, number;
};

class Lanes {
 public:
  // `trunk` is the launch's own stream.
  explicit Lanes(Stream& trunk) : trunk_(trunk) {}

  // Makes what the launch needs, given the number of signals in each lane.
  CUresult Prepare(const std::array<uint32_t, kLanes>& signals) const;

  // These are only for what has been prepared. A wait must be queued after its signal.
  Stream& stream(size_t lane) const {
    Stream* const own = trunk_.branches().lanes[lane].stream.get();
    return own != nullptr ? *own : trunk_;
  }
  CUresult Send(Signal signal) const;
  CUresult Wait(size_t lane, Signal signal) const;

 private:
  const outboard::Event& EventOf(Signal signal) const {
    const auto& events = trunk_.branches().lanes[signal.lane].events;
    return events[signal.number % events.size()];
  }

  Stream& trunk_;
};

}  // namespace outboard::cuda

#endif  // OUTBOARD_CLIENT_CUDA_DRIVER_GRAPH_LANES_H_

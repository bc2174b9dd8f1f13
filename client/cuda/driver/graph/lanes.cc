#include "client/cuda/driver/graph/lanes.h"

#include <algorithm>
#include <utility>

#include "client/cuda/driver/base/result.h"

namespace outboard::cuda {

CUresult Lanes::Prepare(const std::array<uint32_t, kLanes>& signals) const {
  ContextSession& session = trunk_.session();
  const MutexLock lock(trunk_.branches().mutex);
  for (size_t i = 0; i < kLanes; ++i) {
    Branches::Lane& lane = trunk_.branches().lanes[i];
    if (i > 0 && signals[i] > 0 && lane.event_count == 0 && lane.stream == nullptr) {
      // If the session has no stream left, the trunk runs the lane's work.
      const CUresult made = trunk_.CreateBranch(&lane.stream);
      if (made != CUDA_ERROR_OUT_OF_MEMORY) RETURN_IF_FAILED(made);
    }
    for (; lane.event_count < std::min<size_t>(signals[i], lane.events.size());
         ++lane.event_count) {
      absl::StatusOr<outboard::Event> event = session.client().CreateEvent();
      RETURN_IF_FAILED(session.Check(event.status()));
      lane.events[lane.event_count] = *std::move(event);
    }
  }
  return CUDA_SUCCESS;
}

CUresult Lanes::Send(Signal signal) const {
  return stream(signal.lane).Submit([&](const outboard::Stream& queue) {
    return queue.Record(EventOf(signal));
  });
}

CUresult Lanes::Wait(size_t lane, Signal signal) const {
  stream(lane).NoteWait();
  return stream(lane).Submit(
      [&](const outboard::Stream& queue) { return queue.Wait(EventOf(signal)); });
}

}  // namespace outboard::cuda

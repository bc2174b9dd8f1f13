// The streams in which the branches of graphs run, and the events that order those streams.
//
// They belong to the stream that the graphs are launched in. Launches in that stream follow one
// another anyway, so sharing these holds no launch up.

#ifndef OUTBOARD_CLIENT_CUDA_DRIVER_STREAM_BRANCHES_H_
#define OUTBOARD_CLIENT_CUDA_DRIVER_STREAM_BRANCHES_H_

#include <array>
#include <cstddef>
#include <memory>
#include <vector>

#include "outboard/event.h"
#include "proto/base/mutex.h"

namespace outboard::cuda {

class Stream;

// A lane is a stream that runs some of a graph's nodes. Lane 0 is the launch's own stream. The
// device runs seven of a session's streams at a time.
inline constexpr size_t kLanes = 7;

// One stream's. graph/lanes.h fills it in.
struct Branches {
  struct Lane {
    std::shared_ptr<Stream> stream;  // Null if the launch's own stream runs this lane's work.
    // The lane's signals take turns with these. A wait that is queued late may therefore wait for a
    // later point of the lane, which is still correct.
    std::array<outboard::Event, 16> events;
    size_t event_count = 0;
  };

  std::vector<std::shared_ptr<Stream>> Streams() {
    std::vector<std::shared_ptr<Stream>> all;
    const MutexLock lock(mutex);
    for (const Lane& lane : lanes) {
      if (lane.stream != nullptr) all.push_back(lane.stream);
    }
    return all;
  }

  Mutex mutex;  // It is held while a lane's stream or events are made. Those never change.
  std::array<Lane, kLanes> lanes;
};

}  // namespace outboard::cuda

#endif  // OUTBOARD_CLIENT_CUDA_DRIVER_STREAM_BRANCHES_H_

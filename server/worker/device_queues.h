// Lends the device's few hardware queues to the session's many streams.
//
// The driver spreads its streams over CUDA_DEVICE_MAX_CONNECTIONS queues, 8 by default, and two
// that share one hold each other up. More queues are no cure: with 32, a context takes three times
// as long to start and to tear down, and the driver reports a trap after three seconds. So the
// worker makes one driver stream for each queue, and a stream has one only while it has work in
// flight.

#ifndef OUTBOARD_SERVER_WORKER_DEVICE_QUEUES_H_
#define OUTBOARD_SERVER_WORKER_DEVICE_QUEUES_H_

#include <algorithm>
#include <cstdint>
#include <deque>
#include <vector>

#include "server/worker/driver.h"

namespace outboard::worker {

// For the executor's thread.
class DeviceQueues {
 public:
  explicit DeviceQueues(std::vector<CUstream> queues)
      : kept_(queues.size() / 2), free_(std::move(queues)) {}

  // Returns null if it is not yet the stream's turn. It must then keep asking.
  CUstream Borrow(uint32_t stream) {
    if (!free_.empty() && (waiting_.empty() || waiting_.front() == stream)) {
      if (!waiting_.empty()) waiting_.pop_front();
      CUstream queue = free_.back();
      free_.pop_back();
      return queue;
    }
    if (std::find(waiting_.begin(), waiting_.end(), stream) == waiting_.end()) {
      waiting_.push_back(stream);
    }
    return nullptr;
  }

  void Return(CUstream queue) { free_.push_back(queue); }

  // Whether more than half are lent, or somebody waits. If not, Borrow succeeds.
  bool scarce() const { return wanted() || free_.size() <= kept_; }

  // Whether borrowers should finish what they have in flight, and let others have a turn.
  bool wanted() const { return !waiting_.empty(); }

 private:
  const size_t kept_;
  std::vector<CUstream> free_;
  std::deque<uint32_t> waiting_;
};

}  // namespace outboard::worker

#endif  // OUTBOARD_SERVER_WORKER_DEVICE_QUEUES_H_

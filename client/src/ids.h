// The ids that a client picks for its streams and events.

#ifndef OUTBOARD_CLIENT_SRC_IDS_H_
#define OUTBOARD_CLIENT_SRC_IDS_H_

#include <atomic>
#include <cstdint>
#include <map>
#include <mutex>
#include <vector>

#include "client/src/transport.h"
#include "proto/base/status.h"

namespace outboard::client {

// Safe from many threads.
class StreamIds {
 public:
  explicit StreamIds(Transport& transport) : transport_(transport) {}

  absl::StatusOr<uint32_t> Take();
  void Return(uint32_t id);

  // The end of each stream's work, for those that are not known to be done with it.
  std::vector<Mark> Unfinished() const;

  // All that have ever been taken are below this.
  uint32_t end() const { return end_; }

 private:
  bool Recycle(uint32_t id, Time deadline);

  Transport& transport_;
  std::atomic<uint32_t> end_ = 0;
  std::mutex mutex_;
  std::map<uint32_t, uint64_t> free_;  // With the end of their last user's work.
  std::vector<uint32_t> not_recycled_;
};

// Safe from many threads.
class EventIds {
 public:
  absl::StatusOr<uint32_t> Take();
  void Return(uint32_t id);

 private:
  std::mutex mutex_;
  uint32_t end_ = 0;
  std::vector<uint32_t> free_;
};

}  // namespace outboard::client

#endif  // OUTBOARD_CLIENT_SRC_IDS_H_

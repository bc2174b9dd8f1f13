// Keeps one thread's recovery from hiding a loss from the others.
//
// A thread queues work, the worker is lost, and another thread recovers. Were nothing done, the
// first one's wait would find its stream idle and succeed, though the work never ran.

#ifndef OUTBOARD_CLIENT_SRC_DROPPED_WORK_H_
#define OUTBOARD_CLIENT_SRC_DROPPED_WORK_H_

#include <array>
#include <atomic>
#include <cstdint>
#include <memory>

#include "proto/ipc/channel.h"

namespace outboard::client {

// Safe from many threads.
class DroppedWork {
 public:
  // The last epoch whose loss the calling thread knows of. If it is new to the session, which is in
  // `epoch`, earlier losses are none of its business.
  uint32_t& LastLossHeard(uint32_t epoch) const;

  void Note(uint32_t stream, uint32_t epoch) { on_any_ = on_stream_[stream] = epoch; }
  void Forget(uint32_t stream) { on_stream_[stream] = 0; }

  // The last epoch whose loss dropped work, or 0.
  uint32_t LastOn(uint32_t stream) const { return on_stream_[stream]; }
  uint32_t LastOnAny() const { return on_any_; }

 private:
  // Threads outlive sessions, and know by this when to throw their note away.
  const std::shared_ptr<const char> token_ = std::make_shared<const char>();
  std::array<std::atomic<uint32_t>, ipc::kMaxStreams> on_stream_ = {};
  std::atomic<uint32_t> on_any_ = 0;
};

}  // namespace outboard::client

#endif  // OUTBOARD_CLIENT_SRC_DROPPED_WORK_H_

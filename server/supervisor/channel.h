// The supervisor's hold on a channel (see proto/ipc/channel.h): it makes it, and closes it.

#ifndef OUTBOARD_SERVER_SUPERVISOR_CHANNEL_H_
#define OUTBOARD_SERVER_SUPERVISOR_CHANNEL_H_

#include <array>
#include <memory>
#include <mutex>
#include <optional>

#include "proto/base/status.h"
#include "proto/ipc/channel.h"
#include "proto/ipc/shared_memory.h"
#include "proto/ipc/unique_fd.h"

namespace outboard::supervisor {

// Safe from many threads.
class Channel {
 public:
  using ProducerEnds = std::array<ipc::UniqueFd, ipc::kChannelDescriptors>;

  static absl::StatusOr<std::shared_ptr<Channel>> Create();

  // To send to the worker, before the producer takes its ends.
  std::array<int, ipc::kChannelDescriptors> WorkerEnds() const;

  // A ring has one producer, so this works once.
  absl::StatusOr<ProducerEnds> TakeProducerEnds();

  // Fails the producer's calls from now on, and wakes those that wait. It never blocks.
  void Close();

 private:
  ipc::Mapping status_;
  ipc::UniqueFd workers_bell_;
  ipc::UniqueFd workers_event_loop_bell_;
  std::mutex mutex_;
  ProducerEnds producer_ends_;
};

}  // namespace outboard::supervisor

#endif  // OUTBOARD_SERVER_SUPERVISOR_CHANNEL_H_

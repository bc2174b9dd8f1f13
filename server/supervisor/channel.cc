#include "server/supervisor/channel.h"

#include <sys/socket.h>

#include <tuple>

namespace outboard::supervisor {

absl::StatusOr<std::shared_ptr<Channel>> Channel::Create() {
  auto channel = std::make_shared<Channel>();
  ProducerEnds& ends = channel->producer_ends_;
  ASSIGN_OR_RETURN(ends[ipc::kRingMemory],
                   ipc::CreateSharedMemory("outboard-ring", sizeof(ipc::Ring)));
  ASSIGN_OR_RETURN(ends[ipc::kStatusMemory],
                   ipc::CreateSharedMemory("outboard-status", sizeof(ipc::StatusPage)));
  ASSIGN_OR_RETURN(channel->status_,
                   ipc::Mapping::Create(ends[ipc::kStatusMemory].get(), sizeof(ipc::StatusPage),
                                        ipc::Mapping::Access::kReadWrite));
  ASSIGN_OR_RETURN(std::tie(ends[ipc::kBell], channel->workers_bell_), ipc::SocketPair());
  ASSIGN_OR_RETURN(std::tie(ends[ipc::kEventLoopBell], channel->workers_event_loop_bell_),
                   ipc::SocketPair());
  return channel;
}

std::array<int, ipc::kChannelDescriptors> Channel::WorkerEnds() const {
  return {producer_ends_[ipc::kRingMemory].get(), producer_ends_[ipc::kStatusMemory].get(),
          workers_bell_.get(), workers_event_loop_bell_.get()};
}

absl::StatusOr<Channel::ProducerEnds> Channel::TakeProducerEnds() {
  const std::lock_guard lock(mutex_);
  if (!producer_ends_[0]) return absl::FailedPreconditionError("the ring has its producer already");
  return std::move(producer_ends_);
}

void Channel::Close() {
  status_.As<ipc::StatusPage>().closed.store(1);
  shutdown(workers_bell_.get(), SHUT_RDWR);
  shutdown(workers_event_loop_bell_.get(), SHUT_RDWR);
}

}  // namespace outboard::supervisor

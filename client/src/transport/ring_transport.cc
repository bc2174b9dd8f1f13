// Work goes straight to the worker, through shared memory.

#include <atomic>
#include <cstring>
#include <vector>

#include "client/src/base/per_thread.h"
#include "client/src/transport/allocation.h"
#include "client/src/transport/encode.h"
#include "client/src/transport/transport.h"
#include "proto/base/mutex.h"
#include "proto/channel/doorbell.h"
#include "proto/rules/commands.h"
#include "proto/rules/staged_copy.h"

namespace outboard::client {
namespace {

class RingTransport final : public Transport {
 public:
  RingTransport(SessionStub& stub, uint32_t epoch, CloseOnForkFd doorbell,
                CloseOnForkFd event_loop_doorbell, std::unique_ptr<ipc::Producer> producer)
      : Transport(epoch),
        stub_(stub),
        doorbell_(std::move(doorbell)),
        event_loop_doorbell_(std::move(event_loop_doorbell)),
        producer_(std::move(producer)),
        staging_(*producer_,
                 [this](uint64_t size, Time deadline) { return AddSlab(size, deadline); }) {}

  // Every launch comes through here, so the functions that it calls are inlined.
  [[gnu::flatten]] absl::StatusOr<uint64_t> Submit(uint32_t stream, const v1::Command& command,
                                                   Time deadline) override {
    const std::string_view bytes = Encode(command, PerThread<std::string>());
    return producer_->Push(stream, bytes, rules::TraitsOf(command).wants_fence, deadline,
                           rules::NumbersOf(command));
  }

  absl::Status Write(uint32_t stream, const v1::Place& to, std::span<const char> from,
                     Time deadline) override {
    return rules::QueueWrite(*producer_, staging_, stream, to, from, deadline);
  }

  absl::Status Read(uint32_t stream, std::span<char> to, const v1::Place& from,
                    Time deadline) override {
    ASSIGN_OR_RETURN(const ipc::Staging::Piece piece,
                     rules::QueueRead(*producer_, staging_, stream, from, to.size(), deadline));
    RETURN_IF_ERROR(producer_->Wait({stream, piece.command()}, deadline));
    std::memcpy(to.data(), piece.data(), to.size());
    return absl::OkStatus();
  }

  absl::Status Wait(Mark mark, Time deadline) override { return producer_->Wait(mark, deadline); }

  absl::StatusOr<bool> Query(Mark mark, Time) override { return producer_->Query(mark, watched_); }

  std::optional<uint64_t> Flush(Time deadline) override { return producer_->Flush(deadline); }

  uint64_t Last(uint32_t stream) const override { return producer_->Last(stream); }
  uint64_t Reached(uint32_t stream) const override { return producer_->Reached(stream); }
  absl::Status CheckOpen() const override { return producer_->CheckOpen(); }

  absl::StatusOr<int> Watch(Time) override {
    watched_ = true;
    return event_loop_doorbell_.get();
  }

  absl::Status Acknowledge() override {
    ipc::SilenceDoorbell(event_loop_doorbell_.get());
    return producer_->CheckAlive();
  }

 private:
  // Without the grace time, a caller whose timeout is always zero would never get its first slab.
  absl::StatusOr<ipc::Staging::Memory> AddSlab(uint64_t size, Time deadline) {
    ASSIGN_OR_RETURN(auto slab, Allocation::Create(stub_, Allocation::Kind::kStaging, size,
                                                   WithGrace(deadline)));
    slab->mapping().HideFromChildren();
    const ipc::Staging::Memory memory{slab->mapping().data(), slab->region().address};
    const MutexLock lock(mutex_);
    slabs_.push_back(std::move(slab));
    return memory;
  }

  SessionStub& stub_;
  const CloseOnForkFd doorbell_;
  const CloseOnForkFd event_loop_doorbell_;
  const std::unique_ptr<ipc::Producer> producer_;
  std::atomic<bool> watched_ = false;
  Mutex mutex_;
  std::vector<std::unique_ptr<Allocation>> slabs_ ABSL_GUARDED_BY(mutex_);
  ipc::Staging staging_;
};

}  // namespace

absl::StatusOr<std::shared_ptr<Transport>> OpenRingTransport(SessionStub& stub, uint32_t epoch,
                                                             Time deadline) {
  wire::SideRequest request;
  request.mutable_share_channel()->set_session(stub.id());
  request.mutable_share_channel()->set_epoch(epoch);
  ASSIGN_OR_RETURN(auto ends,
                   stub.server().FetchDescriptors(request, ipc::kChannelDescriptors, deadline));
  ASSIGN_OR_RETURN(auto producer, ipc::Producer::Create(
                                      ends[ipc::kRingMemory].get(), ends[ipc::kStatusMemory].get(),
                                      ends[ipc::kDoorbell].get(), stub.server().lifeline()));
  return std::make_shared<RingTransport>(
      stub, epoch, CloseOnForkFd::Adopt(std::move(ends[ipc::kDoorbell])),
      CloseOnForkFd::Adopt(std::move(ends[ipc::kEventLoopDoorbell])), std::move(producer));
}

}  // namespace outboard::client

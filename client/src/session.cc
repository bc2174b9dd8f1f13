#include "client/src/session.h"

#include <sys/epoll.h>

#include <cerrno>

#include "proto/rules/limits.h"

namespace outboard::client {

absl::StatusOr<std::shared_ptr<Session>> Session::Open(const std::shared_ptr<Link>& link,
                                                       uint32_t device, bool ring, Time deadline) {
  v1::OpenSessionRequest request;
  request.set_device(device);
  request.set_min_protocol(rules::kOldestProtocol);
  request.set_max_protocol(rules::kNewestProtocol);
  request.set_holder(link->holder());
  request.set_ring(ring);
  v1::OpenSessionResponse response;
  RETURN_IF_ERROR(link->Call("OpenSession", request, response, deadline));

  auto remote = std::make_unique<Remote>(link, response.session());
  ASSIGN_OR_RETURN(auto transport,
                   ring ? OpenRingTransport(*remote, deadline) : OpenGrpcTransport(*remote));
  return std::make_shared<Session>(std::move(remote), std::move(transport), response.device());
}

Session::Session(std::unique_ptr<Remote> remote, std::unique_ptr<Transport> transport,
                 v1::Device device)
    : remote_(std::move(remote)),
      transport_(std::move(transport)),
      device_(std::move(device)),
      streams_(*transport_),
      pool_(*remote_, *transport_, streams_) {}

absl::Status Session::CheckLive() const {
  RETURN_IF_ERROR(remote_->CheckNotLost());
  return transport_->CheckOpen();
}

void Session::AddRegion(const rules::Region& region) {
  const std::lock_guard lock(regions_mutex_);
  regions_.Add(region);
}

void Session::RemoveRegion(uint64_t address) {
  const std::lock_guard lock(regions_mutex_);
  regions_.Remove(address);
}

absl::StatusOr<rules::Region> Session::FindRegion(uint64_t address, uint64_t size) const {
  const std::lock_guard lock(regions_mutex_);
  return regions_.Find(address, size);
}

absl::Status Session::Locate(uint64_t address, uint64_t size, v1::Place& place) const {
  ASSIGN_OR_RETURN(const rules::Region region, FindRegion(address, size));
  place.set_global(region.global);
  place.set_address(region.global != 0 ? address - region.address : address);
  return absl::OkStatus();
}

absl::Status Session::Synchronize(Time deadline) {
  // Stream 0 is there even if it was never used, so that a loss is always noticed.
  std::vector<Mark> marks = {{0, transport_->Last(0)}};
  for (uint32_t id = 1; id < streams_.end(); ++id) marks.push_back({id, transport_->Last(id)});
  absl::Status first_error;
  for (const Mark mark : marks) {
    const absl::Status status = transport_->Wait(mark, deadline);
    if (absl::IsDeadlineExceeded(status) || absl::IsAborted(status) ||
        absl::IsUnavailable(status)) {
      return status;
    }
    first_error.Update(status);
  }
  pool_.Collect();
  // With no work left, nothing above would have noticed a dead server.
  return remote_->link().Explain(first_error);
}

absl::StatusOr<int> Session::Descriptor(Time deadline) {
  const std::unique_lock lock(descriptor_mutex_, deadline);
  if (!lock) return absl::DeadlineExceededError("the server had not answered by the deadline");
  if (descriptor_) return descriptor_.get();

  ASSIGN_OR_RETURN(PrivateFd epoll, PrivateFd::Open([] {
                     return ipc::Own(epoll_create1(EPOLL_CLOEXEC), "cannot make a descriptor");
                   }));
  ASSIGN_OR_RETURN(const int progress, transport_->Watch(deadline));
  epoll_event readable{.events = EPOLLIN};
  epoll_event hung_up{.events = EPOLLRDHUP};
  if (epoll_ctl(epoll.get(), EPOLL_CTL_ADD, progress, &readable) != 0 ||
      epoll_ctl(epoll.get(), EPOLL_CTL_ADD, remote_->link().lifeline(), &hung_up) != 0) {
    return SystemError(errno, "cannot make a descriptor");
  }
  descriptor_ = std::move(epoll);
  return descriptor_.get();
}

absl::Status Session::Acknowledge() {
  const std::lock_guard lock(descriptor_mutex_);
  return descriptor_ ? transport_->Acknowledge() : absl::OkStatus();
}

}  // namespace outboard::client

// What the handles of one session share.

#ifndef OUTBOARD_CLIENT_SRC_SESSION_H_
#define OUTBOARD_CLIENT_SRC_SESSION_H_

#include <cstdint>
#include <memory>
#include <mutex>

#include "client/src/fork.h"
#include "client/src/ids.h"
#include "client/src/link.h"
#include "client/src/pool.h"
#include "client/src/remote.h"
#include "client/src/transport.h"
#include "outboard/v1/outboard.pb.h"
#include "proto/base/status.h"
#include "proto/rules/ranges.h"

namespace outboard::client {

// Safe from many threads.
class Session {
 public:
  static absl::StatusOr<std::shared_ptr<Session>> Open(const std::shared_ptr<Link>& link,
                                                       uint32_t device, bool ring, Time deadline);

  Session(std::unique_ptr<Remote> remote, std::unique_ptr<Transport> transport, v1::Device device);
  // The server frees everything at once, so its parts need not ask one by one.
  ~Session() { remote_->Close(); }

  const v1::Device& device() const { return device_; }
  Remote& remote() { return *remote_; }
  Transport& transport() { return *transport_; }
  StreamIds& streams() { return streams_; }
  EventIds& events() { return events_; }
  Pool& pool() { return pool_; }

  // Fails if the worker is known to be lost. It makes no system call.
  absl::Status CheckLive() const;

  // The buffers and globals that the program holds, with their exact sizes.
  void AddRegion(const rules::Region& region);
  void RemoveRegion(uint64_t address);
  absl::StatusOr<rules::Region> FindRegion(uint64_t address, uint64_t size) const;
  // Checks a range, and names its start as commands do.
  absl::Status Locate(uint64_t address, uint64_t size, v1::Place& place) const;

  absl::Status Synchronize(Time deadline);

  // See outboard_session_descriptor().
  absl::StatusOr<int> Descriptor(Time deadline);
  absl::Status Acknowledge();

 private:
  const std::unique_ptr<Remote> remote_;
  const std::unique_ptr<Transport> transport_;
  const v1::Device device_;
  StreamIds streams_;
  EventIds events_;
  Pool pool_;

  mutable std::mutex regions_mutex_;
  rules::Regions regions_;

  std::timed_mutex descriptor_mutex_;
  PrivateFd descriptor_;
};

}  // namespace outboard::client

#endif  // OUTBOARD_CLIENT_SRC_SESSION_H_

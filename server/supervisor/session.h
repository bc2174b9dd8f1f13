// A worker, and all that a client has made in it.

#ifndef OUTBOARD_SERVER_SUPERVISOR_SESSION_H_
#define OUTBOARD_SERVER_SUPERVISOR_SESSION_H_

#include <sys/types.h>

#include <atomic>
#include <cstdint>
#include <memory>
#include <string>

#include "outboard/v1/outboard.pb.h"
#include "proto/base/status.h"
#include "server/supervisor/buffers.h"
#include "server/supervisor/channel.h"
#include "server/supervisor/modules.h"
#include "server/supervisor/relay.h"
#include "server/supervisor/turnstile.h"
#include "server/supervisor/worker.h"

namespace outboard::supervisor {

// Safe from many threads. Destroying it can block, so do that under no lock that others need.
class Session {
 public:
  struct Setup {
    uid_t user;
    pid_t pid;
    std::string driver;
    v1::Device device;
    bool client_writes_ring;
  };

  static absl::StatusOr<std::shared_ptr<Session>> Open(Commons& commons, Setup setup);

  Session(Commons& commons, Setup setup, std::shared_ptr<Worker> worker, uint64_t device_page_size,
          std::shared_ptr<Channel> channel);

  const std::string& id() const { return id_; }
  uid_t user() const { return setup_.user; }
  const v1::Device& device() const { return setup_.device; }
  v1::Session Describe() const;

  // What calls that need the worker fail with, once it is lost or the session is closed.
  absl::Status CheckLive() const;

  Buffers& buffers() { return buffers_; }
  Modules& modules() { return modules_; }
  Channel& channel() { return *channel_; }
  Turnstile& turnstile() { return turnstile_; }
  // Fails if the client writes the ring itself.
  absl::StatusOr<Relay*> relay();

  absl::Status CheckEpoch(uint32_t epoch) const;
  absl::StatusOr<float> ElapsedMilliseconds(uint32_t start_event, uint32_t end_event);

  // Returns when no kernel of the session runs any more.
  absl::Status Cancel();

  // Ends the worker, and with it all calls. It does not wait for the worker.
  void Close(const std::string& reason);

 private:
  const std::string id_;
  const Setup setup_;
  const Duration driver_timeout_;
  const uint32_t epoch_ = 1;
  std::atomic<bool> closed_ = false;
  const std::shared_ptr<Worker> worker_;
  const std::shared_ptr<Channel> channel_;
  Turnstile turnstile_;
  Buffers buffers_;
  Modules modules_;
  std::unique_ptr<Relay> relay_;
};

}  // namespace outboard::supervisor

#endif  // OUTBOARD_SERVER_SUPERVISOR_SESSION_H_

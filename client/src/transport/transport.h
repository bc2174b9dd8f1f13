// Carries the commands of one epoch of a session to its worker.

#ifndef OUTBOARD_CLIENT_SRC_TRANSPORT_TRANSPORT_H_
#define OUTBOARD_CLIENT_SRC_TRANSPORT_TRANSPORT_H_

#include <cstdint>
#include <memory>
#include <optional>
#include <span>

#include "client/src/transport/session_stub.h"
#include "outboard/v1/command.pb.h"
#include "proto/base/status.h"
#include "proto/base/time.h"
#include "proto/channel/channel.h"

namespace outboard::client {

using ipc::Mark;

// A transport does not check commands: its callers have done that. It may report a loss as a bare
// ABORTED, which SessionStub::Explain turns into the cause. Thread-safe.
class Transport {
 public:
  explicit Transport(uint32_t epoch) : epoch_(epoch) {}
  virtual ~Transport() = default;

  uint32_t epoch() const { return epoch_; }

  // Queues a command of any kind, and returns the last number that the command takes. What a
  // transport needs to know about each kind is in proto/rules/commands.h.
  virtual absl::StatusOr<uint64_t> Submit(uint32_t stream, const v1::Command& command,
                                          Time deadline) = 0;

  // Write and Read move at most rules::kMaxChunk bytes. They do not touch the caller's memory after
  // they return.
  virtual absl::Status Write(uint32_t stream, const v1::Place& to, std::span<const char> from,
                             Time deadline) = 0;
  virtual absl::Status Read(uint32_t stream, std::span<char> to, const v1::Place& from,
                            Time deadline) = 0;

  // Wait and Query fail if the marked command was refused or skipped.
  virtual absl::Status Wait(Mark mark, Time deadline) = 0;
  virtual absl::StatusOr<bool> Query(Mark mark, Time deadline) = 0;

  // Has the worker print what finished kernels have left with the driver, without a call to the
  // server. Returns StatusPage::printed, or nothing if that cannot be done.
  virtual std::optional<uint64_t> Flush(Time /*deadline*/) { return std::nullopt; }

  // These three never ask the server. Last is the number of the stream's last command. Reached is a
  // number that the stream is known to have reached. CheckOpen fails if the worker is known to be
  // lost.
  virtual uint64_t Last(uint32_t stream) const = 0;
  virtual uint64_t Reached(uint32_t stream) const = 0;
  virtual absl::Status CheckOpen() const = 0;

  // Watch returns a descriptor that turns readable at progress after a Query has answered false. It
  // stays readable until Acknowledge. The caller must not run these two at once, and must not call
  // Watch again once it has succeeded.
  virtual absl::StatusOr<int> Watch(Time deadline) = 0;
  virtual absl::Status Acknowledge() = 0;

 private:
  const uint32_t epoch_;
};

absl::StatusOr<std::shared_ptr<Transport>> OpenRingTransport(SessionStub& stub, uint32_t epoch,
                                                             Time deadline);
std::shared_ptr<Transport> OpenGrpcTransport(SessionStub& stub, uint32_t epoch);

}  // namespace outboard::client

#endif  // OUTBOARD_CLIENT_SRC_TRANSPORT_TRANSPORT_H_

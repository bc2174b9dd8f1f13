// The server's one socket. Both gRPC and the side protocol come in through it.

#ifndef OUTBOARD_SERVER_SUPERVISOR_LISTENER_H_
#define OUTBOARD_SERVER_SUPERVISOR_LISTENER_H_

#include <atomic>
#include <functional>
#include <memory>
#include <string>
#include <thread>

#include "proto/base/status.h"
#include "proto/ipc/unique_fd.h"

namespace outboard::supervisor {

// We accept connections ourselves, as gRPC's own listener removes a live server's socket, cannot
// set its permissions, and stops for good when it runs out of descriptors.
class Listener {
 public:
  struct Handlers {
    // Each connection has a thread of its own, which these may keep. The socket does not block.
    std::function<void(ipc::UniqueFd)> grpc;
    std::function<void(int)> side;
    // These must not block.
    std::function<absl::Status(int)> admit;
    std::function<void(int, const absl::Status&)> refuse;
  };

  // Takes over a stale socket, but never a live one or another kind of file. The socket is open to
  // our user and to `group`, or else our own group.
  static absl::StatusOr<std::unique_ptr<Listener>> Bind(const std::string& path,
                                                        const std::string& group);

  // Stops accepting, and removes the socket. Connections go on.
  ~Listener();

  void Start(Handlers handlers);

 private:
  absl::Status ClearPath(const std::string& path);
  void Accept(const std::shared_ptr<const Handlers>& handlers);

  std::string path_;
  ipc::UniqueFd lock_;
  ipc::UniqueFd socket_;
  ipc::UniqueFd stop_;
  std::thread acceptor_;
};

}  // namespace outboard::supervisor

#endif  // OUTBOARD_SERVER_SUPERVISOR_LISTENER_H_

// A socket that the server listens on.

#ifndef OUTBOARD_SERVER_SUPERVISOR_LISTENER_H_
#define OUTBOARD_SERVER_SUPERVISOR_LISTENER_H_

#include <functional>
#include <memory>
#include <string>
#include <thread>

#include "proto/base/status.h"
#include "proto/ipc/unique_fd.h"
#include "server/supervisor/options.h"

namespace outboard::supervisor {

// We accept connections ourselves, as gRPC's own listener removes a live server's socket, cannot
// set its permissions, and stops for good when it runs out of descriptors.
class Listener {
 public:
  // Neither may block, and the connection's socket does not.
  struct Handlers {
    std::function<void(ipc::UniqueFd)> serve;
    std::function<void(int, const absl::Status&)> refuse;
  };

  // Takes over a stale socket, but never a live one or another kind of file. The socket is open to
  // our user and to its group, or else our own group.
  static absl::StatusOr<std::unique_ptr<Listener>> Bind(const SocketOptions& socket);
  // After Bind, connections are refused until this.
  absl::Status Listen();
  static absl::StatusOr<std::unique_ptr<Listener>> BindTcp(const std::string& address);

  // Stops accepting, and removes its files. Connections go on.
  ~Listener();

  absl::Status Start(Handlers handlers);

 private:
  absl::Status Lock(const std::string& path);
  void Accept(const Handlers& handlers);

  std::string path_, lock_path_;
  ipc::UniqueFd lock_;
  ipc::UniqueFd socket_;
  ipc::UniqueFd stop_;
  std::thread acceptor_;
};

// -1 if it names none.
absl::StatusOr<gid_t> GroupOf(const SocketOptions& socket);

// A connection to the server that listens there. NOT_FOUND if there is none.
absl::StatusOr<ipc::UniqueFd> ConnectToListener(const std::string& path);

}  // namespace outboard::supervisor

#endif  // OUTBOARD_SERVER_SUPERVISOR_LISTENER_H_

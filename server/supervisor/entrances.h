// All of the server's sockets and ports, and where each leads.

#ifndef OUTBOARD_SERVER_SUPERVISOR_ENTRANCES_H_
#define OUTBOARD_SERVER_SUPERVISOR_ENTRANCES_H_

#include <memory>
#include <vector>

#include "server/supervisor/connections.h"
#include "server/supervisor/grpc_server.h"
#include "server/supervisor/listener.h"
#include "server/supervisor/remote_service.h"
#include "server/supervisor/side_service.h"

namespace outboard::supervisor {

// For one thread. Connections use it for as long as they last.
class Entrances {
 public:
  Entrances(Commons& commons, GrpcServer& grpc, SideService& side, RemoteService& remote);

  // What can be known of Open's success while another server has the sockets.
  absl::Status CheckNames() const;
  // Binds all or none. Clients then wait until Start.
  absl::Status Open();
  absl::Status Start();
  // Connections go on.
  void Close();
  bool is_open() const { return !all_.empty(); }

 private:
  absl::Status BindAll();
  absl::Status AddSocket(const SocketOptions& socket, const std::string& tenant);
  absl::Status AddPort(const std::string& address, Listener::Handlers handlers);
  void ServeProbe(ipc::UniqueFd connection);
  void ServeLocal(ipc::UniqueFd connection, const std::string& tenant);

  Commons& commons_;
  GrpcServer& grpc_;
  SideService& side_;
  RemoteService& remote_;
  Connections local_{Connections::Crowd::kIsRefused, MostConnections()};
  Connections probes_{Connections::Crowd::kEndsOldest, 64};
  std::vector<std::pair<std::unique_ptr<Listener>, Listener::Handlers>> all_;
  std::shared_ptr<void> metrics_;
};

}  // namespace outboard::supervisor

#endif  // OUTBOARD_SERVER_SUPERVISOR_ENTRANCES_H_

#include "server/supervisor/entrances.h"

#include <sys/socket.h>

#include <filesystem>

#include "proto/ipc/socket_path.h"
#include "proto/ipc/tcp.h"

namespace outboard::supervisor {
namespace {

// Every client speaks first.
constexpr Duration kFirstByteTime = std::chrono::seconds(30);

}  // namespace

Entrances::Entrances(Commons& commons, GrpcServer& grpc, SideService& side, RemoteService& remote)
    : commons_(commons), grpc_(grpc), side_(side), remote_(remote) {}

absl::Status Entrances::CheckNames() const {
  const Options& options = commons_.options;
  RETURN_IF_ERROR(GroupOf(options.socket).status());
  for (const auto& [tenant, socket] : options.tenant_sockets)
    RETURN_IF_ERROR(GroupOf(socket).status());
  for (const std::string& address :
       {options.listen, options.health_listen, options.metrics_listen}) {
    if (!address.empty()) RETURN_IF_ERROR(ipc::Resolve(address).status());
  }
  return absl::OkStatus();
}

absl::Status Entrances::Open() {
  absl::Status status = BindAll();
  // Whoever waits for the main socket can then use any other.
  if (status.ok()) status = all_.front().first->Listen();
  if (!status.ok()) Close();
  return status;
}

absl::Status Entrances::BindAll() {
  const Options& options = commons_.options;
  RETURN_IF_ERROR(AddSocket(options.socket, ""));
  for (const auto& [tenant, socket] : options.tenant_sockets)
    RETURN_IF_ERROR(AddSocket(socket, tenant));
  RETURN_IF_ERROR(AddPort(options.listen, {std::bind_front(&RemoteService::Serve, &remote_)}));
  RETURN_IF_ERROR(AddPort(options.health_listen, {std::bind_front(&Entrances::ServeProbe, this)}));
  if (options.metrics_listen.empty()) return absl::OkStatus();
  ASSIGN_OR_RETURN(metrics_, commons_.metrics->Expose(options.metrics_listen));
  return absl::OkStatus();
}

absl::Status Entrances::Start() {
  for (auto& [listener, handlers] : all_) RETURN_IF_ERROR(listener->Start(handlers));
  return absl::OkStatus();
}

void Entrances::Close() {
  all_.clear();
  metrics_.reset();
}

absl::Status Entrances::AddSocket(const SocketOptions& socket, const std::string& tenant) {
  if (std::error_code ignored; !tenant.empty() || socket.path == ipc::DefaultSocketPaths().front())
    std::filesystem::create_directories(std::filesystem::path(socket.path).parent_path(), ignored);
  ASSIGN_OR_RETURN(auto listener, Listener::Bind(socket));
  if (!tenant.empty()) RETURN_IF_ERROR(listener->Listen());
  const auto serve = [this, tenant](ipc::UniqueFd fd) { ServeLocal(std::move(fd), tenant); };
  all_.emplace_back(std::move(listener), Listener::Handlers{serve, SideService::Refuse});
  return absl::OkStatus();
}

absl::Status Entrances::AddPort(const std::string& address, Listener::Handlers handlers) {
  if (address.empty()) return absl::OkStatus();
  ASSIGN_OR_RETURN(auto listener, Listener::BindTcp(address));
  all_.emplace_back(std::move(listener), std::move(handlers));
  return absl::OkStatus();
}

void Entrances::ServeProbe(ipc::UniqueFd connection) {
  ipc::TuneTcp(connection.get(), commons_.options.network_timeout);
  probes_.Admit(connection.get(), ipc::HostOfPeer(connection.get())).IgnoreError();
  grpc_.ServeProbe(std::move(connection));
}

// A Unix socket serves two protocols, which differ in their first byte.
void Entrances::ServeLocal(ipc::UniqueFd connection, const std::string& tenant) {
  const absl::StatusOr<Peer> peer = PeerOf(connection.get(), tenant);
  const absl::Status admitted =
      peer.ok() ? local_.Admit(connection.get(), peer->user.name()) : peer.status();
  if (!admitted.ok()) return SideService::Refuse(connection.get(), admitted);
  GiveThread(std::move(connection), [this, peer = *peer](ipc::UniqueFd socket) {
    char first = 0;
    if (!ipc::Poll(socket.get(), POLLIN, In(kFirstByteTime)) ||
        recv(socket.get(), &first, 1, MSG_PEEK) != 1) {
      return;
    }
    first == 0 ? side_.Serve(std::move(socket), peer)
               : grpc_.ServeLocal(std::move(socket), peer.user);
  });
}

}  // namespace outboard::supervisor

#include "server/supervisor/entrances.h"

#include <sys/socket.h>

#include <filesystem>

#include "proto/ipc/socket_path.h"
#include "proto/ipc/tcp.h"

namespace outboard::supervisor {
namespace {

// Each local connection can take a thread.
constexpr uint64_t kMostConnections = 4096;

// Every client speaks first.
constexpr Duration kFirstByteTime = std::chrono::seconds(30);

size_t MostForEach() { return std::min(ShareOfDescriptors(4), kMostConnections); }

}  // namespace

// Who is behind a TCP connection shows only after the handshake, so those count by their address.
Entrances::Entrances(Commons& commons, GrpcServer& grpc, SideService& side)
    : commons_(commons),
      grpc_(grpc),
      side_(side),
      local_(MostForEach(), SIZE_MAX),
      remote_(MostForEach() / 4, MostForEach()),
      probes_(SIZE_MAX, 64, Connections::WhenFull::kEndOldest) {}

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
  const absl::Status status = BindAll();
  if (!status.ok()) Close();
  return status;
}

absl::Status Entrances::BindAll() {
  const Options& options = commons_.options;
  RETURN_IF_ERROR(AddSocket(options.socket, ""));
  for (const auto& [tenant, socket] : options.tenant_sockets)
    RETURN_IF_ERROR(AddSocket(socket, tenant));
  RETURN_IF_ERROR(AddPort(options.listen, remote_, GrpcServer::Port::kTls));
  RETURN_IF_ERROR(AddPort(options.health_listen, probes_, GrpcServer::Port::kHealth));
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
  const auto serve = [this, tenant](ipc::UniqueFd fd) { ServeLocal(std::move(fd), tenant); };
  all_.emplace_back(std::move(listener), Listener::Handlers{serve, SideService::Refuse});
  return absl::OkStatus();
}

absl::Status Entrances::AddPort(const std::string& address, Connections& connections,
                                GrpcServer::Port port) {
  if (address.empty()) return absl::OkStatus();
  ASSIGN_OR_RETURN(auto listener, Listener::BindTcp(address));
  const auto serve = [this, &connections, port](ipc::UniqueFd connection) {
    if (!connections.Admit(connection.get(), ipc::HostOfPeer(connection.get())).ok()) return;
    ipc::TuneTcp(connection.get(), commons_.options.network_timeout);
    grpc_.Serve(std::move(connection), port);
  };
  all_.emplace_back(std::move(listener), Listener::Handlers{serve});
  return absl::OkStatus();
}

// A Unix socket serves two protocols, which differ in their first byte.
void Entrances::ServeLocal(ipc::UniqueFd connection, const std::string& tenant) {
  const absl::StatusOr<Peer> peer = PeerOf(connection.get(), tenant);
  const absl::Status admitted =
      peer.ok() ? local_.Admit(connection.get(), peer->user.name()) : peer.status();
  if (!admitted.ok()) return SideService::Refuse(connection.get(), admitted);
  try {
    std::thread([this, peer = *peer, connection = std::move(connection)]() mutable {
      char first = 0;
      if (!ipc::Poll(connection.get(), POLLIN, In(kFirstByteTime)) ||
          recv(connection.get(), &first, 1, MSG_PEEK) != 1) {
        return;
      }
      first == 0 ? side_.Serve(std::move(connection), peer)
                 : grpc_.ServeLocal(std::move(connection), peer.user);
    }).detach();
  } catch (const std::system_error&) {  // NOLINT(bugprone-empty-catch)
    // With no thread to be had, the connection closes.
  }
}

}  // namespace outboard::supervisor

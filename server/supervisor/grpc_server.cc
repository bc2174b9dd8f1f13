#include "server/supervisor/grpc_server.h"

#include <grpcpp/ext/proto_server_reflection_plugin.h>
#include <grpcpp/health_check_service_interface.h>
#include <grpcpp/resource_quota.h>
#include <grpcpp/security/server_credentials.h>
#include <grpcpp/server.h>
#include <grpcpp/server_builder.h>
#include <grpcpp/server_posix.h>

#include "outboard/v1/outboard.grpc.pb.h"
#include "server/supervisor/grpc_service.h"
#include "server/supervisor/log.h"

#ifndef OUTBOARD_GRPC_HAS_LOG_FUNCTION
#include "absl/log/globals.h"
#include "absl/log/initialize.h"
#include "absl/log/log_sink_registry.h"
#endif

namespace outboard::supervisor {
namespace {

// What gRPC has to say, such as why it refused a certificate, is an event like any other.
void TakeGrpcsLog() {
#ifdef OUTBOARD_GRPC_HAS_LOG_FUNCTION
  gpr_set_log_function(
      [](gpr_log_func_args* line) { LogWarning(std::string("gRPC: ") + line->message); });
#else
  static struct : absl::LogSink {
    void Send(const absl::LogEntry& line) override {
      LogWarning("gRPC: " + std::string(line.text_message()));
    }
  } sink;
  absl::InitializeLog();
  absl::SetStderrThreshold(absl::LogSeverityAtLeast::kFatal);
  absl::AddLogSink(&sink);
#endif
}

std::shared_ptr<grpc::ServerCredentials> MutualTls(const TlsFiles& files) {
  grpc::SslServerCredentialsOptions options(
      GRPC_SSL_REQUEST_AND_REQUIRE_CLIENT_CERTIFICATE_AND_VERIFY);
  options.pem_root_certs = files.authority;
  options.pem_key_cert_pairs = {{files.key, files.certificate}};
  return grpc::SslServerCredentials(options);
}

// gRPC holds a request's bytes, and gives it a thread, before we can see whose it is. But it has
// quotas, one for each of its servers. So each local user has a server, and all remote ones share
// another.
class Server final : public GrpcServer {
 public:
  using MakeService = std::function<std::unique_ptr<grpc::Service>()>;

  Server(const Options& options, MakeService make_service)
      : options_(options), make_service_(std::move(make_service)) {}

  bool Start() {
    TakeGrpcsLog();
    grpc::EnableDefaultHealthCheckService(true);
    grpc::reflection::InitProtoReflectionServerBuilderPlugin();
    if (!options_.listen.empty()) {
      grpc::ServerBuilder builder;
      tls_ = builder.experimental().AddExternalConnectionAcceptor(
          grpc::ServerBuilder::experimental_type::ExternalConnectionType::FROM_FD,
          MutualTls(options_.tls));
      if (BuildWithService(builder) == nullptr) return false;
    }
    if (!options_.health_listen.empty()) {
      // Probes have no certificate, so they get no service of ours.
      grpc::ServerBuilder builder;
      builder.AddChannelArgument(GRPC_ARG_MAX_CONCURRENT_STREAMS, 4);
      builder.SetMaxReceiveMessageSize(4 * kKiB);
      builder.SetResourceQuota(grpc::ResourceQuota().Resize(64 * kMiB));
      if ((probed_ = Build(builder)) == nullptr) return false;
    }
    return Of(User{geteuid()}) != nullptr;
  }

  void ServeLocal(ipc::UniqueFd connection, const User& user) override {
    if (grpc::Server* const server = Of(user))
      grpc::AddInsecureChannelFromFd(server, connection.Release());
  }

  void Serve(ipc::UniqueFd connection, Port port) override {
    if (port == Port::kHealth) return grpc::AddInsecureChannelFromFd(probed_, connection.Release());
    grpc::experimental::ExternalConnectionAcceptor::NewConnectionParameters parameters;
    // Later releases refuse it without a listener, of which they make no use.
    parameters.listener_fd = parameters.fd = connection.Release();
    tls_->HandleNewConnection(&parameters);
  }

  void SetHealthy(bool healthy) override { Set(healthy_, healthy); }
  void SetDraining(bool draining) override { Set(draining_, draining); }

 private:
  grpc::Server* Of(const User& user) {
    const std::lock_guard lock(mutex_);
    grpc::Server*& server = by_user_[user];
    if (server != nullptr) return server;
    grpc::ServerBuilder builder;
    return server = BuildWithService(builder);
  }

  // Once there are connections, these three need the lock.
  grpc::Server* BuildWithService(grpc::ServerBuilder& builder) {
    builder.RegisterService(services_.emplace_back(make_service_()).get());
    // Enough for an account's calls and releases, whose own limits have clearer words.
    constexpr int kMostThreads = 2 * Account::kMostCalls + 64;
    builder.SetResourceQuota(grpc::ResourceQuota()
                                 .Resize(options_.message_memory.Of(HostMemory()))
                                 .SetMaxThreads(kMostThreads));
    // Our client has no thread to answer a ping while it is idle. Without the pings that measure
    // bandwidth, the window must be set by hand.
    builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_TIME_MS, INT_MAX);
    builder.AddChannelArgument(GRPC_ARG_HTTP2_BDP_PROBE, 0);
    builder.AddChannelArgument(GRPC_ARG_HTTP2_STREAM_LOOKAHEAD_BYTES, 4 << 20);
    builder.AddChannelArgument(GRPC_ARG_HTTP2_MAX_FRAME_SIZE, 1 << 20);
    builder.AddChannelArgument(GRPC_ARG_SERVER_HANDSHAKE_TIMEOUT_MS, 10'000);
    // Below this, gRPC ends and starts a thread for every call.
    builder.SetSyncServerOption(grpc::ServerBuilder::MAX_POLLERS, 8);
    return Build(builder);
  }

  grpc::Server* Build(grpc::ServerBuilder& builder) {
    std::unique_ptr<grpc::Server> server = builder.BuildAndStart();
    if (server == nullptr) return nullptr;
    TellHealth(*server);
    return servers_.emplace_back(std::move(server)).get();
  }

  void TellHealth(const grpc::Server& server) const {
    grpc::HealthCheckServiceInterface& health = *server.GetHealthCheckService();
    for (const char* name : {"", v1::Outboard::service_full_name()})
      health.SetServingStatus(name, healthy_ && !draining_);
    // A restart would not mend a device, and would cost the published buffers.
    health.SetServingStatus("liveness", true);
  }

  void Set(bool& flag, bool value) {
    const std::lock_guard lock(mutex_);
    flag = value;
    for (const std::unique_ptr<grpc::Server>& server : servers_) TellHealth(*server);
  }

  const Options& options_;
  const MakeService make_service_;
  std::unique_ptr<grpc::experimental::ExternalConnectionAcceptor> tls_;
  grpc::Server* probed_ = nullptr;

  std::mutex mutex_;
  std::vector<std::unique_ptr<grpc::Service>> services_;
  std::vector<std::unique_ptr<grpc::Server>> servers_;
  std::map<User, grpc::Server*> by_user_;
  bool healthy_ = false, draining_ = false;
};

}  // namespace

absl::StatusOr<std::unique_ptr<GrpcServer>> GrpcServer::Start(Commons& commons, Tokens& tokens,
                                                              Devices& devices,
                                                              Sessions& sessions) {
  auto server = std::make_unique<Server>(
      commons.options, [&] { return MakeGrpcService(commons, tokens, devices, sessions); });
  if (!server->Start()) return absl::InternalError("cannot start gRPC");
  return server;
}

}  // namespace outboard::supervisor

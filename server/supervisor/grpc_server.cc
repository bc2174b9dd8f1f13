#include "server/supervisor/grpc_server.h"

#include <grpcpp/ext/proto_server_reflection_plugin.h>
#include <grpcpp/health_check_service_interface.h>
#include <grpcpp/impl/service_type.h>
#include <grpcpp/security/server_credentials.h>
#include <grpcpp/server.h>
#include <grpcpp/server_builder.h>
#include <grpcpp/server_posix.h>

#include "server/supervisor/grpc_limits.h"
#include "server/supervisor/grpc_service.h"
#include "server/supervisor/log.h"

#ifndef OUTBOARD_GRPC_HAS_LOG_FUNCTION
#include "absl/log/globals.h"
#include "absl/log/initialize.h"
#include "absl/log/log_sink_registry.h"
#endif

namespace outboard::supervisor {
namespace {

// What gRPC has to say is an event like any other.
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

GrpcLimits For(const User& user, const Options& options) {
  // The threads are enough for an account's calls and releases, whose own limits have clearer
  // words.
  return {user.name(), options.message_memory.Of(HostMemory()), 4 * kMiB,
          2 * Account::kMostCalls + 64, Account::kMostCalls};
}

GrpcLimits ForStrangers() { return {"this port", 128 * kMiB, 4 * kKiB, 64, 256}; }

// gRPC holds a request's bytes, and gives it a thread, before we can see whose it is. But it has
// quotas, one for each of its servers. So each user has a server, and another for what comes over
// TCP.
class Server final : public GrpcServer {
 public:
  using MakeService =
      std::function<std::unique_ptr<grpc::Service>(bool remote, std::shared_ptr<Meter>)>;

  Server(const Options& options, MakeService make_service)
      : options_(options), make_service_(std::move(make_service)) {}

  bool Start() {
    TakeGrpcsLog();
    grpc::EnableDefaultHealthCheckService(true);
    grpc::reflection::InitProtoReflectionServerBuilderPlugin();
    if (!options_.health_listen.empty()) {
      // Probes have no certificate, so they get no service of ours.
      grpc::ServerBuilder builder;
      builder.AddChannelArgument(GRPC_ARG_MAX_CONCURRENT_STREAMS, 4);
      Impose(ForStrangers(), builder);
      if ((probed_ = Build(builder)) == nullptr) return false;
    }
    return Of(User{geteuid()}) != nullptr;
  }

  void ServeLocal(ipc::UniqueFd connection, const User& user) override {
    if (grpc::Server* const server = Of(user))
      grpc::AddInsecureChannelFromFd(server, connection.Release());
  }

  // Only by this way in does gRPC look up the peer's address.
  void ServeRemote(ipc::UniqueFd connection, const User& user) override {
    Acceptor* const acceptor = AcceptorOf(user);
    if (acceptor == nullptr) return;
    Acceptor::NewConnectionParameters parameters;
    // Later releases refuse it without a listener, of which they make no use.
    parameters.listener_fd = parameters.fd = connection.Release();
    acceptor->HandleNewConnection(&parameters);
  }

  void ServeProbe(ipc::UniqueFd connection) override {
    grpc::AddInsecureChannelFromFd(probed_, connection.Release());
  }

  void SetHealthy(bool healthy) override { Set(healthy_, healthy); }
  void SetDraining(bool draining) override { Set(draining_, draining); }

 private:
  using Acceptor = grpc::experimental::ExternalConnectionAcceptor;

  grpc::Server* Of(const User& user) {
    const std::lock_guard lock(mutex_);
    grpc::Server*& server = by_user_[user];
    if (server != nullptr) return server;
    grpc::ServerBuilder builder;
    return server = BuildWithService(builder, user, /*remote=*/false);
  }

  Acceptor* AcceptorOf(const User& user) {
    const std::lock_guard lock(mutex_);
    std::unique_ptr<Acceptor>& acceptor = acceptors_[user];
    if (acceptor != nullptr) return acceptor.get();
    grpc::ServerBuilder builder;
    acceptor = builder.experimental().AddExternalConnectionAcceptor(
        grpc::ServerBuilder::experimental_type::ExternalConnectionType::FROM_FD,
        grpc::InsecureServerCredentials());
    if (BuildWithService(builder, user, /*remote=*/true) == nullptr) acceptor.reset();
    return acceptor.get();
  }

  // Once there are connections, these three need the lock.
  grpc::Server* BuildWithService(grpc::ServerBuilder& builder, const User& user, bool remote) {
    const auto messages = Impose(user == User() ? ForStrangers() : For(user, options_), builder);
    builder.RegisterService(services_.emplace_back(make_service_(remote, messages)).get());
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
    for (const char* name : {"", kGrpcServiceName})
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
  grpc::Server* probed_ = nullptr;

  std::mutex mutex_;
  std::vector<std::unique_ptr<grpc::Service>> services_;
  std::vector<std::unique_ptr<grpc::Server>> servers_;
  std::map<User, grpc::Server*> by_user_;
  std::map<User, std::unique_ptr<Acceptor>> acceptors_;
  bool healthy_ = false, draining_ = false;
};

}  // namespace

absl::StatusOr<std::unique_ptr<GrpcServer>> GrpcServer::Start(Commons& commons, Tokens& tokens,
                                                              const Certificates& certificates,
                                                              Devices& devices,
                                                              Sessions& sessions) {
  const auto make_service = [&](bool remote, std::shared_ptr<Meter> messages) {
    return MakeGrpcService(commons, tokens, remote ? &certificates : nullptr, devices, sessions,
                           std::move(messages));
  };
  auto server = std::make_unique<Server>(commons.options, make_service);
  if (!server->Start()) return absl::InternalError("cannot start gRPC");
  return server;
}

}  // namespace outboard::supervisor

#include "server/supervisor/grpc_server.h"

#include <grpcpp/ext/proto_server_reflection_plugin.h>
#include <grpcpp/health_check_service_interface.h>
#include <grpcpp/server.h>
#include <grpcpp/server_builder.h>
#include <grpcpp/server_posix.h>

#include "outboard/v1/outboard.grpc.pb.h"
#include "server/supervisor/grpc_service.h"

namespace outboard::supervisor {
namespace {

class Server final : public GrpcServer {
 public:
  explicit Server(std::unique_ptr<grpc::Service> service) : service_(std::move(service)) {}

  bool Build() {
    grpc::EnableDefaultHealthCheckService(true);
    grpc::reflection::InitProtoReflectionServerBuilderPlugin();
    grpc::ServerBuilder builder;
    builder.RegisterService(service_.get());
    // Our client has no thread to answer a ping while it is idle. Without the pings that measure
    // bandwidth, the window must be set by hand.
    builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_TIME_MS, INT_MAX);
    builder.AddChannelArgument(GRPC_ARG_HTTP2_BDP_PROBE, 0);
    builder.AddChannelArgument(GRPC_ARG_HTTP2_STREAM_LOOKAHEAD_BYTES, 4 << 20);
    builder.AddChannelArgument(GRPC_ARG_HTTP2_MAX_FRAME_SIZE, 1 << 20);
    // Below this, gRPC ends and starts a thread for every call.
    builder.SetSyncServerOption(grpc::ServerBuilder::MAX_POLLERS, 8);
    server_ = builder.BuildAndStart();
    return server_ != nullptr;
  }

  void Serve(ipc::UniqueFd connection) override {
    grpc::AddInsecureChannelFromFd(server_.get(), connection.Release());
  }

  void SetHealthy(bool healthy) override {
    grpc::HealthCheckServiceInterface& health = *server_->GetHealthCheckService();
    health.SetServingStatus(v1::Outboard::service_full_name(), healthy);
    health.SetServingStatus(healthy);
  }

 private:
  const std::unique_ptr<grpc::Service> service_;
  std::unique_ptr<grpc::Server> server_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<GrpcServer>> GrpcServer::Start(Commons& commons, Tokens& tokens,
                                                              Devices& devices,
                                                              Sessions& sessions) {
  auto server = std::make_unique<Server>(MakeGrpcService(commons, tokens, devices, sessions));
  if (!server->Build()) return absl::InternalError("cannot start gRPC");
  server->SetHealthy(false);
  return server;
}

}  // namespace outboard::supervisor

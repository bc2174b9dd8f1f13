#include "server/supervisor/grpc_server.h"

#include <grpcpp/ext/proto_server_reflection_plugin.h>
#include <grpcpp/health_check_service_interface.h>
#include <grpcpp/server.h>
#include <grpcpp/server_builder.h>
#include <grpcpp/server_posix.h>
#include <unistd.h>

#include "absl/strings/str_format.h"
#include "absl/strings/strip.h"
#include "outboard/v1/outboard.grpc.pb.h"
#include "proto/base/text.h"
#include "proto/rules/error.h"
#include "proto/rules/limits.h"

namespace outboard::supervisor {
namespace {

using Context = grpc::ServerContext;

// A status holds 8 KiB, and on the wire a byte may take three.
constexpr size_t kMaxStatusMessage = 2400;

absl::StatusOr<uint32_t> AgreeOnProtocol(const v1::OpenSessionRequest& request) {
  const uint32_t oldest = std::max(request.min_protocol(), 1U);
  const uint32_t newest = std::max(request.max_protocol(), oldest);
  const uint32_t agreed = std::min(newest, rules::kNewestProtocol);
  if (agreed >= std::max(oldest, rules::kOldestProtocol)) return agreed;
  return absl::FailedPreconditionError(absl::StrFormat(
      "the client speaks protocols %d to %d, and this server %d to %d; upgrade the older one",
      oldest, newest, rules::kOldestProtocol, rules::kNewestProtocol));
}

template <typename T>
absl::Status Store(absl::StatusOr<T> result, T* output) {
  ASSIGN_OR_RETURN(*output, std::move(result));
  return absl::OkStatus();
}

// Each method checks who calls, finds their session, and hands over.
class Service final : public v1::Outboard::Service {
 public:
  Service(Commons& commons, Tokens& tokens, Devices& devices, Sessions& sessions)
      : commons_(commons), tokens_(tokens), devices_(devices), sessions_(sessions) {}

  grpc::Status GetServer(Context* context, const v1::GetServerRequest*,
                         v1::GetServerResponse* response) override {
    return Handle(context, [&](const Caller& caller) {
      ASSIGN_OR_RETURN(*response->mutable_driver(), devices_.DescribeDriver(caller));
      response->set_version(OUTBOARD_VERSION);
      response->set_pid(getpid());
      return absl::OkStatus();
    });
  }

  grpc::Status ListDevices(Context* context, const v1::ListDevicesRequest*,
                           v1::ListDevicesResponse* response) override {
    return Handle(context, [&](const Caller& caller) {
      ASSIGN_OR_RETURN(const auto list, devices_.List(caller));
      response->mutable_devices()->Add(list.begin(), list.end());
      return absl::OkStatus();
    });
  }

  grpc::Status ListSessions(Context* context, const v1::ListSessionsRequest*,
                            v1::ListSessionsResponse* response) override {
    return Handle(context, [&](const Caller& caller) {
      for (v1::Session& each : sessions_.List(caller.user)) {
        *response->add_sessions() = std::move(each);
      }
      return absl::OkStatus();
    });
  }

  grpc::Status KillSession(Context* context, const v1::KillSessionRequest* request,
                           v1::KillSessionResponse*) override {
    return Handle(
        context,
        [&](const Caller& caller) { return sessions_.Kill(caller.user, request->session()); },
        /*release=*/true);
  }

  grpc::Status OpenSession(Context* context, const v1::OpenSessionRequest* request,
                           v1::OpenSessionResponse* response) override {
    return Handle(context, [&](const Caller& caller) {
      ASSIGN_OR_RETURN(const uint32_t protocol, AgreeOnProtocol(*request));
      ASSIGN_OR_RETURN(const auto session, sessions_.Open(caller, *request));
      *response->mutable_session() = session->Describe();
      *response->mutable_device() = session->device();
      response->mutable_device()->set_memory_bytes(response->session().device_memory_limit());
      response->set_protocol(protocol);
      return absl::OkStatus();
    });
  }

  grpc::Status GetSession(Context* context, const v1::GetSessionRequest* request,
                          v1::GetSessionResponse* response) override {
    return InSession(context, request->session(), [&](const Caller&, Session& session) {
      *response->mutable_session() = session.Describe();
      return absl::OkStatus();
    });
  }

  grpc::Status Watch(Context* context, const v1::WatchRequest* request,
                     grpc::ServerWriter<v1::WatchResponse>* writer) override {
    return InRelay(
        context, request->session(), request->epoch(), [&](const Caller& caller, Relay& relay) {
          return relay.Watch(caller,
                             [&](const v1::WatchResponse& news) { return writer->Write(news); });
        });
  }

  grpc::Status Cancel(Context* context, const v1::CancelRequest* request,
                      v1::CancelResponse*) override {
    return Release(context, request->session(), [&](const Caller&, Session& session) {
      return session.Cancel(request->epoch());
    });
  }

  grpc::Status Recover(Context* context, const v1::RecoverRequest* request,
                       v1::RecoverResponse* response) override {
    return InSession(context, request->session(), [&](const Caller& caller, Session& session) {
      return Store(session.Recover(caller, request->epoch()), response);
    });
  }

  grpc::Status ReadOutput(Context* context, const v1::ReadOutputRequest* request,
                          v1::ReadOutputResponse* response) override {
    return InSession(context, request->session(), [&](const Caller& caller, Session& session) {
      return Store(session.ReadOutput(caller, request->from()), response);
    });
  }

  grpc::Status CloseSession(Context* context, const v1::CloseSessionRequest* request,
                            v1::CloseSessionResponse*) override {
    return Release(context, request->session(), [&](const Caller&, Session& session) {
      sessions_.Close(session.id(), "its client closed it");
      return absl::OkStatus();
    });
  }

  grpc::Status SetContextLimit(Context* context, const v1::SetContextLimitRequest* request,
                               v1::SetContextLimitResponse*) override {
    return InWorker(context, request->session(), [&](const Caller&, Session& session, Seat& seat) {
      return session.limits().Set(seat, request->limit(), request->bytes());
    });
  }

  grpc::Status Allocate(Context* context, const v1::AllocateRequest* request,
                        v1::AllocateResponse* response) override {
    return InWorker(context, request->session(),
                    [&](const Caller& caller, Session& session, Seat& seat) {
                      return Store(session.buffers().Allocate(caller, seat, *request),
                                   response->mutable_buffer());
                    });
  }

  grpc::Status Free(Context* context, const v1::FreeRequest* request, v1::FreeResponse*) override {
    return Release(context, request->session(), [&](const Caller&, Session& session) {
      return session.Release([&session, id = request->buffer()](Seat& seat) {
        return session.buffers().Free(seat, id);
      });
    });
  }

  grpc::Status Publish(Context* context, const v1::PublishRequest* request,
                       v1::PublishResponse*) override {
    return InWorker(context, request->session(),
                    [&](const Caller& caller, Session& session, Seat&) {
                      ASSIGN_OR_RETURN(const auto allocation,
                                       session.buffers().FindPublishable(request->buffer()));
                      return commons_.publications.Publish(caller.user, session.device().index(),
                                                           session.budget(), allocation, *request);
                    });
  }

  grpc::Status ListPublished(Context* context, const v1::ListPublishedRequest*,
                             v1::ListPublishedResponse* response) override {
    return Handle(context, [&](const Caller& caller) {
      for (v1::Published& each : commons_.publications.List(caller.user))
        *response->add_buffers() = std::move(each);
      return absl::OkStatus();
    });
  }

  grpc::Status Attach(Context* context, const v1::AttachRequest* request,
                      v1::AttachResponse* response) override {
    return InWorker(
        context, request->session(), [&](const Caller& caller, Session& session, Seat& seat) {
          ASSIGN_OR_RETURN(auto found, commons_.publications.Find(caller.user, request->name(),
                                                                  request->writable()));
          if (found.info.device() != session.device().index()) {
            return absl::FailedPreconditionError(absl::StrFormat(
                "%s is on device %d, and the session on device %d", Quote(found.info.name()),
                found.info.device(), session.device().index()));
          }
          RETURN_IF_ERROR(session.buffers().Attach(caller, seat, request->buffer(),
                                                   found.allocation, request->writable()));
          found.info.set_sessions(found.info.sessions() + 1);
          *response->mutable_published() = std::move(found.info);
          return absl::OkStatus();
        });
  }

  grpc::Status RemovePublished(Context* context, const v1::RemovePublishedRequest* request,
                               v1::RemovePublishedResponse*) override {
    return Handle(context, [&](const Caller& caller) {
      return commons_.publications.Remove(caller.user, request->name());
    });
  }

  grpc::Status LoadModule(Context* context, grpc::ServerReader<v1::LoadModuleRequest>* reader,
                          v1::LoadModuleResponse* response) override {
    return Handle(context, [&](const Caller& caller) {
      v1::LoadModuleRequest piece;
      if (!reader->Read(&piece) || !piece.has_header()) {
        return absl::InvalidArgumentError("the first message must have the header");
      }
      ASSIGN_OR_RETURN(const auto session, sessions_.Use(caller.user, piece.header().session()));
      RETURN_IF_ERROR(session->CheckLive());
      ASSIGN_OR_RETURN(Upload upload, Upload::Begin(piece.header(), session->budget()));
      do RETURN_IF_ERROR(upload.Append(piece.data()));
      while (reader->Read(&piece));
      return session->InWorker(caller, [&](Seat& seat) {
        return Store(session->modules().Load(caller, seat, std::move(upload)), response);
      });
    });
  }

  grpc::Status UnloadModule(Context* context, const v1::UnloadModuleRequest* request,
                            v1::UnloadModuleResponse*) override {
    return Release(context, request->session(), [&](const Caller&, Session& session) {
      return session.Release([&session, id = request->module()](Seat& seat) {
        return session.modules().Unload(seat, id);
      });
    });
  }

  grpc::Status ListKernels(Context* context, const v1::ListKernelsRequest* request,
                           v1::ListKernelsResponse* response) override {
    return InWorker(context, request->session(), [&](const Caller&, Session& session, Seat& seat) {
      return Store(session.modules().ListKernels(seat, *request), response);
    });
  }

  grpc::Status GetKernel(Context* context, const v1::GetKernelRequest* request,
                         v1::GetKernelResponse* response) override {
    return InWorker(context, request->session(), [&](const Caller&, Session& session, Seat& seat) {
      return Store(session.modules().GetKernel(seat, *request), response->mutable_kernel());
    });
  }

  grpc::Status GetGlobal(Context* context, const v1::GetGlobalRequest* request,
                         v1::GetGlobalResponse* response) override {
    return InWorker(context, request->session(), [&](const Caller&, Session& session, Seat& seat) {
      return Store(session.modules().GetGlobal(seat, *request), response->mutable_global());
    });
  }

  grpc::Status Submit(Context* context, const v1::SubmitRequest* request,
                      v1::SubmitResponse* response) override {
    return InRelay(context, request->session(), request->epoch(),
                   [&](const Caller& caller, Relay& relay) {
                     return Store(relay.Submit(caller, *request), response->mutable_last());
                   });
  }

  grpc::Status Wait(Context* context, const v1::WaitRequest* request,
                    v1::WaitResponse* response) override {
    return InRelay(context, request->session(), request->mark().epoch(),
                   [&](const Caller& caller, Relay& relay) {
                     return Store(relay.Wait(caller, *request), response);
                   });
  }

  grpc::Status Fetch(Context* context, const v1::FetchRequest* request,
                     v1::FetchResponse* response) override {
    return InRelay(context, request->session(), request->read().epoch(),
                   [&](const Caller& caller, Relay& relay) {
                     return Store(relay.Fetch(caller, request->read()), response->mutable_data());
                   });
  }

  grpc::Status GetElapsedTime(Context* context, const v1::GetElapsedTimeRequest* request,
                              v1::GetElapsedTimeResponse* response) override {
    return InSession(context, request->session(), [&](const Caller& caller, Session& session) {
      return session.InEpoch(request->epoch(), [&](const Epoch& epoch) {
        return session.turnstile().Pass(caller, [&] {
          ASSIGN_OR_RETURN(const float milliseconds,
                           epoch.ElapsedMilliseconds(request->start_event(), request->end_event()));
          response->set_milliseconds(milliseconds);
          return absl::OkStatus();
        });
      });
    });
  }

 private:
  template <typename... Parts>
  using Handler = absl::FunctionRef<absl::Status(const Caller&, Parts&...)>;

  absl::StatusOr<uid_t> Authenticate(const Context& context) const {
    const auto found = context.client_metadata().find("authorization");
    if (found != context.client_metadata().end()) {
      absl::string_view token(found->second.data(), found->second.size());
      if (absl::ConsumePrefix(&token, "Bearer ")) {
        if (const std::optional<uid_t> user = tokens_.UserOf(std::string(token))) return *user;
      }
    }
    return absl::UnauthenticatedError(
        "send the metadata \"authorization: Bearer TOKEN\", with what `outboard token` prints for "
        "this run of the server");
  }

  grpc::Status Handle(Context* context, Handler<> handler, bool release = false) {
    const absl::StatusOr<uid_t> user = Authenticate(*context);
    const auto has_gone = [context] {
      return context->IsCancelled() || context->deadline() <= std::chrono::system_clock::now();
    };
    const absl::StatusOr<Charge> call =
        user.ok() ? commons_.accounts.Of(*user).TakeCall(release) : user.status();
    absl::Status status = call.ok() ? handler({*user, has_gone}) : call.status();
    if (status.ok()) return grpc::Status::OK;
    if (absl::Status serving = sessions_.CheckServing(); !serving.ok()) status = std::move(serving);
    if (const int32_t cuda_error = CudaErrorOf(status); cuda_error != 0) {
      context->AddTrailingMetadata(rules::kCudaErrorMetadata, std::to_string(cuda_error));
    }
    return {static_cast<grpc::StatusCode>(status.code()),
            Printable(std::string(status.message()), kMaxStatusMessage)};
  }

  grpc::Status InSession(Context* context, const std::string& id, Handler<Session> handler,
                         bool release = false) {
    const auto call = [&](const Caller& caller) {
      ASSIGN_OR_RETURN(const auto session, sessions_.Use(caller.user, id));
      return handler(caller, *session);
    };
    return Handle(context, call, release);
  }

  grpc::Status Release(Context* context, const std::string& id, Handler<Session> handler) {
    return InSession(context, id, handler, /*release=*/true);
  }

  grpc::Status InWorker(Context* context, const std::string& id, Handler<Session, Seat> handler) {
    return InSession(context, id, [&](const Caller& caller, Session& session) {
      return session.InWorker(caller, [&](Seat& seat) { return handler(caller, session, seat); });
    });
  }

  grpc::Status InRelay(Context* context, const std::string& id, uint32_t number,
                       Handler<Relay> handler) {
    return InSession(context, id, [&](const Caller& caller, Session& session) {
      return session.InEpoch(number, [&](const Epoch& epoch) {
        ASSIGN_OR_RETURN(Relay * relay, epoch.relay());
        return handler(caller, *relay);
      });
    });
  }

  Commons& commons_;
  Tokens& tokens_;
  Devices& devices_;
  Sessions& sessions_;
};

class Server final : public GrpcServer {
 public:
  Server(Commons& commons, Tokens& tokens, Devices& devices, Sessions& sessions)
      : service_(commons, tokens, devices, sessions) {}

  bool Build() {
    grpc::EnableDefaultHealthCheckService(true);
    grpc::reflection::InitProtoReflectionServerBuilderPlugin();
    grpc::ServerBuilder builder;
    builder.RegisterService(&service_);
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
  Service service_;
  std::unique_ptr<grpc::Server> server_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<GrpcServer>> GrpcServer::Start(Commons& commons, Tokens& tokens,
                                                              Devices& devices,
                                                              Sessions& sessions) {
  auto server = std::make_unique<Server>(commons, tokens, devices, sessions);
  if (!server->Build()) return absl::InternalError("cannot start gRPC");
  server->SetHealthy(false);
  return server;
}

}  // namespace outboard::supervisor

// outboard_session_*

#include <cstdlib>

#include "absl/strings/str_cat.h"
#include "client/src/api/handles.h"
#include "proto/base/text.h"

using namespace outboard;          // NOLINT(google-build-using-namespace)
using namespace outboard::client;  // NOLINT(google-build-using-namespace)

namespace {

absl::StatusOr<outboard_transport> ChooseTransport(int asked) {
  if (asked == OUTBOARD_TRANSPORT_RING || asked == OUTBOARD_TRANSPORT_GRPC) {
    return static_cast<outboard_transport>(asked);
  }
  if (asked != OUTBOARD_TRANSPORT_DEFAULT) {
    return absl::InvalidArgumentError(absl::StrCat("there is no transport ", asked));
  }
  const char* set = secure_getenv("OUTBOARD_TRANSPORT");
  const std::string_view name = set != nullptr ? set : "";
  if (name.empty() || name == "ring") return OUTBOARD_TRANSPORT_RING;
  if (name == "grpc") return OUTBOARD_TRANSPORT_GRPC;
  return absl::InvalidArgumentError("OUTBOARD_TRANSPORT is " + Quote(name) +
                                    "; it must be ring or grpc");
}

outboard_loss_cause CauseOf(const v1::Loss& loss) {
  switch (loss.cause()) {
    case v1::Loss::CAUSE_UNSPECIFIED:
      return OUTBOARD_LOSS_NONE;
    case v1::Loss::CAUSE_FAULT:
      return OUTBOARD_LOSS_FAULT;
    case v1::Loss::CAUSE_HANG:
      return OUTBOARD_LOSS_HANG;
    case v1::Loss::CAUSE_KILLED:
      return OUTBOARD_LOSS_KILLED;
    case v1::Loss::CAUSE_CANCELLED:
      return OUTBOARD_LOSS_CANCELLED;
    default:  // Also a cause that is newer than this library.
      return OUTBOARD_LOSS_CRASH;
  }
}

}  // namespace

outboard_code outboard_session_open(outboard_server* server,
                                    const outboard_session_options* options, int64_t timeout_ns,
                                    outboard_session** session) {
  return Run([&] {
    RETURN_IF_ERROR(CheckHandle(server, "server"));
    RETURN_IF_ERROR(CheckGiven(session, "output"));
    ASSIGN_OR_RETURN(const outboard_session_options known, ReadStruct(options));
    ASSIGN_OR_RETURN(const outboard_transport transport,
                     ChooseTransport(NumberOf(known.transport)));
    ASSIGN_OR_RETURN(auto opened,
                     Session::Open(server->link, known.device, transport == OUTBOARD_TRANSPORT_RING,
                                   DeadlineOf(timeout_ns)));
    auto made = std::make_unique<outboard_session>(std::move(opened));
    made->transport = transport;
    made->device = made->arena.Copy(made->session->device());
    *session = made.release();
    return absl::OkStatus();
  });
}

void outboard_session_release(outboard_session* session) { Release(session); }

const outboard_device_info* outboard_session_device(const outboard_session* session) {
  static constexpr outboard_device_info kNone = {.name = "", .uuid = "", .architecture = ""};
  return session != nullptr ? session->device : &kNone;
}

outboard_transport outboard_session_transport(const outboard_session* session) {
  return session != nullptr ? session->transport : OUTBOARD_TRANSPORT_DEFAULT;
}

outboard_code outboard_session_describe(outboard_session* session, int64_t timeout_ns,
                                        const outboard_session_info** info) {
  return Run([&] {
    RETURN_IF_ERROR(CheckHandle(session, "session"));
    RETURN_IF_ERROR(CheckGiven(info, "output"));
    ASSIGN_OR_RETURN(const auto response,
                     session->session->remote().Call<v1::GetSessionResponse>(
                         "GetSession", v1::GetSessionRequest(), DeadlineOf(timeout_ns)));
    *info = HandOut([&](InfoArena& arena) { return arena.Copy(response.session()); });
    return absl::OkStatus();
  });
}

outboard_code outboard_session_synchronize(outboard_session* session, int64_t timeout_ns) {
  return RunIn(session, "session", timeout_ns,
               [&](Session& live) { return live.Synchronize(DeadlineOf(timeout_ns)); });
}

outboard_code outboard_session_descriptor(outboard_session* session, int64_t timeout_ns,
                                          int* descriptor) {
  return RunIn(session, "session", timeout_ns, [&](Session& live) {
    RETURN_IF_ERROR(CheckGiven(descriptor, "output"));
    ASSIGN_OR_RETURN(*descriptor, live.Descriptor(DeadlineOf(timeout_ns)));
    return absl::OkStatus();
  });
}

outboard_code outboard_session_acknowledge(outboard_session* session) {
  return RunIn(session, "session", /*timeout_ns=*/0,
               [](Session& live) { return live.Acknowledge(); });
}

outboard_code outboard_session_cancel(outboard_session* session, int64_t timeout_ns) {
  return Run([&] {
    RETURN_IF_ERROR(CheckHandle(session, "session"));
    Remote& remote = session->session->remote();
    const Time deadline = DeadlineOf(timeout_ns);
    RETURN_IF_ERROR(
        remote.Call<v1::CancelResponse>("Cancel", v1::CancelRequest(), deadline).status());
    // Calls that do not ask the server must fail from now on too.
    remote.Explain(absl::AbortedError(""), deadline).IgnoreError();
    return absl::OkStatus();
  });
}

void outboard_session_loss(const outboard_session* session, outboard_loss* loss) {
  if (loss == nullptr) return;
  outboard_loss known = {.struct_size = loss->struct_size};
  if (session != nullptr && !session->inherited()) {
    TryTo([&] {
      const v1::Loss lost = session->session->remote().loss();
      known = {known.struct_size, CauseOf(lost), lost.cuda_error(), lost.signal()};
    });
  }
  std::memcpy(loss, &known, std::min(known.struct_size, sizeof known));
}

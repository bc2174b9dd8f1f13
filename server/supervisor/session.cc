#include "server/supervisor/session.h"

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "proto/rules/error.h"
#include "server/supervisor/log.h"
#include "server/supervisor/tokens.h"

namespace outboard::supervisor {
namespace {

// A worker that fails to start leaves no session to be lost: the device is unavailable, or full.
absl::Status ExplainStart(const absl::Status& failure, const Worker& worker, uint32_t device) {
  if (failure.ok()) return failure;
  const std::optional<v1::Loss> loss = worker.loss();
  const absl::StatusCode code =
      absl::IsResourceExhausted(failure) ? failure.code() : absl::StatusCode::kUnavailable;
  const std::string message = absl::StrCat("cannot start a worker on device ", device, ": ",
                                           loss ? loss->message() : failure.message());
  LogWarning(message);
  return WithCudaError({code, message}, CudaErrorOf(failure));
}

void LogLoss(const std::string& session, const v1::Loss& loss) {
  if (loss.cause() == v1::Loss::CAUSE_CANCELLED) return;
  // What kernels printed is their client's business. What a crashing driver printed is ours.
  const std::string& text = loss.message();
  const size_t end = loss.cause() == v1::Loss::CAUSE_CRASH ? text.size() : text.find('\n');
  LogWarning(absl::StrCat("session ", session, " lost its worker: ", text.substr(0, end)));
}

}  // namespace

absl::StatusOr<std::shared_ptr<Session>> Session::Open(Commons& commons, Setup setup) {
  const uint32_t device = setup.device.index();
  ASSIGN_OR_RETURN(const std::shared_ptr<Channel> channel, Channel::Create());
  ASSIGN_OR_RETURN(const std::shared_ptr<Worker> worker,
                   Worker::Start(commons.launcher, setup.driver, commons.driver_timeout));

  wire::WorkerRequest request;
  wire::WorkerRequest::Start& start = *request.mutable_start();
  start.set_driver(setup.driver);
  start.set_device(device);
  *start.mutable_device_window() = commons.device_window.bounds();
  *start.mutable_host_window() = commons.host_window.bounds();
  const absl::StatusOr<Worker::Reply> started = worker->Call(request);
  RETURN_IF_ERROR(ExplainStart(started.status(), *worker, device));
  request.mutable_open();
  RETURN_IF_ERROR(
      ExplainStart(worker->Call(request, channel->WorkerEnds()).status(), *worker, device));

  auto session = std::make_shared<Session>(commons, std::move(setup), worker,
                                           started->message.started().device_page_size(), channel);
  if (!session->setup_.client_writes_ring) {
    ASSIGN_OR_RETURN(session->relay_, Relay::Create(*channel, session->buffers_));
  }
  worker->OnLoss([channel, id = session->id()](const v1::Loss& loss) {
    channel->Close();
    LogLoss(id, loss);
  });
  LogInfo(absl::StrFormat("session %s opened by user %d, process %d, with worker %d on device %d",
                          session->id(), session->user(), session->setup_.pid, worker->pid(),
                          device));
  return session;
}

Session::Session(Commons& commons, Setup setup, std::shared_ptr<Worker> worker,
                 uint64_t device_page_size, std::shared_ptr<Channel> channel)
    : id_(RandomId()),
      setup_(std::move(setup)),
      driver_timeout_(commons.driver_timeout),
      worker_(std::move(worker)),
      channel_(std::move(channel)),
      buffers_(commons, *worker_, setup_.device, device_page_size),
      modules_(*worker_) {}

v1::Session Session::Describe() const {
  v1::Session session;
  session.set_id(id_);
  session.set_user(setup_.user);
  session.set_pid(setup_.pid);
  session.set_device(setup_.device.index());
  session.set_device_bytes(buffers_.usage().device_bytes);
  session.set_host_bytes(buffers_.usage().host_bytes);
  session.set_epoch(epoch_);
  if (const std::optional<v1::Loss> loss = worker_->loss()) {
    *session.mutable_loss() = *loss;
  } else {
    session.set_worker_pid(worker_->pid());
  }
  return session;
}

absl::Status Session::CheckLive() const {
  const std::optional<v1::Loss> loss = worker_->loss();
  if (closed_) return absl::NotFoundError("the session has been closed");
  return loss ? rules::LossStatus(*loss) : absl::OkStatus();
}

absl::StatusOr<Relay*> Session::relay() {
  if (relay_ != nullptr) return relay_.get();
  return absl::FailedPreconditionError("this session's client sends its work through the ring");
}

absl::Status Session::CheckEpoch(uint32_t epoch) const {
  if (epoch == epoch_) return absl::OkStatus();
  return absl::FailedPreconditionError(absl::StrFormat(
      "the commands are of epoch %d, but the session is in epoch %d", epoch, epoch_));
}

absl::StatusOr<float> Session::ElapsedMilliseconds(uint32_t start_event, uint32_t end_event) {
  wire::WorkerRequest request;
  request.mutable_get_elapsed_time()->set_start_event(start_event);
  request.mutable_get_elapsed_time()->set_end_event(end_event);
  ASSIGN_OR_RETURN(const Worker::Reply reply, worker_->Call(request));
  return reply.message.milliseconds();
}

absl::Status Session::Cancel() {
  worker_->End(v1::Loss::CAUSE_CANCELLED, "the client cancelled its work");
  return worker_->AwaitReaped(In(driver_timeout_));
}

void Session::Close(const std::string& reason) {
  if (closed_.exchange(true)) return;
  worker_->End(v1::Loss::CAUSE_CANCELLED, reason);
  buffers_.DropAll();  // A stalled call may keep this object for long.
  LogInfo(absl::StrCat("session ", id_, " ended: ", reason));
}

}  // namespace outboard::supervisor

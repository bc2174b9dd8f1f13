#include "server/supervisor/session.h"

#include "absl/cleanup/cleanup.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "proto/rules/error.h"
#include "server/supervisor/log.h"
#include "server/supervisor/tokens.h"

namespace outboard::supervisor {
namespace {

// How many workers one call tries. A module that crashes them is dropped at the second.
constexpr int kMostWorkersTried = 4;

constexpr size_t kMostPutOff = 65536;

absl::Status Closed() { return absl::NotFoundError("the session has been closed"); }

absl::Status CheckBegun(uint32_t number, const Epoch& latest) {
  if (number <= latest.number()) return absl::OkStatus();
  return absl::FailedPreconditionError(absl::StrFormat(
      "the call is for epoch %d, but the session is in epoch %d", number, latest.number()));
}

void LogLoss(const std::string& session, const v1::Loss& loss) {
  if (loss.cause() == v1::Loss::CAUSE_CANCELLED) return;
  // The other lines are what the worker printed, which is its client's business.
  const std::string& text = loss.message();
  LogWarning(
      absl::StrCat("session ", session, " lost its worker: ", text.substr(0, text.find('\n'))));
}

}  // namespace

absl::StatusOr<std::shared_ptr<Session>> Session::Open(const Caller& caller, Commons& commons,
                                                       WorkerPool& pool, const Setup& setup) {
  auto session = std::make_shared<Session>(commons, pool, setup);
  const absl::Status begun = session->BeginEpoch(caller, 1);
  if (absl::IsAborted(begun)) {
    // There is no session yet to be lost.
    return WithCudaError(
        absl::UnavailableError(absl::StrCat("cannot start a worker on device ",
                                            pool.device().index(), ": ", begun.message())),
        CudaErrorOf(begun));
  }
  RETURN_IF_ERROR(begun);
  LogInfo(absl::StrFormat("session %s opened by user %d, process %d, with worker %d on device %d",
                          session->id(), setup.user, setup.pid, session->epoch()->worker().pid(),
                          pool.device().index()));
  return session;
}

Session::Session(Commons& commons, WorkerPool& pool, const Setup& setup)
    : id_(RandomId()),
      setup_(setup),
      pool_(pool),
      buffers_(commons, pool.device(), pool.departures()) {}

std::shared_ptr<Epoch> Session::epoch() const {
  const std::lock_guard lock(mutex_);
  return epoch_;
}

v1::Session Session::Describe() const {
  v1::Session session;
  session.set_id(id_);
  session.set_user(setup_.user);
  session.set_pid(setup_.pid);
  session.set_device(device().index());
  session.set_device_bytes(buffers_.usage().device_bytes);
  session.set_host_bytes(buffers_.usage().host_bytes);
  session.set_kernel_time_limit_ms(setup_.epochs.kernel_time_limit_ms);
  const std::lock_guard lock(mutex_);
  session.set_epoch(epoch_->number());
  if (previous_loss_) *session.mutable_previous_loss() = *previous_loss_;
  if (const std::optional<v1::Loss> loss = epoch_->loss()) {
    *session.mutable_loss() = *loss;
  } else {
    session.set_worker_pid(epoch_->worker().pid());
  }
  return session;
}

absl::Status Session::CheckLive(const Epoch& epoch) const {
  const std::optional<v1::Loss> loss = epoch.worker().loss();
  if (closed_) return Closed();
  return loss ? rules::LossStatus(*loss) : absl::OkStatus();
}

absl::StatusOr<std::shared_ptr<const Epoch>> Session::FindEpoch(uint32_t number) const {
  std::shared_ptr<const Epoch> latest = epoch();
  number = std::max(number, 1U);
  RETURN_IF_ERROR(CheckBegun(number, *latest));
  if (number == latest->number()) return latest;
  return absl::AbortedError(
      absl::StrFormat("the call is for epoch %d, whose worker is lost; the session is in epoch %d",
                      number, latest->number()));
}

absl::Status Session::InEpoch(uint32_t number,
                              absl::FunctionRef<absl::Status(const Epoch&)> call) const {
  ASSIGN_OR_RETURN(const auto latest, FindEpoch(number));
  RETURN_IF_ERROR(CheckLive(*latest));
  // The parts of a session see only that their worker has gone. The session knows why.
  absl::Status status = call(*latest);
  if (absl::IsAborted(status)) RETURN_IF_ERROR(CheckLive(*latest));
  return status;
}

absl::Status Session::InWorker(const Caller& caller,
                               absl::FunctionRef<absl::Status(Worker&)> call) {
  return InEpoch(epoch()->number(), [&](const Epoch& epoch) {
    return turnstile_.Pass(caller, [&] {
      const std::shared_lock lock(records_mutex_);
      RETURN_IF_ERROR(CheckLive(epoch));
      return call(epoch.worker());
    });
  });
}

absl::Status Session::Release(const Releaser& call) {
  if (const std::lock_guard lock(mutex_); put_off_ && put_off_->size() < kMostPutOff) {
    put_off_->push_back(call);
    return absl::OkStatus();
  }
  const std::shared_lock lock(records_mutex_);
  const absl::Status status = call(epoch()->worker());
  return absl::IsAborted(status) ? absl::OkStatus() : status;  // There was nobody to tell.
}

absl::StatusOr<v1::ReadOutputResponse> Session::ReadOutput(const Caller& caller, uint64_t from) {
  wire::WorkerRequest request;
  request.mutable_flush_output();
  const absl::Status flushed =
      InWorker(caller, [&](Worker& worker) { return worker.Call(request).status(); });
  if (!absl::IsAborted(flushed)) RETURN_IF_ERROR(flushed);
  return output_->Read(from);
}

absl::StatusOr<v1::RecoverResponse> Session::Recover(const Caller& caller, uint32_t lost_epoch) {
  if (lost_epoch == 0) lost_epoch = epoch()->number();
  std::unique_lock recovering(recovering_, std::defer_lock);
  RETURN_IF_ERROR(caller.Patiently([&](Time deadline) {
    return recovering.try_lock_until(deadline) ? absl::OkStatus() : CallerHasGone();
  }));
  const std::shared_ptr<const Epoch> latest = epoch();
  RETURN_IF_ERROR(CheckBegun(lost_epoch, *latest));
  if (lost_epoch == latest->number() && latest->worker().lost()) {
    RETURN_IF_ERROR(WithContext(Replace(*latest), "cannot recover"));
  }
  v1::RecoverResponse response;
  *response.mutable_session() = Describe();
  modules_.DescribeRestored(response);
  return response;
}

absl::Status Session::Replace(const Epoch& lost) {
  const Time began = Clock::now();
  // It goes on without its caller, or one with a short deadline could try for ever.
  const Caller session{
      user(), [this, cancels = cancels_.load()] { return closed_ || cancels_ != cancels; }};
  // The old worker's kernels can write until the kernel driver has torn its context down.
  RETURN_IF_ERROR(lost.worker().AwaitReaped());

  const absl::Status begun = BeginEpoch(session, lost.number() + 1);
  if (closed_) return Closed();
  if (!begun.ok() && session.has_gone()) return absl::AbortedError("the client cancelled its work");
  RETURN_IF_ERROR(begun);
  LogInfo(absl::StrFormat("session %s recovered in %.0f ms, with worker %d", id_,
                          1000 * Seconds(Clock::now() - began), epoch()->worker().pid()));
  return absl::OkStatus();
}

absl::Status Session::BeginEpoch(const Caller& caller, uint32_t number) {
  for (int tried = 1;; ++tried) {
    if (caller.has_gone()) return CallerHasGone();
    ASSIGN_OR_RETURN(const Spare spare, pool_.Take(caller));
    absl::Status status = TakeOver(caller, number, spare);
    if (!status.ok())
      spare.worker->End(v1::Loss::CAUSE_CANCELLED, "it could not take the session over");
    if (!absl::IsAborted(status) || tried == kMostWorkersTried) return status;
  }
}

// Gives a new worker all that the session has, and makes it the session's.
absl::Status Session::TakeOver(const Caller& caller, uint32_t number, const Spare& spare) {
  const std::unique_lock records(records_mutex_);
  const absl::Cleanup catch_up = [&] { RunPutOff(); };
  Worker& worker = *spare.worker;
  {
    std::shared_ptr<Worker> replaced = spare.worker;
    const std::lock_guard lock(mutex_);
    newest_worker_.swap(replaced);
    put_off_.emplace();
  }
  if (caller.has_gone()) return CallerHasGone();  // From here on, a cancel or a close ends it.
  worker.SendOutputTo(output_);
  worker.OnLoss([id = id_](const v1::Loss& loss) { LogLoss(id, loss); });
  ASSIGN_OR_RETURN(auto epoch, Epoch::Begin(number, setup_.epochs, spare.worker, buffers_));
  RETURN_IF_ERROR(buffers_.Restore(worker, spare.device_page_size));
  RETURN_IF_ERROR(modules_.Restore(worker));

  const std::lock_guard lock(mutex_);
  if (epoch_ != nullptr) previous_loss_ = epoch_->loss();
  epoch_.swap(epoch);
  return absl::OkStatus();
}

void Session::RunPutOff() {
  std::unique_lock lock(mutex_);
  const std::vector<Releaser> calls =
      std::exchange(put_off_, std::nullopt).value_or(std::vector<Releaser>());
  lock.unlock();
  for (const Releaser& call : calls) call(epoch()->worker()).IgnoreError();
}

std::shared_ptr<Worker> Session::EndWorker(const std::string& reason) {
  std::unique_lock lock(mutex_);
  std::shared_ptr<Worker> worker = newest_worker_;
  lock.unlock();
  worker->End(v1::Loss::CAUSE_CANCELLED, reason);
  return worker;
}

absl::Status Session::Cancel(uint32_t number) {
  const std::shared_ptr<const Epoch> latest = epoch();
  RETURN_IF_ERROR(CheckBegun(number, *latest));
  if (number != 0 && number < latest->number()) return absl::OkStatus();
  ++cancels_;
  return EndWorker("the client cancelled its work")->AwaitReaped();
}

void Session::Close(const std::string& reason) {
  if (closed_.exchange(true)) return;
  buffers_.DropAll(*EndWorker(reason));  // A stalled call may keep this object for long.
  LogInfo(absl::StrCat("session ", id_, " ended: ", reason));
}

}  // namespace outboard::supervisor

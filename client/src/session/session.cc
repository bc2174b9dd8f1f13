#include "client/src/session/session.h"

#include <vector>

#include "absl/strings/str_format.h"
#include "client/src/base/deadline.h"
#include "proto/rules/error.h"
#include "proto/rules/protocol.h"

namespace outboard::client {
namespace {

// The most new epochs that one recovery tries. The server tries several workers for each.
constexpr int kMostEpochsTried = 3;

absl::StatusOr<std::shared_ptr<Transport>> OpenTransport(SessionStub& stub, bool ring,
                                                         uint32_t epoch, Time deadline) {
  return ring ? OpenRingTransport(stub, epoch, deadline) : OpenGrpcTransport(stub, epoch);
}

}  // namespace

absl::StatusOr<std::shared_ptr<Session>> Session::Open(
    const std::shared_ptr<ServerConnection>& server, v1::OpenSessionRequest request,
    Time deadline) {
  request.set_min_protocol(rules::kOldestProtocol);
  request.set_max_protocol(rules::kNewestProtocol);
  request.set_holder(server->holder());
  ASSIGN_OR_RETURN(const auto response, server->Call(request, deadline));

  auto stub = std::make_unique<SessionStub>(server, response.session().id());
  if (response.protocol() < rules::kOldestProtocol ||
      response.protocol() > rules::kNewestProtocol) {
    return absl::FailedPreconditionError(absl::StrFormat(
        "the server has chosen protocol %d, and this client speaks %d to %d; upgrade the older one",
        response.protocol(), rules::kOldestProtocol, rules::kNewestProtocol));
  }
  ASSIGN_OR_RETURN(auto transport, OpenTransport(*stub, request.ring(), 1, deadline));
  return std::make_shared<Session>(std::move(stub), std::move(transport), request.ring(),
                                   request.check(), response.device());
}

Session::Session(std::unique_ptr<SessionStub> stub, std::shared_ptr<Transport> transport, bool ring,
                 bool check, v1::Device device)
    : stub_(std::move(stub)),
      ring_(ring),
      device_(std::move(device)),
      modules_(*stub_, regions_),
      pool_(*stub_, streams_),
      notifier_(transport, stub_->server().lifeline()),
      checker_(check ? std::make_unique<LaunchChecker>(pool_, streams_) : nullptr),
      transport_(std::move(transport)) {}

std::shared_ptr<Transport> Session::transport() const {
  const MutexLock lock(transport_mutex_);
  return transport_;
}

absl::Status Session::CheckNoLoss(const Transport& transport, std::optional<uint32_t> stream) {
  const DroppedWork::ThreadLossState& thread = dropped_work_.ThisThread(transport.epoch());
  const uint32_t unreported = stream ? dropped_work_.UnreportedLoss(*stream, thread) : 0;
  RETURN_IF_ERROR(stub_->CheckNotLost(unreported != 0 ? unreported : transport.epoch()));
  return transport.CheckOpen();
}

absl::Status Session::ReportLoss(absl::Status failure, const Transport& transport,
                                 std::optional<uint32_t> stream, Time deadline) {
  if (!absl::IsAborted(failure)) return failure;
  failure = stub_->Explain(std::move(failure), transport.epoch(), deadline);
  const uint32_t loss = std::min(stub_->lost_epoch(), transport.epoch());
  dropped_work_.ThisThread(transport.epoch()).known_loss = loss;
  if (stream) dropped_work_.NoteReported(*stream, loss);
  return failure;
}

absl::Status Session::Locate(uint64_t address, uint64_t size, Use use, v1::Place& place) const {
  ASSIGN_OR_RETURN(const rules::Region region, regions_.Find(address, size));
  RETURN_IF_ERROR(modules_.Resolve(region, address).status());
  if (use == Use::kWrite) RETURN_IF_ERROR(rules::CheckWritable(region));
  place.set_global(region.global);
  place.set_address(region.global != 0 ? address - region.address : address);
  return absl::OkStatus();
}

absl::Status Session::Synchronize(Transport& transport, Time deadline) {
  // Stream 0 is there even if it was never used, so that a loss is always noticed.
  std::vector<Mark> marks = {{0, transport.Last(0)}};
  for (uint32_t id = 1; id < streams_.end(); ++id) marks.push_back({id, transport.Last(id)});

  absl::Status first_error;
  for (const Mark mark : marks) {
    const absl::Status status = transport.Wait(mark, deadline);
    if (absl::IsDeadlineExceeded(status) || absl::IsAborted(status) ||
        absl::IsUnavailable(status)) {
      return status;
    }
    first_error.Update(status);
  }
  pool_.Collect(transport);
  // With no work left, nothing above would have noticed a dead server.
  return stub_->server().Explain(first_error);
}

absl::StatusOr<v1::ReadOutputResponse> Session::ReadOutput(Time deadline) {
  const std::shared_ptr<Transport> present = transport();
  const PrintMark printed(present->epoch(), present->Flush(deadline));
  if (!output_mutex_.try_lock_until(deadline)) return NoAnswerByDeadline();
  const MutexLock lock(output_mutex_, std::adopt_lock);
  if (printed.second.has_value() && printed == printed_) return v1::ReadOutputResponse();
  v1::ReadOutputRequest request;
  request.set_from(output_read_);
  ASSIGN_OR_RETURN(auto response, stub_->Call(request, deadline));
  output_read_ = response.end();
  printed_ = printed;
  return response;
}

absl::StatusOr<Recovery> Session::Recover(Time deadline) {
  if (!recovery_mutex_.try_lock_until(deadline))
    return absl::DeadlineExceededError(
        "another thread was still recovering the session at the deadline");
  const MutexLock lock(recovery_mutex_, std::adopt_lock);
  absl::Status status = TryRecover(deadline);
  // Memory that the program has released may still be in the pool.
  if (absl::IsResourceExhausted(status) && pool_.Trim(*transport(), deadline).value_or(false)) {
    status = TryRecover(deadline);
  }
  RETURN_IF_ERROR(status);
  dropped_work_.ThisThread(recovery_.epoch).known_loss = recovery_.epoch - 1;
  return recovery_;
}

absl::Status Session::TryRecover(Time deadline) {
  const std::shared_ptr<const Transport> present = transport();
  for (int tried = 1;; ++tried) {
    v1::RecoverRequest request;
    request.set_epoch(server_epoch_);
    ASSIGN_OR_RETURN(const auto response, stub_->Call(request, deadline));
    const v1::Session& session = response.session();
    server_epoch_ = session.epoch();
    stub_->NoteLoss(session, present->epoch());
    if (stub_->CheckNotLost(present->epoch()).ok()) return absl::OkStatus();

    NoteDroppedWork(*present);
    modules_.ForgetWritesDoneBeforeLoss();
    absl::Status status =
        session.has_loss() ? rules::LossStatus(session.loss()) : EnterEpoch(response, deadline);
    if (!absl::IsAborted(status) || tried == kMostEpochsTried) return status;
  }
}

// A call that queues work after this check finds the loss itself when it ends: see RunIn.
void Session::NoteDroppedWork(const Transport& lost) {
  for (uint32_t id = 0; id < streams_.end(); ++id) {
    if (!stub_->DoneBeforeLoss(lost.epoch(), {id, lost.Last(id)}))
      dropped_work_.NoteDropped(id, lost.epoch());
  }
}

// No other thread sees the new epoch until its globals have been restored.
absl::Status Session::EnterEpoch(const v1::RecoverResponse& response, Time deadline) {
  if (next_transport_ == nullptr || next_transport_->epoch() != server_epoch_) {
    ASSIGN_OR_RETURN(next_transport_, OpenTransport(*stub_, ring_, server_epoch_, deadline));
  }
  ASSIGN_OR_RETURN(Recovery recovery, modules_.Restore(response, *next_transport_, deadline));
  RETURN_IF_ERROR(notifier_.SwitchTo(next_transport_, deadline));
  recovery_ = std::move(recovery);
  const MutexLock lock(transport_mutex_);
  transport_ = std::move(next_transport_);
  return absl::OkStatus();
}

}  // namespace outboard::client

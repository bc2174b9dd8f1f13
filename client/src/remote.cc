#include "client/src/remote.h"

#include "proto/rules/error.h"

namespace outboard::client {

void Remote::Close() {
  Release("CloseSession", v1::CloseSessionRequest());
  closed_ = true;
}

absl::Status Remote::Explain(absl::Status failure, uint32_t epoch, Time deadline) {
  RETURN_IF_ERROR(CheckNotLost(epoch));

  const auto answer =
      Call<v1::GetSessionResponse>("GetSession", v1::GetSessionRequest(),
                                   std::min(WithGrace(deadline), In(std::chrono::seconds(2))));
  if (absl::IsUnavailable(answer.status())) return answer.status();
  if (absl::IsNotFound(answer.status()))
    return absl::UnavailableError("the session has been closed");
  if (answer.ok()) NoteLoss(answer->session(), epoch);
  RETURN_IF_ERROR(CheckNotLost(epoch));
  return failure;
}

void Remote::NoteLoss(const v1::Session& session, uint32_t epoch) {
  const bool is_present = session.epoch() == epoch;
  const std::lock_guard lock(mutex_);
  if (lost_epoch_ >= epoch || (is_present && !session.has_loss())) return;
  loss_ = is_present ? session.loss() : session.previous_loss();
  lost_epoch_ = epoch;
}

absl::Status Remote::CheckNotLost(uint32_t epoch) const {
  return lost_epoch_ >= epoch ? rules::LossStatus(loss().details) : absl::OkStatus();
}

Remote::Loss Remote::loss() const {
  const std::lock_guard lock(mutex_);
  return {lost_epoch_, loss_};
}

bool Remote::DoneBeforeLoss(uint32_t epoch, ipc::Mark mark) const {
  const std::lock_guard lock(mutex_);
  if (epoch == 0 || epoch != lost_epoch_) return false;
  return mark.number == 0 || std::ranges::any_of(loss_.reached(), [&](const v1::Mark& reached) {
           return reached.epoch() == epoch && reached.stream() == mark.stream &&
                  reached.number() >= mark.number;
         });
}

}  // namespace outboard::client

#include "client/src/remote.h"

#include "proto/rules/error.h"

namespace outboard::client {

void Remote::Close() {
  Release("CloseSession", v1::CloseSessionRequest());
  closed_ = true;
}

absl::Status Remote::Explain(absl::Status failure, Time deadline) {
  if (!absl::IsAborted(failure)) return failure;
  RETURN_IF_ERROR(CheckNotLost());
  const auto answer =
      Call<v1::GetSessionResponse>("GetSession", v1::GetSessionRequest(),
                                   std::min(WithGrace(deadline), In(std::chrono::seconds(2))));
  if (absl::IsUnavailable(answer.status())) return answer.status();
  if (absl::IsNotFound(answer.status()))
    return absl::UnavailableError("the session has been closed");
  if (!answer.ok() || !answer->session().has_loss()) return failure;
  const std::lock_guard lock(mutex_);
  loss_ = answer->session().loss();
  lost_ = true;
  return rules::LossStatus(loss_);
}

absl::Status Remote::CheckNotLost() const {
  return lost_.load(std::memory_order_relaxed) ? rules::LossStatus(loss()) : absl::OkStatus();
}

v1::Loss Remote::loss() const {
  const std::lock_guard lock(mutex_);
  return loss_;
}

}  // namespace outboard::client

// Failures in the bodies of messages.

#ifndef OUTBOARD_PROTO_RULES_ERROR_H_
#define OUTBOARD_PROTO_RULES_ERROR_H_

#include "outboard/v1/types.pb.h"
#include "proto/base/status.h"
#include "proto/base/text.h"

namespace outboard::rules {

// Sets the `error` field of a message, unless all is well.
template <typename Message>
void SetError(Message& message, const absl::Status& status) {
  if (status.ok()) return;
  v1::Error& error = *message.mutable_error();
  error.set_code(status.raw_code());
  error.set_message(Printable(std::string(status.message())));
  error.set_cuda_error(CudaErrorOf(status));
}

template <typename Message>
absl::Status GetError(const Message& message) {
  if (!message.has_error()) return absl::OkStatus();
  const v1::Error& error = message.error();
  return MakeError(error.code(), error.message(), error.cuda_error());
}

// What calls on a lost session fail with.
inline absl::Status LossStatus(const v1::Loss& loss) {
  return WithCudaError(absl::AbortedError("the session's worker is lost: " + loss.message()),
                       loss.cuda_error());
}

}  // namespace outboard::rules

#endif  // OUTBOARD_PROTO_RULES_ERROR_H_

#include "proto/base/status.h"

#include <cerrno>
#include <string>
#include <system_error>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"

namespace outboard {
namespace {

constexpr char kCudaErrorPayload[] = "outboard/cuda-error";

}  // namespace

absl::Status SystemError(int error, std::string_view what) {
  absl::StatusCode code = absl::ErrnoToStatusCode(error);
  // ABORTED means a lost worker and nothing else.
  if (code == absl::StatusCode::kAborted) code = absl::StatusCode::kInternal;
  if (error == EFBIG) code = absl::StatusCode::kResourceExhausted;
  const char* advice = error == EMFILE  ? "; raise the limit (ulimit -n)"
                       : error == EFBIG ? "; raise the limit (ulimit -f)"
                                        : "";
  return {code,
          absl::StrCat(std::string(what), ": ", std::generic_category().message(error), advice)};
}

int32_t CudaErrorOf(const absl::Status& status) {
  int32_t cuda_error = 0;
  const auto payload = status.GetPayload(kCudaErrorPayload);
  return payload && absl::SimpleAtoi(std::string(*payload), &cuda_error) ? cuda_error : 0;
}

absl::Status WithCudaError(absl::Status status, int32_t cuda_error) {
  if (cuda_error != 0) status.SetPayload(kCudaErrorPayload, absl::Cord(absl::StrCat(cuda_error)));
  return status;
}

absl::Status WithContext(const absl::Status& status, std::string_view context) {
  if (status.ok()) return status;
  return MakeError(status.raw_code(), absl::StrCat(std::string(context), ": ", status.message()),
                   CudaErrorOf(status));
}

absl::Status MakeError(int32_t code, std::string_view message, int32_t cuda_error) {
  const bool known = code > 0 && code <= static_cast<int32_t>(absl::StatusCode::kUnauthenticated);
  return WithCudaError({known ? static_cast<absl::StatusCode>(code) : absl::StatusCode::kUnknown,
                        std::string(message)},
                       cuda_error);
}

}  // namespace outboard

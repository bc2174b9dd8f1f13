// Passing absl::Status along.

#ifndef OUTBOARD_PROTO_BASE_STATUS_H_
#define OUTBOARD_PROTO_BASE_STATUS_H_

#include <cstdint>
#include <string_view>
#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"

#define RETURN_IF_ERROR(expression)                                         \
  do {                                                                      \
    if (absl::Status _status = (expression); !_status.ok()) return _status; \
  } while (false)

// ASSIGN_OR_RETURN(const int n, Parse(text));
#define ASSIGN_OR_RETURN(target, expression) \
  OUTBOARD_ASSIGN_OR_RETURN(OUTBOARD_JOIN(_result, __LINE__), target, expression)

// NOLINTBEGIN(bugprone-macro-parentheses): `target` may be a declaration.
#define OUTBOARD_ASSIGN_OR_RETURN(result, target, expression) \
  auto result = (expression);                                 \
  if (!result.ok()) return result.status();                   \
  target = *std::move(result)
// NOLINTEND(bugprone-macro-parentheses)
#define OUTBOARD_JOIN(a, b) OUTBOARD_JOIN_EXPANDED(a, b)
#define OUTBOARD_JOIN_EXPANDED(a, b) a##b

namespace outboard {

// "what: reason", with the code that fits `error`, a value of errno.
absl::Status SystemError(int error, std::string_view what);

// The CUresult behind a status, or 0.
int32_t CudaErrorOf(const absl::Status& status);
absl::Status WithCudaError(absl::Status status, int32_t cuda_error);

// The same failure, as "context: message".
absl::Status WithContext(const absl::Status& status, std::string_view context);

// A failure from a peer's numbers, whatever they are.
absl::Status MakeError(int32_t code, std::string_view message, int32_t cuda_error);

}  // namespace outboard

#endif  // OUTBOARD_PROTO_BASE_STATUS_H_

// Early returns for absl::Status and absl::StatusOr.

#ifndef OUTBOARD_CLIENT_CLI_STATUS_MACROS_H_
#define OUTBOARD_CLIENT_CLI_STATUS_MACROS_H_

#include <utility>

#include "absl/status/status.h"

#define RETURN_IF_ERROR(expression)                                         \
  do {                                                                      \
    if (absl::Status failure = (expression); !failure.ok()) return failure; \
  } while (false)

// `target` may be a declaration, so this is several statements.
#define ASSIGN_OR_RETURN(target, expression) \
  OUTBOARD_ASSIGN_THROUGH(OUTBOARD_NUMBERED(result_, __LINE__), target, expression)

#define OUTBOARD_PASTE(a, b) a##b
#define OUTBOARD_NUMBERED(name, line) OUTBOARD_PASTE(name, line)
// NOLINTBEGIN(bugprone-macro-parentheses): a declaration cannot be put in parentheses.
#define OUTBOARD_ASSIGN_THROUGH(result, target, expression) \
  auto result = (expression);                               \
  if (!result.ok()) return result.status();                 \
  target = *std::move(result)
// NOLINTEND(bugprone-macro-parentheses)

#endif  // OUTBOARD_CLIENT_CLI_STATUS_MACROS_H_

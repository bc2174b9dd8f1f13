// Has a worker link a client's inputs. Nothing of it lasts.

#ifndef OUTBOARD_SERVER_SUPERVISOR_LINKING_H_
#define OUTBOARD_SERVER_SUPERVISOR_LINKING_H_

#include "absl/functional/function_ref.h"
#include "outboard/v1/outboard.pb.h"
#include "proto/base/status.h"
#include "server/supervisor/session.h"

namespace outboard::supervisor {

// `piece` is the call's first message. `read` and `write` return false once the call has no more.
absl::Status Link(const Caller& caller, Session& session, v1::LinkRequest first,
                  absl::FunctionRef<bool(v1::LinkRequest*)> read,
                  absl::FunctionRef<bool(const v1::LinkResponse&)> write);

}  // namespace outboard::supervisor

#endif  // OUTBOARD_SERVER_SUPERVISOR_LINKING_H_

// Decides when a context recovers, and what a call that has met a loss returns. docs/recovery.md
// gives the rules.

#ifndef OUTBOARD_CLIENT_CUDA_DRIVER_API_RECOVERY_H_
#define OUTBOARD_CLIENT_CUDA_DRIVER_API_RECOVERY_H_

#include <cuda.h>

#include "client/cuda/driver/session/caller.h"

namespace outboard::cuda {

// Call it when a call has given `result` at its latest attempt, and that is not CUDA_SUCCESS. It
// returns true if the call must be repeated. Otherwise, the call gives what it has left in
// `result`. The thread must hold none of the library's locks.
[[gnu::cold]] bool HandleLoss(Caller& caller, int attempts, CUresult* result);

// For a call that cannot be repeated, before it begins. It asks the server whether the worker is
// lost, and recovers if that is an idle loss. The thread must hold none of the library's locks.
void RecoverFromIdleLoss(ContextSession& session);

// Carries out outboard_cuda_recover. A thread with no context would get the first device's from the
// runtime, so it recovers that one.
CUresult RecoverCurrentContext();

}  // namespace outboard::cuda

#endif  // OUTBOARD_CLIENT_CUDA_DRIVER_API_RECOVERY_H_

// The stream captures that are under way, and what they forbid.
//
// Each stream of a capture has a tip: the nodes that its next node depends on. Recording an event
// copies the tip to the event, and waiting for the event adds that copy to the waiting stream's
// tip.

#ifndef OUTBOARD_CLIENT_CUDA_DRIVER_STREAM_CAPTURES_H_
#define OUTBOARD_CLIENT_CUDA_DRIVER_STREAM_CAPTURES_H_

#include <cuda.h>

#include <atomic>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "absl/functional/function_ref.h"
#include "client/cuda/driver/base/reclaimer.h"
#include "client/cuda/driver/session/context_session.h"
#include "client/cuda/driver/session/context_table.h"
#include "client/cuda/driver/stream/capture_tip.h"
#include "client/cuda/driver/stream/event.h"
#include "client/cuda/driver/stream/graph.h"
#include "client/cuda/driver/stream/stream_base.h"
#include "outboard/stream.h"
#include "proto/base/mutex.h"

namespace outboard::cuda {

// Safe from many threads.
class Captures {
 public:
  // The call's result. It is empty if no capture is involved, and the caller must do the work.
  using Outcome = std::optional<CUresult>;

  bool any() const { return any_.load(std::memory_order_relaxed); }

  // The stream's first node follows the dependencies. With no graph, the capture makes its own.
  CUresult Begin(const StreamBase& stream, CUstreamCaptureMode mode,
                 std::shared_ptr<Graph> graph = nullptr,
                 std::span<const Dependency> dependencies = {});
  CUresult End(const StreamBase& stream, CUgraph* graph);
  CUresult Describe(const StreamBase& stream, CUstreamCaptureStatus* status, cuuint64_t* id);

  // Runs `use` on the stream's tip. A failure of `use` leaves the capture as it is.
  Outcome WithTip(const StreamBase& stream, absl::FunctionRef<CUresult(CaptureTip&)> use);

  // Adds a node with the operation that `describe` fills in.
  Outcome Add(const StreamBase& stream,
              absl::FunctionRef<CUresult(CaptureTip&, Operation&)> describe);
  // These capture cuEventRecord and cuStreamWaitEvent.
  Outcome RecordEvent(const StreamBase& stream, Event& event);
  Outcome WaitEvent(const StreamBase& stream, const Event& event);

  // These check a call that a capture may forbid. If one fails, it has invalidated the captures
  // that forbid the call. `thread_mode` is the calling thread's capture mode.
  CUresult Refuse(const StreamBase& stream);  // For a call that cannot be captured.
  CUresult CheckUnsafeCall(CUstreamCaptureMode thread_mode);
  CUresult CheckWait(const StreamBase& stream, CUstreamCaptureMode thread_mode);
  CUresult CheckWait(const Event& event, CUstreamCaptureMode thread_mode);
  CUresult CheckWait(const ContextSession& session);

  // Invalidates the session's captures: all of them, or those that the calling thread has begun.
  void InvalidateAll(const ContextSession& session);
  void InvalidateOwn(const ContextSession& session);

  // Call it when the program destroys the stream. A capture that began there ends.
  void Leave(const StreamBase& stream);
  void TakeAllOf(const ContextSession& session, Garbage& garbage);

 private:
  struct Capture;

  Capture* Of(const StreamBase& stream) const ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  Capture* Of(const Event& event) const ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  bool ConflictsAsLegacy(const StreamBase& stream, bool invalidate) const
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  std::shared_ptr<Capture> Remove(const Capture* capture) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  // Runs `change` on the stream's capture. A failure invalidates the capture.
  Outcome Change(const StreamBase& stream, absl::FunctionRef<CUresult(Capture&)> change);
  CUresult InvalidateIf(absl::FunctionRef<bool(const Capture&)> is_in_the_way);

  std::atomic<bool> any_ = false;
  Mutex mutex_;
  std::vector<std::shared_ptr<Capture>> all_ ABSL_GUARDED_BY(mutex_);
};

inline Captures& TheCaptures() { return ContextTable<Captures, TeardownStep::kCaptures>(); }

}  // namespace outboard::cuda

#endif  // OUTBOARD_CLIENT_CUDA_DRIVER_STREAM_CAPTURES_H_

// A thread of the program's, as far as the losses of workers are concerned.

#ifndef OUTBOARD_CLIENT_CUDA_DRIVER_SESSION_CALLER_H_
#define OUTBOARD_CLIENT_CUDA_DRIVER_SESSION_CALLER_H_

#include <cuda.h>

#include <array>
#include <chrono>
#include <cstddef>
#include <cstdint>

#include "client/cuda/driver/base/handle_table.h"

namespace outboard::cuda {

class ContextSession;

// How a call treats a loss that its thread has not heard of. driver_exports.py gives each function
// its kind. In a context that does not recover by itself, every kind gives the error that stands.
enum class CallKind : uint8_t {
  kQuiet,        // It is repeated in the new worker. It fails only if there is no new worker.
  kReports,      // A launch, a copy, a fill or a wait. It fails once.
  kPolls,        // A query. It answers "not ready" for a while, and then fails once.
  kEndsCapture,  // It cannot be repeated, so it reports a loss that comes during the call.
  kNeverFails,   // As kQuiet, but it also succeeds if there is no new worker.
  kFrees,        // It needs no worker, and succeeds.
};

// A loss, as one call has met it.
struct MetLoss {
  ContextSession* session = nullptr;
  uint64_t id = 0;  // ContextSession::loss_id at that time.
  CUresult result = CUDA_SUCCESS;
};

// Only its own thread uses it.
class Caller {
 public:
  // What the thread knows as of one ContextSession::any_loss_id. It saves later calls a lock.
  struct KnownLoss {
    uint64_t id = 0;
    bool is_heard = false;
  };

  // Null in a thread that has never called the driver, such as one that runs host tasks.
  static Caller* Current() { return current; }

  Caller() { current = this; }
  Caller(const Caller&) = delete;
  ~Caller();

  void BeginCall(CallKind kind) {
    kind_ = kind;
    met.session = nullptr;
    has_queued = has_met_lost_state = false;
    if (kind == CallKind::kReports && role_ == Role::kUnknown) [[unlikely]]
      LearnRole();
  }
  CallKind kind() const { return kind_; }
  // Lets the rest of the call pass an error that stands.
  void PassErrors() { kind_ = CallKind::kFrees; }

  // The id under which this thread hears of losses. Ids come from NewId, as those of losses do, so
  // a thread with a smaller id has appeared earlier.
  //
  // PyTorch runs a backward pass in a thread of its own, and raises that thread's errors in the
  // thread that has called backward(). If only one other thread queues work, that is the caller.
  // The two then share an id, so that one loss fails one pass.
  uint64_t ListenerId() const;

  KnownLoss* FindKnown(uint64_t loss);
  KnownLoss& AddKnown(uint64_t loss) { return known_[added_++ % known_.size()] = {loss}; }

  // Counts a query that has met a loss. Returns true once the thread has polled for so long that it
  // must be waiting for the work.
  bool HasPolledLongEnough(uint64_t loss);

  // Notes that the present call fails because a module has lost state. The context stays sound.
  void MeetLostState() {
    has_met_lost_state = true;
    must_hear_of_lost_state = kind_ != CallKind::kReports;
  }

  bool has_met_lost_state = false;  // In the present or latest call.
  // The program may not have seen that failure, so its next launch, copy or wait fails too.
  bool must_hear_of_lost_state = false;
  MetLoss met;  // By the present or latest call. The session is valid only during that call.
  // Whether a worker may have run a part of the present call, so that repeating the call could run
  // that part twice. It is only set in a context that recovers by itself.
  bool has_queued = false;
  // The loss that a launch has reported, if the program has not seen that launch's result.
  MetLoss unseen;
  // The error of the loss that the thread has recovered from, until another of its calls fails.
  CUresult recovered_from = CUDA_SUCCESS;

 private:
  enum class Role : uint8_t { kUnknown, kQueuesWork, kAutograd };

  void LearnRole();

  [[gnu::tls_model("initial-exec")]] static inline constinit thread_local Caller* current = nullptr;

  const uint64_t id_ = NewId();
  CallKind kind_ = CallKind::kQuiet;
  Role role_ = Role::kUnknown;
  std::array<KnownLoss, 16> known_ = {};
  size_t added_ = 0;
  uint64_t polled_loss_ = 0;
  std::chrono::steady_clock::time_point last_poll_;
  std::chrono::steady_clock::duration polled_ = {};
};

}  // namespace outboard::cuda

#endif  // OUTBOARD_CLIENT_CUDA_DRIVER_SESSION_CALLER_H_

// Answers the supervisor.

#ifndef OUTBOARD_SERVER_WORKER_WORKER_H_
#define OUTBOARD_SERVER_WORKER_WORKER_H_

#include <atomic>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <vector>

#include "outboard/wire/worker.pb.h"
#include "proto/base/status.h"
#include "proto/ipc/unique_fd.h"
#include "server/worker/context.h"
#include "server/worker/executor.h"
#include "server/worker/lane.h"
#include "server/worker/memory.h"
#include "server/worker/modules.h"

namespace outboard::worker {

// The thread that reads requests never calls the driver, so it can always say what the others are
// stuck in. The supervisor waits for the answer to Start before it sends Open, and for that before
// all that needs a session.
class Worker {
 public:
  explicit Worker(int control_socket) : control_socket_(control_socket) {}

  // Returns when the supervisor has gone.
  void Serve();

 private:
  struct Call {
    wire::WorkerRequest request;
    std::vector<ipc::UniqueFd> descriptors;
    wire::WorkerReply reply;
    ipc::UniqueFd reply_descriptor;
  };
  using Handler = absl::Status (Worker::*)(Call&);

  void Dispatch(const std::shared_ptr<Call>& call);
  void Answer(Call& call, Handler handler);
  void Send(const wire::WorkerReply& reply, int descriptor = -1);
  void ReleaseAfterWork(uint64_t id, bool stalls_context, std::function<void()> release);

  absl::Status Probe(Call& call);
  absl::Status Start(Call& call);
  absl::Status Open(Call& call);
  absl::Status Allocate(Call& call);
  absl::Status Free(Call& call);
  absl::Status LoadModule(Call& call);
  absl::Status UnloadModule(Call& call);
  absl::Status ListKernels(Call& call);
  absl::Status GetKernel(Call& call);
  absl::Status GetGlobal(Call& call);
  absl::Status GetElapsedTime(Call& call);
  absl::Status FlushOutput(Call& call);
  absl::Status TakePulse(Call& call);

  const int control_socket_;
  std::mutex send_mutex_;

  // Calls that never wait for kernels, and calls that do.
  Lane memory_lane_;
  Lane module_lane_;

  std::unique_ptr<Context> context_;
  std::optional<Memory> memory_;
  std::optional<Modules> modules_;
  std::optional<Executor> executor_;
  std::atomic<bool> has_executor_ = false;
};

}  // namespace outboard::worker

#endif  // OUTBOARD_SERVER_WORKER_WORKER_H_

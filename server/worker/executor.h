// The thread that turns one session's ring into driver calls.

#ifndef OUTBOARD_SERVER_WORKER_EXECUTOR_H_
#define OUTBOARD_SERVER_WORKER_EXECUTOR_H_

#include <array>
#include <atomic>
#include <cstdint>
#include <deque>
#include <functional>
#include <list>
#include <memory>
#include <memory_resource>
#include <mutex>
#include <vector>

#include "outboard/wire/worker.pb.h"
#include "proto/base/status.h"
#include "proto/ipc/consumer.h"
#include "server/worker/activity.h"
#include "server/worker/catalog.h"
#include "server/worker/stream.h"

namespace outboard::worker {

// It spins for a moment after its last work, and otherwise sleeps.
class Executor {
 public:
  using Task = std::function<void()>;

  // Starts the thread, which runs for the rest of the process's life. `wakeup` is an eventfd.
  Executor(Context& context, ipc::Consumer channel, ipc::UniqueFd wakeup, bool time_kernels);

  // Any thread may call it. The task runs on the executor's thread, at its place in the
  // ring: commands that were written before this call see the catalog as it was, and commands
  // written after it see what the task has done.
  void Post(Task task);

  // For the thread that takes the pulse.
  void Report(wire::Pulse& pulse);

  // The rest is for tasks.
  Catalog& catalog() { return catalog_; }
  bool idle() const { return active_.empty(); }

  // Runs `release` once all work that has been accepted so far is done. If what it sets off will
  // stall the whole context, it also holds out a while for a moment when all streams are idle.
  void AfterAcceptedWork(bool stalls_context, Task release);

  absl::StatusOr<float> ElapsedMilliseconds(uint32_t start_event, uint32_t end_event);

 private:
  struct Posted {
    uint64_t ring_position;
    Task task;
  };
  struct Release {
    std::vector<std::pair<const Stream*, uint64_t>> marks;
    Time not_before;  // Unless all streams are idle.
    Task task;
  };

  [[noreturn]] void Run();
  bool Advance(Time now);
  bool TakeInput();
  bool TakeRecords(uint64_t end);
  Stream& Activate(uint32_t id);
  void RunReleases(Time now);
  void Sleep();
  void LookForFault();
  void Wake();

  Context& context_;
  ipc::Consumer channel_;
  const ipc::UniqueFd wakeup_;
  const bool time_kernels_;
  Issuer issuer_;
  DeviceQueues queues_;
  FenceKit fence_kit_;
  Catalog catalog_;
  Activity activity_;
  LazyLane lookout_;
  std::atomic<bool> looking_ = false;

  std::pmr::unsynchronized_pool_resource queue_memory_;  // Quicker than malloc, and in one piece.
  std::deque<Stream> streams_;
  std::array<std::atomic<Stream*>, ipc::kMaxStreams> stream_by_id_ = {};
  std::vector<Stream*> active_;  // Those that are not idle.

  std::list<Release> releases_;
  Time next_release_ = kNever;  // When one may be due without any stream's progress.

  std::mutex posted_mutex_;
  std::deque<Posted> posted_;
  std::atomic<bool> has_posted_ = false;
};

}  // namespace outboard::worker

#endif  // OUTBOARD_SERVER_WORKER_EXECUTOR_H_

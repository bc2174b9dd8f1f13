// The thread that turns one session's ring into driver calls.

#ifndef OUTBOARD_SERVER_WORKER_EXECUTION_EXECUTOR_H_
#define OUTBOARD_SERVER_WORKER_EXECUTION_EXECUTOR_H_

#include <array>
#include <atomic>
#include <cstdint>
#include <deque>
#include <functional>
#include <list>
#include <memory>
#include <memory_resource>
#include <thread>
#include <vector>

#include "outboard/wire/pulse.pb.h"
#include "proto/base/mutex.h"
#include "proto/base/status.h"
#include "proto/channel/consumer.h"
#include "server/worker/execution/command_resolver.h"
#include "server/worker/execution/stream.h"
#include "server/worker/libraries/library_calls.h"
#include "server/worker/memory/device_mappings.h"
#include "server/worker/threads/activity.h"

namespace outboard::worker {

// Each member has one. Its thread spins for a moment after its last work, or longer while a client
// waits or sends work often, and then sleeps.
class Executor {
 public:
  using Task = std::function<void()>;

  struct Options {
    uint32_t kernel_time_limit_ms = 0;
    GraphCache::Options launches;
    bool shared = false;    // The worker is a group's.
    bool check = false;     // A progress write follows each kernel, so that a fault names just one.
    Duration stay_awake{};  // See SpinPlanner.
    uint32_t stay_awake_cores = 0;                    // See SpinPermit.
    const std::atomic<int>* members_below = nullptr;  // See Issuer.
  };

  // Starts the thread. `wakeup` is an eventfd.
  Executor(Context& context, HardwareQueuePool& pool, DeviceMappings& mappings,
           LibraryCalls& library_calls, ipc::Consumer channel, ipc::UniqueFd wakeup,
           const Options& options);
  // Ends the thread. No work may be left.
  ~Executor();

  // Any thread may call it. The task runs on the executor's thread, at its place in the ring:
  // commands that were written before this call see the resolver as it was, and commands written
  // after it see what the task has done.
  void Post(Task task);

  // For any thread that maps the member's memory.
  MappingUser& mapping_user() { return mapping_user_; }

  // For the thread that takes the pulse.
  void Report(wire::Pulse& pulse);
  void ReportRunning(uint64_t member, wire::Pulse& pulse) const;
  void SnapshotInFlight();

  // Any thread may call these two. InFlight returns the end of the work that the device has now in
  // each stream. IsPast tells whether the device has finished all of that.
  std::vector<ipc::Mark> InFlight() const;
  bool IsPast(const std::vector<ipc::Mark>& marks) const;

  // Any thread may call it. It adds each stream's Stream::Suspects to the list.
  void AddSuspects(std::vector<std::vector<const char*>>& by_stream) const;

  // For any thread, once the work has been abandoned and is done.
  void UnpinChannel();

  // For any thread that is about to unload a module that has been removed.
  void DestroyRetiredGraphs() { issuer_.graphs().DestroyRetired(); }

  // The rest is for posted tasks, which run on the executor's thread.
  CommandResolver& resolver() { return resolver_; }
  SaveLaunches& saves() { return issuer_.saves(); }
  // After this, commands can no longer name the module's kernels and globals.
  void RemoveModule(uint64_t module);
  bool idle() const { return active_.empty(); }

  // Runs `release` once all work that has been accepted so far is done. If the release will stall
  // the whole context, it also waits up to kIdleTimeout for all streams to be idle.
  void AfterAcceptedWork(bool stalls_context, Task release);

  // Reads no more of the ring, and waits until all accepted work and all releases are done. It
  // gives up after `patience` without progress, and after `longest` in all. It then runs `parked`,
  // which may block, and goes on when that returns.
  void Park(Duration patience, Duration longest, std::function<void(absl::Status drained)> parked);

  // Drops all work that the driver does not have yet, and all that is to come. Removes all modules,
  // and returns the buffers.
  std::vector<MappedBuffer> Abandon();

  absl::Status SetKernelAttribute(uint32_t kernel, const v1::Setting& attribute);
  // Finds a kernel, and gives its function the attributes that were set last. It keeps them until
  // the task ends.
  absl::StatusOr<Kernel*> KernelAsLastSet(uint32_t kernel);
  absl::StatusOr<float> ElapsedMilliseconds(uint32_t start_event, uint32_t end_event);

 private:
  struct Posted {
    uint64_t ring_position;
    Task task;
  };
  struct Release {
    std::vector<std::pair<const Stream*, uint64_t>> marks;
    Time not_before;  // It runs earlier only if all streams are idle.
    Task task;
  };

  void Run();
  void PinChannel();
  template <typename Visit>
  void ForEachStream(Visit visit) const;
  bool Advance(Time now);
  bool AdvanceStreams(Time now, ipc::Turn turn);
  ipc::Turn turn() { return channel_.status().turn.load(std::memory_order_relaxed); }
  ipc::Turn TurnAt(Time now);
  absl::Status Drain(Duration patience, Duration longest);
  bool MayIssue(Time now);
  bool Observe();
  bool TakeInput();
  bool TakeRecords(uint64_t end);
  Stream& Activate(uint32_t id);
  void RunReleases(Time now);
  void Sleep(Time deadline);
  void PollForFault();
  void Wake();

  Context& context_;
  DeviceMappings& mappings_;
  LibraryCalls& library_calls_;
  MappingUser mapping_user_;
  ipc::Consumer channel_;
  const ipc::UniqueFd wakeup_;
  const Options options_;
  Issuer issuer_;
  QueueLeases queues_;
  FenceResources fence_resources_;
  CommandResolver resolver_;
  Activity activity_;
  LazyTaskThread fault_poller_;
  std::atomic<bool> is_polling_ = false;

  std::pmr::unsynchronized_pool_resource queue_memory_;  // For backlogs. It beats malloc.
  std::deque<Stream> streams_;
  std::array<std::atomic<Stream*>, ipc::kMaxStreams> stream_by_id_ = {};
  std::atomic<uint32_t> stream_end_ = 0;  // All ids that have been used are below this.
  bool builtin_slab_is_pinned_ = false;
  bool abandoned_ = false;       // The ring is no longer read.
  std::vector<Stream*> active_;  // The streams that are not idle.

  std::list<Release> releases_;
  Task parking_;                // It runs between two turns.
  Time next_release_ = kNever;  // When a release may be due even if no stream moves.
  Time next_fault_poll_ = kNever;
  Time held_with_work_since_ = kNever;

  Mutex posted_mutex_;
  std::deque<Posted> posted_ ABSL_GUARDED_BY(posted_mutex_);
  std::atomic<bool> has_posted_ = false;

  std::atomic<bool> ending_ = false;
  std::thread thread_;
};

}  // namespace outboard::worker

#endif  // OUTBOARD_SERVER_WORKER_EXECUTION_EXECUTOR_H_

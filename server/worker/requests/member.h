// One session's part of a worker: its executor, its modules, and the answers to its requests.

#ifndef OUTBOARD_SERVER_WORKER_REQUESTS_MEMBER_H_
#define OUTBOARD_SERVER_WORKER_REQUESTS_MEMBER_H_

#include <array>
#include <atomic>
#include <functional>
#include <future>
#include <map>
#include <memory>
#include <optional>

#include "server/worker/driver/context.h"
#include "server/worker/execution/executor.h"
#include "server/worker/execution/hardware_queue_pool.h"
#include "server/worker/libraries/library_calls.h"
#include "server/worker/libraries/loader.h"
#include "server/worker/memory/memory.h"
#include "server/worker/memory/texture.h"
#include "server/worker/modules/modules.h"
#include "server/worker/modules/own_kernels.h"
#include "server/worker/modules/saved_globals.h"
#include "server/worker/requests/control.h"
#include "server/worker/threads/idle_waiter.h"
#include "server/worker/threads/task_thread.h"

namespace outboard::worker {

inline constexpr ActivityKind kStartingDriver = {"starting the driver"};
inline constexpr ActivityKind kSavingGlobals = {"saving globals"};
inline constexpr ActivityKind kMovingSession = {
    .what = "moving a session to or from the host", .slow = true, .holds_up_others = true};

// What the members of a worker have in common.
struct WorkerResources {
  Control& control;
  Context& context;
  Memory& memory;
  HardwareQueuePool& queues;
  LaunchCombiner& combiner;
  std::atomic<int>& low_priority_members;
  OwnKernels& own_kernels;
  LibraryLoader& libraries;
  LibraryMemory& library_memory;
  std::array<AddressRange, 2> windows;
  bool shared;  // The worker is a group's, and may have more than one member.
  IsDeviceIdle is_device_idle;
};

// Each member has threads of its own, so one that waits holds up no other. The supervisor waits for
// the answer to Open before it sends anything but Leave.
class Member {
 public:
  // It carries a request out, and fills the reply in. Its status goes into the reply too.
  using Handler = absl::Status (Member::*)(Call&);

  explicit Member(const WorkerResources& resources);

  // Each of these has `handler` run on one of the member's threads, and then answers the call. They
  // are for the thread that reads requests, and never wait.
  //
  // For driver calls that do not wait for kernels. `activity` must be a constant.
  void OnMemoryThread(const ActivityKind& activity, const SharedCall& call, Handler handler);
  // For whatever uses modules_ or may compile code.
  void OnModuleThread(const SharedCall& call, Handler handler);
  // For whatever uses the resolver or a kernel's state, at its place among the ring's commands.
  void OnExecutor(const SharedCall& call, Handler handler);
  // On the module thread, once all work that is in the ring now is done.
  void AfterQueuedWork(const ActivityKind& activity, const SharedCall& call, Handler handler);
  // On the calling thread, for a handler that only posts tasks.
  void AtOnce(const SharedCall& call, Handler handler);

  // The handlers. Worker::Dispatch says on which thread each runs.
  absl::Status Open(Call& call);
  absl::Status Allocate(Call& call);
  absl::Status Free(Call& call);
  absl::Status CreateObject(Call& call);
  absl::Status ReleaseObject(Call& call);
  absl::Status LoadModule(Call& call);
  absl::Status SaveGlobals(Call& call);
  absl::Status UnloadModule(Call& call);
  absl::Status ListKernels(Call& call);
  absl::Status GetKernel(Call& call);
  absl::Status GetGlobal(Call& call);
  absl::Status SetKernelAttribute(Call& call);
  absl::Status AddSequence(Call& call);
  absl::Status RemoveSequence(Call& call);
  absl::Status Link(Call& call);
  absl::Status UseLibrary(Call& call);
  absl::Status GetElapsedTime(Call& call);
  absl::Status SetLimit(Call& call);
  absl::Status FlushOutput(Call& call);
  absl::Status InquireFreeMemory(Call& call);
  absl::Status InquireLimit(Call& call);
  absl::Status InquireOccupancy(Call& call);
  absl::Status InquireTensorMap(Call& call);
  absl::Status InquireLibraries(Call& call);
  absl::Status CopyToHost(Call& call);
  absl::Status UnmapDeviceMemory(Call& call);
  absl::Status CheckpointContext(Call& call);
  absl::Status RestoreContext(Call& call);
  absl::Status Unpark(Call& call);

  // It answers the call itself. For the thread that reads requests.
  void Park(const SharedCall& call);

  // Drops the queued work, waits for the rest, and releases all that the member holds. No request
  // may follow.
  void Leave(const wire::WorkerRequest::Leave& request);

  // Any thread may call these two. The executor is null until Open is done.
  void Report(wire::Pulse& pulse);
  Executor* executor() const { return ready_executor_.load(); }

 private:
  // It has one of the two.
  struct Object {
    std::unique_ptr<Array> array;
    std::unique_ptr<Texture> texture;
  };

  absl::StatusOr<std::unique_ptr<Texture>> CreateTexture(
      const wire::WorkerRequest::CreateObject& request);
  void DestroyObjects();
  void AwaitAcceptedWork();
  absl::Status PrepareToSave(Call& call);
  void UnloadAfterWork(uint64_t request, uint64_t module);
  void ReleaseAfterWork(uint64_t id, bool stalls_context, std::function<void()> release);

  const WorkerResources& resources_;
  IdleWaiter idle_waiter_;
  Modules modules_;
  std::map<uint64_t, Object> objects_;  // For the module thread.
  SavedGlobals saved_globals_;
  LibraryCalls library_calls_;
  std::optional<Executor> executor_;
  std::atomic<Executor*> ready_executor_ = nullptr;
  bool has_low_priority_ = false;
  Activity leaving_;
  std::promise<void> unparked_;  // For the thread that reads requests.

  TaskThread memory_thread_;  // Its driver calls never wait for kernels.
  TaskThread module_thread_;  // Its driver calls may.
};

}  // namespace outboard::worker

#endif  // OUTBOARD_SERVER_WORKER_REQUESTS_MEMBER_H_

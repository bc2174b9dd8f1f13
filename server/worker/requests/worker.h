// Reads the supervisor's requests, and hands each to its handler.

#ifndef OUTBOARD_SERVER_WORKER_REQUESTS_WORKER_H_
#define OUTBOARD_SERVER_WORKER_REQUESTS_WORKER_H_

#include <atomic>
#include <map>
#include <memory>
#include <optional>

#include "proto/base/mutex.h"
#include "proto/base/status.h"
#include "server/worker/driver/context.h"
#include "server/worker/execution/hardware_queue_pool.h"
#include "server/worker/memory/memory.h"
#include "server/worker/requests/control.h"
#include "server/worker/requests/member.h"
#include "server/worker/sandbox/sandbox.h"
#include "server/worker/threads/task_thread.h"

namespace outboard::worker {

// The thread that reads requests never calls the driver, so it can always report what the other
// threads are stuck in. The supervisor waits for the answer to Start before it sends any request
// that needs the context.
class Worker {
 public:
  Worker(int control_socket, std::optional<Sandbox> sandbox)
      : control_(control_socket), sandbox_(std::move(sandbox)) {}

  // Returns when the supervisor has gone.
  void Serve();

 private:
  struct Entry {
    std::unique_ptr<Member> member;
    bool leaving = false;
  };

  void Dispatch(const SharedCall& call);
  void DispatchQuestion(Member& member, const SharedCall& call);
  // Null if the member has not been added, or is leaving.
  Member* FindMember(uint64_t id);
  void AddMember(const SharedCall& open);
  void RemoveMember(Member* member, const wire::WorkerRequest& request);
  // This is the members' IsDeviceIdle.
  bool AwaitWorkInFlight(Duration within);
  void ReportLoss(v1::Loss loss, bool on_device);

  absl::Status Probe(Call& call);
  absl::Status Start(Call& call);
  absl::Status GetFreeMemory(Call& call);
  absl::Status TakePulse(Call& call);

  Control control_;
  std::optional<Sandbox> sandbox_;
  TaskThread driver_thread_;  // For the requests that are no member's.
  std::unique_ptr<Context> context_;
  std::unique_ptr<Memory> memory_;
  std::optional<HardwareQueuePool> queues_;
  LaunchCombiner combiner_;
  std::atomic<int> low_priority_members_ = 0;
  std::optional<LibraryLoader> libraries_;
  std::optional<LibraryMemory> library_memory_;
  std::optional<OwnKernels> own_kernels_;
  std::optional<WorkerResources> resources_;

  Mutex members_mutex_;  // Its holder makes no driver call, as ReportLoss takes it.
  std::map<uint64_t, Entry> members_ ABSL_GUARDED_BY(members_mutex_);
};

}  // namespace outboard::worker

#endif  // OUTBOARD_SERVER_WORKER_REQUESTS_WORKER_H_

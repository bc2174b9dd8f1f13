// Turns work into driver calls.

#ifndef OUTBOARD_SERVER_WORKER_EXECUTION_ISSUER_H_
#define OUTBOARD_SERVER_WORKER_EXECUTION_ISSUER_H_

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <vector>

#include "proto/base/status.h"
#include "server/worker/driver/context.h"
#include "server/worker/driver/events.h"
#include "server/worker/execution/work.h"
#include "server/worker/graphs/graph_cache.h"

namespace outboard::worker {

// While it lasts, the kernels that a library launches in the queue have the priority. A priority is
// only a hint, so a driver that refuses it fails nothing.
class [[nodiscard]] QueuePriority {
 public:
  QueuePriority(Context& context, CUstream queue, int priority)
      : context_(context),
        queue_(priority != 0 && context.cuStreamSetAttribute != nullptr ? queue : nullptr) {
    Set(priority);
  }
  QueuePriority(const QueuePriority&) = delete;
  ~QueuePriority() { Set(0); }

 private:
  void Set(int priority) const {
    if (queue_ == nullptr) return;
    const CUstreamAttrValue value = {.priority = priority};
    OUTBOARD_CU(context_, cuStreamSetAttribute(queue_, CU_LAUNCH_ATTRIBUTE_PRIORITY, &value))
        .IgnoreError();
  }

  Context& context_;
  CUstream queue_;
};

// Each member has one. It is for the executor's thread, except that any thread may issue work that
// is on_host, and call Prioritize.
class Issuer {
 public:
  // `members_below` counts the group's members of low priority. Only a member of normal priority
  // gets it, and all other sessions give null.
  Issuer(Context& context, const GraphCache::Options& options,
         const std::atomic<int>* members_below)
      : context_(context),
        members_below_(members_below),
        priority_(options.priority),
        levels_above_(options.priority - options.highest_priority),
        graphs_(context, saves_, options),
        plain_events_(context, CU_EVENT_DISABLE_TIMING),
        timing_events_(context, CU_EVENT_DEFAULT) {}

  // For work whose weight is not 0, but for launches and library calls.
  absl::Status Issue(const Work& work, CUstream queue);
  absl::Status IssueLaunch(const Launch& launch, CUstream queue, int priority);
  // The driver's priority for a command's urgency. A priority other than 0 adds two driver calls to
  // each library call. So a normal member uses 0 while no member of low priority is in its group.
  int PriorityFor(uint32_t urgency) const {
    if (urgency == 0 && members_below_ != nullptr && *members_below_ == 0) return 0;
    return priority_ - static_cast<int>(std::min(urgency, levels_above_));
  }
  QueuePriority Prioritize(CUstream queue, int priority) const {
    return {context_, queue, priority};
  }

  // Sets an attribute for the launches that are accepted from now on. The driver checks the value
  // at once.
  absl::Status SetAttribute(Kernel& kernel, int32_t attribute, int32_t value);
  // Gives the kernel's function these attributes, which may be older than the ones that it has.
  absl::Status ApplyAttributes(Kernel& kernel, const KernelAttributes& attributes);

  // Saves the member's globals. The device then writes `number` to `reached`, unless that is 0.
  void SaveGlobals(CUstream queue, CUdeviceptr reached, uint64_t number);

  GraphCache& graphs() { return graphs_; }
  SaveLaunches& saves() { return saves_; }

 private:
  absl::Status IssueCopy(const Copy& copy, CUstream queue);
  absl::Status IssueFill(const Fill& fill, bool on_host, CUstream queue);
  absl::Status IssueWrite(const Write& write, bool on_host, CUstream queue);
  absl::Status IssueRecord(EventRecord& record, CUstream queue);
  absl::Status IssueWait(const EventRecord& record, CUstream queue);

  absl::Status SetInDriver(Kernel& kernel, int32_t attribute, int32_t value);
  // Allows the kernel as much shared memory, and as large a cluster, as the launch needs.
  absl::Status OptIn(const Launch& launch);

  Context& context_;
  const std::atomic<int>* const members_below_;
  const int priority_;
  const uint32_t levels_above_;  // Up to the device's highest.
  SaveLaunches saves_;
  GraphCache graphs_;
  EventPool plain_events_;
  EventPool timing_events_;
  std::vector<void*> arguments_;
};

}  // namespace outboard::worker

#endif  // OUTBOARD_SERVER_WORKER_EXECUTION_ISSUER_H_

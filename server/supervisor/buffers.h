// A session's memory. The supervisor holds every descriptor, so the memory outlives the worker.

#ifndef OUTBOARD_SERVER_SUPERVISOR_BUFFERS_H_
#define OUTBOARD_SERVER_SUPERVISOR_BUFFERS_H_

#include <atomic>
#include <cstdint>
#include <map>
#include <memory>
#include <mutex>

#include "outboard/v1/outboard.pb.h"
#include "proto/base/status.h"
#include "proto/ipc/unique_fd.h"
#include "server/supervisor/caller.h"
#include "server/supervisor/commons.h"
#include "server/supervisor/worker.h"

namespace outboard::supervisor {

struct Usage {
  std::atomic<uint64_t> device_bytes = 0;
  std::atomic<uint64_t> host_bytes = 0;
  // Freed buffers that work still uses.
  std::atomic<uint64_t> releasing = 0;
};

// Its addresses and its share of the usage come back when it is destroyed, which must wait until no
// worker has it mapped.
struct Allocation {
  Allocation(AddressWindow& window, uint64_t address, uint64_t mapped_size, v1::MemoryKind kind,
             std::shared_ptr<Usage> usage);
  Allocation(const Allocation&) = delete;
  ~Allocation();

  AddressWindow& window;
  const uint64_t address;
  const uint64_t mapped_size;
  const v1::MemoryKind kind;
  const std::shared_ptr<Usage> usage;
  v1::Buffer buffer;
  ipc::UniqueFd memory;
  bool scratch = false;  // Later workers do not get it.
  bool in_worker = false;
  bool releasing = false;
};

// Safe from many threads, except that Restore runs beside no other call for a worker that lives.
class Buffers {
 public:
  // `departures` are the device's.
  Buffers(Commons& commons, const v1::Device& device, Departures& departures)
      : commons_(commons), device_(device), departures_(departures) {}

  const Usage& usage() const { return *usage_; }

  // Maps all buffers in a new worker, at their addresses. Each worker gets this call first.
  absl::Status Restore(Worker& worker, uint64_t device_page_size);

  absl::StatusOr<v1::Buffer> Allocate(const Caller& caller, Worker& worker,
                                      const v1::AllocateRequest& request);
  absl::Status Free(Worker& worker, uint64_t id);

  // For a session that is ending. The memory goes when its worker is reaped.
  void DropAll(Worker& worker);

  // Host memory for the supervisor's own use. It has no id, and lasts as long as the worker.
  absl::StatusOr<std::shared_ptr<const Allocation>> AllocateStaging(Worker& worker, uint64_t size);

  absl::StatusOr<std::shared_ptr<const Allocation>> FindHost(uint64_t id) const;

 private:
  std::shared_ptr<Allocation> Find(uint64_t id) const;
  absl::StatusOr<v1::Buffer> TryAllocate(const Caller& caller, Worker& worker,
                                         const v1::AllocateRequest& request);
  absl::StatusOr<std::shared_ptr<Allocation>> Create(Worker& worker, v1::MemoryKind kind,
                                                     uint64_t size, uint64_t hint);
  absl::Status CheckSize(v1::MemoryKind kind, uint64_t size) const;
  absl::Status Release(Worker& worker, std::shared_ptr<Allocation> allocation);

  Commons& commons_;
  const v1::Device& device_;
  Departures& departures_;
  std::atomic<uint64_t> device_page_size_ = 0;
  const std::shared_ptr<Usage> usage_ = std::make_shared<Usage>();

  // Held through a whole change, so that a repeat or a Free finds what came before it.
  std::mutex change_mutex_;
  mutable std::mutex mutex_;
  std::map<uint64_t, std::shared_ptr<Allocation>> by_id_;
};

}  // namespace outboard::supervisor

#endif  // OUTBOARD_SERVER_SUPERVISOR_BUFFERS_H_

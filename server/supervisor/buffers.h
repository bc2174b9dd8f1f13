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
#include "server/supervisor/address_window.h"
#include "server/supervisor/caller.h"
#include "server/supervisor/worker.h"

namespace outboard::supervisor {

// What all sessions of a server share.
struct Commons {
  Launcher& launcher;
  Duration driver_timeout;
  AddressWindow device_window;
  AddressWindow host_window;
};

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
  bool releasing = false;
};

// Safe from many threads.
class Buffers {
 public:
  Buffers(Commons& commons, Worker& worker, const v1::Device& device, uint64_t device_page_size)
      : commons_(commons), worker_(worker), device_(device), device_page_size_(device_page_size) {}
  ~Buffers() { DropAll(); }

  const Usage& usage() const { return *usage_; }

  absl::StatusOr<v1::Buffer> Allocate(const Caller& caller, const v1::AllocateRequest& request);
  absl::Status Free(uint64_t id);
  // For a session that is ending. The memory goes when its worker is reaped.
  void DropAll();

  // Host memory for the supervisor's own use. It has no id, and lasts as long as the session.
  absl::StatusOr<std::shared_ptr<const Allocation>> AllocateStaging(uint64_t size);

  absl::StatusOr<std::shared_ptr<const Allocation>> FindHost(uint64_t id) const;

 private:
  std::shared_ptr<Allocation> Find(uint64_t id) const;
  absl::StatusOr<v1::Buffer> TryAllocate(const Caller& caller, const v1::AllocateRequest& request);
  absl::StatusOr<std::shared_ptr<Allocation>> Create(v1::MemoryKind kind, uint64_t size,
                                                     uint64_t hint);
  absl::Status CheckSize(v1::MemoryKind kind, uint64_t size) const;
  absl::Status Release(std::shared_ptr<Allocation> allocation);

  Commons& commons_;
  Worker& worker_;
  const v1::Device& device_;
  const uint64_t device_page_size_;
  const std::shared_ptr<Usage> usage_ = std::make_shared<Usage>();

  // Held through a whole change, so that a repeat or a Free finds what came before it.
  std::mutex change_mutex_;
  mutable std::mutex mutex_;
  std::map<uint64_t, std::shared_ptr<Allocation>> by_id_;
};

}  // namespace outboard::supervisor

#endif  // OUTBOARD_SERVER_SUPERVISOR_BUFFERS_H_

#include "server/supervisor/buffers.h"

#include <unistd.h>

#include <thread>

#include "absl/strings/str_format.h"
#include "proto/base/host.h"
#include "proto/ipc/shared_memory.h"

namespace outboard::supervisor {
namespace {

// How long a full device waits for the memory of workers that are on their way out.
constexpr Duration kDyingTime = std::chrono::seconds(2);

std::atomic<uint64_t>& BytesOf(Usage& usage, v1::MemoryKind kind) {
  return kind == v1::MEMORY_KIND_HOST ? usage.host_bytes : usage.device_bytes;
}

// Pinning more than there is does not fail; it calls the out-of-memory killer.
absl::Status CheckHostLimit(uint64_t size, uint64_t held) {
  const uint64_t limit = sysconf(_SC_PHYS_PAGES) * PageSize() / 2;
  if (size <= limit && held <= limit - size) return absl::OkStatus();
  return absl::ResourceExhaustedError(
      absl::StrFormat("cannot pin %d bytes%s: a session's limit is %d, half of the host's memory",
                      size, held > 0 ? absl::StrFormat(" beside %d", held) : "", limit));
}

absl::Status NoSuchBuffer(uint64_t id) {
  return absl::NotFoundError(absl::StrFormat("this session has no buffer %d", id));
}

// Maps memory that exists. If there is none yet, the reply brings new device memory.
absl::StatusOr<Worker::Reply> Map(Worker& worker, const Allocation& allocation, uint64_t size) {
  wire::WorkerRequest request;
  wire::WorkerRequest::Allocate& allocate = *request.mutable_allocate();
  allocate.set_kind(allocation.kind);
  allocate.set_address(allocation.address);
  allocate.set_size(size);
  allocate.set_mapped_size(allocation.mapped_size);
  allocate.set_exists(static_cast<bool>(allocation.memory));
  const int memory = allocation.memory.get();
  return worker.Call(request, {&memory, allocate.exists() ? 1U : 0U});
}

}  // namespace

Allocation::Allocation(AddressWindow& window, uint64_t address, uint64_t mapped_size,
                       v1::MemoryKind kind, std::shared_ptr<Usage> usage)
    : window(window),
      address(address),
      mapped_size(mapped_size),
      kind(kind),
      usage(std::move(usage)) {
  BytesOf(*this->usage, kind) += mapped_size;
}

Allocation::~Allocation() {
  memory = ipc::UniqueFd();
  if (mapped_size != 0) window.Return(address, mapped_size);
  BytesOf(*usage, kind) -= mapped_size;
  if (releasing) --usage->releasing;
}

absl::Status Buffers::Restore(Worker& worker, uint64_t device_page_size) {
  device_page_size_ = device_page_size;
  std::unique_lock lock(mutex_);
  const auto all = by_id_;
  lock.unlock();
  for (const auto& [id, allocation] : all) {
    if (allocation->scratch) allocation->in_worker = false;
    if (!allocation->in_worker) continue;
    const v1::Buffer& buffer = allocation->buffer;
    ASSIGN_OR_RETURN(const Worker::Reply reply, Map(worker, *allocation, buffer.size()));
    if (buffer.kernels_can_use() && !reply.message.buffer().kernels_can_use()) {
      return absl::ResourceExhaustedError(
          absl::StrFormat("the driver cannot pin a host buffer of %d bytes again", buffer.size()));
    }
  }
  return absl::OkStatus();
}

void Buffers::DropAll(Worker& worker) {
  std::unique_lock lock(mutex_);
  auto all = std::exchange(by_id_, {});
  lock.unlock();
  for (auto& [id, allocation] : all) worker.KeepUntilReaped(std::move(allocation));
}

absl::StatusOr<v1::Buffer> Buffers::Allocate(const Caller& caller, Worker& worker,
                                             const v1::AllocateRequest& request) {
  RETURN_IF_ERROR(CheckSize(request.kind(), request.size()));
  // To its caller, memory that has been freed is free, so wait for any that is on its way back.
  for (const Time patience = In(kDyingTime);;) {
    const uint64_t releasing = usage_->releasing;
    const auto first = departures_.First();
    const bool dying = first && !HasPassed(std::min(first->due, patience));
    absl::StatusOr<v1::Buffer> buffer = TryAllocate(caller, worker, request);
    if (!absl::IsResourceExhausted(buffer.status()) || (releasing == 0 && !dying) || worker.lost())
      return buffer;
    if (dying) departures_.Await(patience);
    while (!dying && usage_->releasing == releasing && !caller.has_gone() && !worker.lost()) {
      std::this_thread::sleep_for(std::chrono::milliseconds(2));
    }
  }
}

absl::StatusOr<v1::Buffer> Buffers::TryAllocate(const Caller& caller, Worker& worker,
                                                const v1::AllocateRequest& request) {
  const v1::MemoryKind kind =
      request.kind() == v1::MEMORY_KIND_HOST ? v1::MEMORY_KIND_HOST : v1::MEMORY_KIND_DEVICE;
  const std::lock_guard changing(change_mutex_);
  if (caller.has_gone()) return CallerHasGone();
  if (const std::shared_ptr<Allocation> known = Find(request.buffer())) {
    if (known->kind == kind && known->buffer.size() == request.size()) return known->buffer;
    return absl::AlreadyExistsError(absl::StrFormat(
        "buffer %d exists, with %d bytes of %s; a repeated request must be the same",
        request.buffer(), known->buffer.size(), v1::MemoryKind_Name(known->kind)));
  }
  ASSIGN_OR_RETURN(const auto allocation,
                   Create(worker, kind, request.size(), request.address_hint()));
  allocation->scratch = request.scratch();
  const std::lock_guard lock(mutex_);
  by_id_[request.buffer()] = allocation;
  return allocation->buffer;
}

absl::Status Buffers::CheckSize(v1::MemoryKind kind, uint64_t size) const {
  if (!v1::MemoryKind_IsValid(kind)) {
    return absl::InvalidArgumentError(absl::StrFormat("there is no memory of kind %d", kind));
  }
  if (kind == v1::MEMORY_KIND_HOST) return CheckHostLimit(size, 0);
  if (size <= device_.memory_bytes()) return absl::OkStatus();
  return absl::ResourceExhaustedError(absl::StrFormat(
      "cannot allocate %d bytes: the device has %d in all", size, device_.memory_bytes()));
}

absl::StatusOr<std::shared_ptr<Allocation>> Buffers::Create(Worker& worker, v1::MemoryKind kind,
                                                            uint64_t size, uint64_t hint) {
  const bool host = kind == v1::MEMORY_KIND_HOST;
  if (host) RETURN_IF_ERROR(CheckHostLimit(size, usage_->host_bytes));
  AddressWindow& window = host ? commons_.host_window : commons_.device_window;
  const uint64_t page_size = host ? PageSize() : device_page_size_.load();
  const uint64_t mapped_size = RoundUp(size, page_size);
  const std::optional<uint64_t> address = size == 0 ? 0 : window.Take(mapped_size, page_size, hint);
  if (!address) return absl::ResourceExhaustedError("the server has run out of addresses");
  auto allocation = std::make_shared<Allocation>(window, *address, mapped_size, kind, usage_);
  allocation->buffer.set_kernels_can_use(true);
  if (size == 0) return allocation;

  if (host) {
    ASSIGN_OR_RETURN(allocation->memory, ipc::CreateSharedMemory("outboard-host", mapped_size));
  }
  ASSIGN_OR_RETURN(Worker::Reply reply, Map(worker, *allocation, size));
  allocation->in_worker = true;
  allocation->buffer = reply.message.buffer();
  if (host) return allocation;
  if (reply.descriptors.empty()) {
    RETURN_IF_ERROR(Release(worker, std::move(allocation)));
    return SystemError(EMFILE, "the server cannot hold another buffer");
  }
  allocation->memory = std::move(reply.descriptors[0]);
  return allocation;
}

absl::Status Buffers::Free(Worker& worker, uint64_t id) {
  const std::lock_guard changing(change_mutex_);
  std::unique_lock lock(mutex_);
  auto entry = by_id_.extract(id);
  lock.unlock();
  if (!entry) return NoSuchBuffer(id);
  return Release(worker, std::move(entry.mapped()));
}

absl::Status Buffers::Release(Worker& worker, std::shared_ptr<Allocation> allocation) {
  if (!allocation->in_worker) return absl::OkStatus();
  // Waiting for a buffer that came without a descriptor would make its allocation try for ever.
  allocation->releasing = static_cast<bool>(allocation->memory);
  if (allocation->releasing) ++usage_->releasing;
  wire::WorkerRequest request;
  request.mutable_free()->set_address(allocation->address);
  return worker.Call(request, {}, std::move(allocation)).status();
}

absl::StatusOr<std::shared_ptr<const Allocation>> Buffers::AllocateStaging(Worker& worker,
                                                                           uint64_t size) {
  ASSIGN_OR_RETURN(const auto allocation, Create(worker, v1::MEMORY_KIND_HOST, size, 0));
  worker.KeepUntilReaped(allocation);
  return allocation;
}

std::shared_ptr<Allocation> Buffers::Find(uint64_t id) const {
  const std::lock_guard lock(mutex_);
  const auto found = by_id_.find(id);
  return found == by_id_.end() ? nullptr : found->second;
}

absl::StatusOr<std::shared_ptr<const Allocation>> Buffers::FindHost(uint64_t id) const {
  std::shared_ptr<Allocation> allocation = Find(id);
  if (allocation == nullptr || allocation->kind != v1::MEMORY_KIND_HOST || !allocation->memory) {
    return NoSuchBuffer(id);
  }
  return allocation;
}

}  // namespace outboard::supervisor

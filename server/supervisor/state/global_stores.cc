#include "server/supervisor/state/global_stores.h"

#include <optional>
#include <utility>

#include "proto/base/free_ranges.h"
#include "proto/rules/saved_globals.h"

namespace outboard::supervisor {
namespace {

using rules::GlobalsStore;

// A save takes a launch for each store.
constexpr size_t kMaxStores = 16;

}  // namespace

struct GlobalStores::Store {
  explicit Store(std::shared_ptr<Allocation> memory)
      : allocation(std::move(memory)),
        free(0, GlobalsStore{.size = allocation->mapped_size}.slots()) {}

  // Null if there is no room. The result may outlive the store.
  static std::shared_ptr<const wire::Slots> Take(const std::shared_ptr<Store>& store,
                                                 uint64_t count) {
    MutexLock lock(store->mutex);
    const std::optional<uint64_t> first = store->free.Take(count, /*alignment=*/1);
    lock.unlock();
    if (!first) return nullptr;
    auto slots = std::make_unique<wire::Slots>();
    slots->set_store_address(store->allocation->address);
    slots->set_store_size(store->allocation->mapped_size);
    slots->set_first(*first);
    slots->set_count(count);
    return {slots.release(), [weak = std::weak_ptr(store)](const wire::Slots* taken) {
              const std::unique_ptr<const wire::Slots> owned(taken);
              const std::shared_ptr<Store> alive = weak.lock();
              if (alive == nullptr) return;
              const MutexLock returning(alive->mutex);
              alive->free.Return(taken->first(), taken->count());
            }};
  }

  const std::shared_ptr<Allocation> allocation;
  Mutex mutex;
  FreeRanges free ABSL_GUARDED_BY(mutex);
};

std::vector<std::shared_ptr<GlobalStores::Store>> GlobalStores::stores() const {
  const MutexLock lock(mutex_);
  return stores_;
}

absl::Status GlobalStores::Restore(Member& member) {
  for (const std::shared_ptr<Store>& store : stores()) {
    const std::shared_ptr<Allocation>& allocation = store->allocation;
    RETURN_IF_ERROR(member.Map(allocation, allocation->mapped_size, /*read_only=*/false).status());
  }
  return absl::OkStatus();
}

// The member keeps the memory until the worker has unmapped it.
std::shared_ptr<void> GlobalStores::Close() {
  MutexLock lock(mutex_);
  const auto all = std::exchange(stores_, {});
  lock.unlock();
  for (const std::shared_ptr<Store>& store : all) store->allocation->bytes.MarkReturning();
  return nullptr;
}

absl::StatusOr<std::shared_ptr<const wire::Slots>> GlobalStores::Take(Member& member,
                                                                      uint64_t count) {
  const std::vector<std::shared_ptr<Store>> known = stores();
  for (const std::shared_ptr<Store>& store : known) {
    if (auto slots = Store::Take(store, count)) return slots;
  }
  // The count comes from the worker.
  if (count > rules::kMaxSavedPerModule / GlobalsStore::kWordSize || known.size() >= kMaxStores)
    return absl::ResourceExhaustedError("the session has too many globals");
  ASSIGN_OR_RETURN(auto allocation,
                   buffers_.AllocateOverhead(member, count * GlobalsStore::kSlotSize));
  const auto store = std::make_shared<Store>(std::move(allocation));
  const MutexLock lock(mutex_);
  return Store::Take(stores_.emplace_back(store), count);
}

}  // namespace outboard::supervisor

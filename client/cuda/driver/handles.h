// The objects behind one kind of CUDA handle.

#ifndef OUTBOARD_CLIENT_CUDA_DRIVER_HANDLES_H_
#define OUTBOARD_CLIENT_CUDA_DRIVER_HANDLES_H_

#include <array>
#include <atomic>
#include <bit>
#include <cstdint>
#include <memory>
#include <mutex>
#include <new>
#include <utility>
#include <vector>

namespace outboard::cuda {

// No two things get the same, also across a fork.
inline uint64_t NewId() {
  static constinit std::atomic<uint64_t> last = 0;
  return last.fetch_add(1, std::memory_order_relaxed) + 1;
}

// A handle is a slot's index and an id, so one that is stale, or of another kind, is an error and
// not a crash. Safe from many threads, and finding takes no lock.
template <typename Handle, typename Object>
class Handles {
 public:
  Handle Add(std::shared_ptr<Object> object) {
    const std::lock_guard lock(mutex_);
    if (free_.empty()) Grow();
    const uint64_t index = free_.back();
    free_.pop_back();
    Slot& slot = owned_[index / kChunk][index % kChunk];
    slot.object = object.get();
    slot.owner = std::move(object);
    return std::bit_cast<Handle>(slot.handle = NewId() * kCapacity + index);
  }

  // Null for a handle that is not known.
  Object* Find(Handle handle) const {
    const Slot* slot = SlotOf(handle);
    if (slot == nullptr) return nullptr;
    Object* object = slot->object;
    return slot->handle == std::bit_cast<uint64_t>(handle) ? object : nullptr;
  }

  std::shared_ptr<Object> Remove(Handle handle) {
    const std::lock_guard lock(mutex_);
    Slot* slot = SlotOf(handle);
    return slot == nullptr ? nullptr : Vacate(*slot);
  }

  template <typename Predicate>
  void MoveIf(Predicate chosen, std::vector<std::shared_ptr<void>>& removed) {
    const std::lock_guard lock(mutex_);
    for (const std::unique_ptr<Slot[]>& chunk : owned_) {
      for (size_t i = 0; i < kChunk; ++i) {
        if (chunk[i].owner != nullptr && chosen(*chunk[i].owner))
          removed.push_back(Vacate(chunk[i]));
      }
    }
  }

 private:
  static constexpr size_t kChunk = 1024;
  static constexpr size_t kCapacity = kChunk * kChunk;

  struct Slot {
    std::atomic<uint64_t> handle = 0;
    std::atomic<Object*> object = nullptr;
    std::shared_ptr<Object> owner;
  };

  Slot* SlotOf(Handle handle) const {
    const auto number = std::bit_cast<uint64_t>(handle);
    Slot* chunk = chunks_[number % kCapacity / kChunk];
    return number != 0 && chunk != nullptr && chunk[number % kChunk].handle == number
               ? &chunk[number % kChunk]
               : nullptr;
  }

  void Grow() {
    const size_t count = owned_.size();
    if (count == chunks_.size()) throw std::bad_alloc();
    free_.reserve((count + 1) * kChunk);
    chunks_[count] = owned_.emplace_back(std::make_unique<Slot[]>(kChunk)).get();
    for (size_t i = kChunk; i-- > 0;) free_.push_back(count * kChunk + i);
  }

  std::shared_ptr<Object> Vacate(Slot& slot) {
    free_.push_back(slot.handle.exchange(0) % kCapacity);
    return std::move(slot.owner);
  }

  std::array<std::atomic<Slot*>, kCapacity / kChunk> chunks_ = {};
  std::mutex mutex_;
  std::vector<std::unique_ptr<Slot[]>> owned_;
  std::vector<uint64_t> free_;
};

}  // namespace outboard::cuda

#endif  // OUTBOARD_CLIENT_CUDA_DRIVER_HANDLES_H_

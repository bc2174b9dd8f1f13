#include "client/cuda/driver/graph/user_object.h"

#include <deque>
#include <exception>
#include <utility>

#include "client/cuda/common/per_process.h"
#include "client/cuda/driver/base/handle_table.h"
#include "proto/base/threads.h"

namespace outboard::cuda {
namespace {

auto& UserObjectHandles() {
  return PerProcess<HandleTable<CUuserObject, std::weak_ptr<UserObject>>>();
}

// Calls the program's destructors in order, on a thread that lasts while there are any. The call
// that drops the last reference may hold a lock that the destructor needs.
class Destructors {
 public:
  void Add(CUhostFn destroy, void* data) {
    const MutexLock lock(mutex_);
    if (!has_thread_) StartQuietThread([this] { Run(); }).detach();
    has_thread_ = true;
    pending_.emplace_back(destroy, data);
  }

 private:
  void Run() {
    MutexLock lock(mutex_);
    while (!pending_.empty()) {
      const auto [destroy, data] = pending_.front();
      pending_.pop_front();
      lock.unlock();
      destroy(data);
      lock.lock();
    }
    has_thread_ = false;
  }

  Mutex mutex_;
  std::deque<std::pair<CUhostFn, void*>> pending_ ABSL_GUARDED_BY(mutex_);
  bool has_thread_ ABSL_GUARDED_BY(mutex_) = false;
};

}  // namespace

CUuserObject UserObject::Create(CUhostFn destroy, void* data, unsigned references) {
  const auto object = std::make_shared<UserObject>();
  object->handle_ = UserObjectHandles().Add(std::make_shared<std::weak_ptr<UserObject>>(object));
  object->destroy_ = destroy;
  object->data_ = data;
  object->Retain(references);
  return object->handle_;
}

std::shared_ptr<UserObject> UserObject::Find(CUuserObject handle) {
  const auto found = UserObjectHandles().Share(handle);
  return found != nullptr ? found->lock() : nullptr;
}

UserObject::~UserObject() {
  if (handle_ == nullptr) return;
  UserObjectHandles().Remove(handle_);
  try {
    PerProcess<Destructors>().Add(destroy_, data_);
  } catch (const std::exception&) {
    destroy_(data_);  // There was no thread or no memory to be had.
  }
}

void UserObject::Retain(unsigned count) {
  const MutexLock lock(mutex_);
  references_ += count;
  self_ = shared_from_this();
}

CUresult UserObject::Release(unsigned count) {
  const MutexLock lock(mutex_);
  if (count > references_) return CUDA_ERROR_INVALID_VALUE;
  references_ -= count;
  if (references_ == 0) self_ = nullptr;
  return CUDA_SUCCESS;
}

void KeepUntil(const std::shared_ptr<const outboard::Event>& event, const UserObjects& objects) {
  if (objects.empty() || event->Query().value_or(false)) return;
  try {
    StartQuietThread([event, objects] { event->Synchronize().IgnoreError(); }).detach();
  } catch (const std::exception&) {
    event->Synchronize().IgnoreError();
  }
}

}  // namespace outboard::cuda

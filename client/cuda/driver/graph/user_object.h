// What stands behind a CUuserObject. Graphs hold shared pointers to it, and the object holds one to
// itself while the program has references.

#ifndef OUTBOARD_CLIENT_CUDA_DRIVER_GRAPH_USER_OBJECT_H_
#define OUTBOARD_CLIENT_CUDA_DRIVER_GRAPH_USER_OBJECT_H_

#include <cuda.h>

#include <cstdint>
#include <memory>
#include <set>

#include "outboard/event.h"
#include "proto/base/mutex.h"

namespace outboard::cuda {

// Safe from many threads.
class UserObject : public std::enable_shared_from_this<UserObject> {
 public:
  static CUuserObject Create(CUhostFn destroy, void* data, unsigned references);
  // Null for a handle that is not known.
  static std::shared_ptr<UserObject> Find(CUuserObject handle);

  UserObject() = default;
  UserObject(const UserObject&) = delete;
  // It has a thread of the library's call the program's destructor.
  ~UserObject();

  // These count the program's own references. The caller must hold a shared pointer.
  void Retain(unsigned count);
  CUresult Release(unsigned count);

 private:
  CUhostFn destroy_ = nullptr;
  void* data_ = nullptr;
  CUuserObject handle_ = nullptr;

  Mutex mutex_;
  uint64_t references_ ABSL_GUARDED_BY(mutex_) = 0;
  std::shared_ptr<UserObject> self_ ABSL_GUARDED_BY(mutex_);
};

using UserObjects = std::set<std::shared_ptr<UserObject>>;

// Keeps the objects until the event is done or lost. The caller waits only if there is no thread to
// be had.
void KeepUntil(const std::shared_ptr<const outboard::Event>& event, const UserObjects& objects);

}  // namespace outboard::cuda

#endif  // OUTBOARD_CLIENT_CUDA_DRIVER_GRAPH_USER_OBJECT_H_

// Python's hold on the C API's handles. All of it needs the GIL.

#ifndef OUTBOARD_CLIENT_PYTHON_NATIVE_HANDLE_H_
#define OUTBOARD_CLIENT_PYTHON_NATIVE_HANDLE_H_

#include <memory>
#include <unordered_set>
#include <utility>

#include "client/python/native/gil.h"
#include "outboard/outboard.h"

namespace outboard::python {

class AnyHandle;

// A session and all that was made from it, so that they can be closed together.
struct Family {
  std::weak_ptr<outboard_session> session;
  bool on_ring = false;
  std::unordered_set<AnyHandle*> members;
};

// A call shares the handle while it runs, so another thread can release it at any time.
class AnyHandle {
 public:
  AnyHandle(const AnyHandle&) = delete;
  ~AnyHandle() { family_->members.erase(this); }

  const std::shared_ptr<Family>& family() const { return family_; }
  bool released() const { return pointer_ == nullptr; }
  bool shared() const { return pointer_.use_count() > 1; }
  std::shared_ptr<void> Take() { return std::move(pointer_); }

  // Raises Closed if it has been released.
  const std::shared_ptr<void>& Share() const;

 protected:
  AnyHandle(std::shared_ptr<void> pointer, std::shared_ptr<Family> family)
      : family_(std::move(family)), pointer_(std::move(pointer)) {
    family_->members.insert(this);
  }

 private:
  const std::shared_ptr<Family> family_;
  std::shared_ptr<void> pointer_;
};

template <typename T, void (*kRelease)(T*)>
class Handle : public AnyHandle {
 public:
  explicit Handle(T* pointer, std::shared_ptr<Family> family = std::make_shared<Family>())
      : AnyHandle(std::shared_ptr<T>(pointer, &Release), std::move(family)) {}

  std::shared_ptr<T> Hold() const { return std::static_pointer_cast<T>(Share()); }
  // For calls that keep the GIL.
  T* get() const { return static_cast<T*>(Share().get()); }

 private:
  static void Release(T* pointer) {
    const WithoutGil released;
    kRelease(pointer);
  }
};

using Server = Handle<outboard_server, outboard_server_release>;
using Session = Handle<outboard_session, outboard_session_release>;
using Stream = Handle<outboard_stream, outboard_stream_release>;
using Buffer = Handle<outboard_buffer, outboard_buffer_release>;
using Module = Handle<outboard_module, outboard_module_release>;
using Sequence = Handle<outboard_sequence, outboard_sequence_release>;
using Event = Handle<outboard_event, outboard_event_release>;

}  // namespace outboard::python

#endif  // OUTBOARD_CLIENT_PYTHON_NATIVE_HANDLE_H_

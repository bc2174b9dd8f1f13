// The ways to make a call of the C API. Each takes `call`, a function from a timeout to a code,
// and raises the package's exception for a failure.

#ifndef OUTBOARD_CLIENT_PYTHON_NATIVE_CALL_H_
#define OUTBOARD_CLIENT_PYTHON_NATIVE_CALL_H_

#include <nanobind/nanobind.h>

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <functional>

#include "client/python/native/handle.h"

namespace outboard::python {

namespace nb = nanobind;

using Call = std::function<outboard_code(int64_t timeout_ns)>;

// The library's waits go on through signals, so we wait in slices. Each starts with some spinning,
// which shorter slices would pay for more often.
inline constexpr int64_t kSliceNs = 200'000'000;

class Countdown {
 public:
  explicit Countdown(int64_t timeout_ns) : timeout_ns_(timeout_ns) {}

  int64_t left() const {
    return std::max<int64_t>(0,
                             timeout_ns_ - (Clock::now() - start_) / std::chrono::nanoseconds(1));
  }

 private:
  using Clock = std::chrono::steady_clock;

  const int64_t timeout_ns_;
  const Clock::time_point start_ = Clock::now();
};

// `family` knows the cause of a loss.
[[noreturn]] void Raise(outboard_code code, const Family* family);

inline void Check(outboard_code code, const AnyHandle& on) {
  if (code != OUTBOARD_OK) Raise(code, on.family().get());
}

// Once, without the GIL.
void Block(const AnyHandle* on, const Call& call);

// For a call that can be repeated. It answers Ctrl-C, and a release of `on`.
void Wait(const AnyHandle& on, int64_t timeout_ns, const Call& call);

// The same for one that starts afresh each time, and so may need more than a slice once the work
// before it is done. `await_earlier` waits for that work.
void Transfer(const AnyHandle& on, int64_t timeout_ns, const Call& call, const Call& await_earlier);
inline outboard_code NothingEarlier(int64_t) { return OUTBOARD_OK; }

// For a call that queues work. It keeps the GIL unless the queue is full. Over gRPC, a call that
// has timed out may have been taken, so it cannot be repeated.
template <typename Function>
void Queue(const AnyHandle& stream, const Function& call) {
  if (!stream.family()->on_ring) return Block(&stream, std::cref(call));
  const outboard_code code = call(0);
  if (code == OUTBOARD_DEADLINE_EXCEEDED) return Wait(stream, OUTBOARD_FOREVER, std::cref(call));
  Check(code, stream);
}

// The bytes of an object with the buffer protocol.
class View {
 public:
  explicit View(nb::handle object, int flags = PyBUF_SIMPLE) {
    if (PyObject_GetBuffer(object.ptr(), &view_, flags) != 0) throw nb::python_error();
  }
  View(const View&) = delete;
  ~View() { PyBuffer_Release(&view_); }

  char* data() const { return static_cast<char*>(view_.buf); }
  size_t size() const { return view_.len; }

 private:
  Py_buffer view_;
};

}  // namespace outboard::python

#endif  // OUTBOARD_CLIENT_PYTHON_NATIVE_CALL_H_

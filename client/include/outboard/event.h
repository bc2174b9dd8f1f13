// Points in a stream, to wait for and to time.

#ifndef OUTBOARD_EVENT_H_
#define OUTBOARD_EVENT_H_

#include <chrono>

#include "outboard/outboard.h"
#include "outboard/status.h"

namespace outboard {

struct EventOptions {
  bool timing = false;
};

// Stands for the work before its latest Stream::Record; before the first, for none.
class Event {
 public:
  Event() = default;
  // Takes over a handle of the C API.
  explicit Event(outboard_event* event) : handle_(event) {}

  absl::Status Synchronize(Deadline deadline = {}) const {
    return internal::ToStatus(outboard_event_synchronize(get(), deadline.timeout_ns()));
  }

  // Whether the event is done. It does not wait for that.
  absl::StatusOr<bool> Query(Deadline deadline = {}) const {
    bool done = false;
    if (auto code = outboard_event_query(get(), deadline.timeout_ns(), &done)) {
      return internal::ToStatus(code);
    }
    return done;
  }

  // Waits for both events, which need timing, and gives the device's time between them.
  absl::StatusOr<std::chrono::nanoseconds> Since(const Event& start, Deadline deadline = {}) const {
    int64_t elapsed = 0;
    if (auto code = outboard_event_elapsed(start.get(), get(), deadline.timeout_ns(), &elapsed)) {
      return internal::ToStatus(code);
    }
    return std::chrono::nanoseconds(elapsed);
  }

  outboard_event* get() const { return handle_.get(); }

 private:
  internal::Handle<outboard_event, outboard_event_release> handle_;
};

}  // namespace outboard

#endif  // OUTBOARD_EVENT_H_

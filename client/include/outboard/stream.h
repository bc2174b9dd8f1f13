// Ordered queues of work: launches, copies, fills and events.

#ifndef OUTBOARD_STREAM_H_
#define OUTBOARD_STREAM_H_

#include <array>
#include <cstdint>
#include <iterator>
#include <span>
#include <string>
#include <type_traits>

#include "outboard/buffer.h"
#include "outboard/event.h"
#include "outboard/module.h"
#include "outboard/outboard.h"
#include "outboard/sequence.h"
#include "outboard/status.h"

namespace outboard {

struct Dim3 {
  // NOLINTNEXTLINE(*-explicit-*): `.grid = 4` and `.grid = {4, 2}` are the point.
  constexpr Dim3(uint32_t x = 1, uint32_t y = 1, uint32_t z = 1) : x(x), y(y), z(z) {}
  uint32_t x, y, z;
};

struct LaunchOptions {
  Dim3 grid;  // In blocks, also with clusters. With a 0 here, nothing runs.
  Dim3 block;
  uint32_t shared_bytes = 0;  // Dynamic shared memory. Above 48 KiB it needs no opt-in.
  Dim3 cluster = {0, 0, 0};   // All 0 for none, or for the kernel's own.
  bool cooperative = false;
  Deadline deadline;
};

// One side of a pitched copy.
struct Pitched {
  Span memory;
  uint64_t pitch = 0;       // Bytes from one row to the next.
  uint64_t slice_rows = 0;  // Rows from one slice to the next.
};

struct Extent {
  uint64_t row_bytes = 0;
  uint64_t rows = 1;
  uint64_t slices = 1;
};

// An array in ordinary memory whose bytes are its value: a vector, array, span or string.
template <typename R>
concept PlainArray = requires(R& array) {
  std::size(array);
  requires std::is_trivially_copyable_v<std::remove_pointer_t<decltype(std::data(array))>>;
};

namespace internal {

// Keeps a kernel's argument alive until the launch has copied it.
template <typename T>
class Argument {
  static_assert(!std::is_pointer_v<T> && !std::is_array_v<T>,
                "kernels cannot follow this process's pointers: pass a Buffer or a Span");
  static_assert(std::is_trivially_copyable_v<T>, "a kernel's argument is copied as bytes");

 public:
  explicit Argument(const T& value) : value_(value) {}
  outboard_argument get() const { return {&value_, sizeof value_, false}; }

 private:
  const T& value_;
};

template <typename T>
requires std::is_convertible_v<const T&, Span>
class Argument<T> {
 public:
  explicit Argument(Span span) : address_(span.address) {}
  outboard_argument get() const { return {&address_, sizeof address_, true}; }

 private:
  outboard_address address_;
};

}  // namespace internal

// One stream never holds up another, but the device runs seven at a time. Calls that queue work
// wait only while this stream's queue is full. Destroying a stream lets its queued work run.
class Stream {
 public:
  Stream() = default;
  // Takes over a handle of the C API.
  explicit Stream(outboard_stream* stream)
      : handle_(stream), session_(outboard_stream_session_serial(stream)) {}

  // Queues a kernel. A Buffer or Span is passed as a pointer, and anything else as its bytes. The
  // arguments' number and sizes must be those of the kernel's parameters.
  template <typename... Args>
  absl::Status Launch(const Kernel& kernel, const LaunchOptions& options,
                      const Args&... arguments) const {
    absl::Status own;
    (CheckArgument(arguments, own), ...);
    if (!own.ok()) return own;
    return LaunchWith(kernel, options,
                      std::array<outboard_argument, sizeof...(Args)>{
                          internal::Argument<Args>(arguments).get()...});
  }

  // The same, for arguments that are known only at run time.
  absl::Status LaunchWith(const Kernel& kernel, const LaunchOptions& o,
                          std::span<const outboard_argument> arguments) const {
    const outboard_launch_options options{sizeof options,
                                          {o.grid.x, o.grid.y, o.grid.z},
                                          {o.block.x, o.block.y, o.block.z},
                                          {o.cluster.x, o.cluster.y, o.cluster.z},
                                          o.shared_bytes,
                                          o.cooperative};
    return internal::ToStatus(outboard_stream_launch(get(), kernel.get(), &options,
                                                     arguments.data(), arguments.size(),
                                                     o.deadline.timeout_ns()));
  }

  // Queues a copy of all of `from` to the start of `to`. `from` can be reused at once.
  template <PlainArray R>
  absl::Status Write(Span to, const R& from, Deadline deadline = {}) const {
    const uint64_t size = std::size(from) * sizeof *std::data(from);
    if (absl::Status fits = Check(to, size); !fits.ok()) return fits;
    return internal::ToStatus(
        outboard_stream_write(get(), to.address, std::data(from), size, deadline.timeout_ns()));
  }

  // Fills all of `to` from the start of `from`, after the stream's earlier work, and waits. If it
  // fails or times out, it may have written a part, but it writes nothing after it returns.
  template <PlainArray R>
  absl::Status Read(Span from, R&& to, Deadline deadline = {}) const {
    const uint64_t size = std::size(to) * sizeof *std::data(to);
    if (absl::Status fits = Check(from, size); !fits.ok()) return fits;
    return internal::ToStatus(
        outboard_stream_read(get(), std::data(to), from.address, size, deadline.timeout_ns()));
  }

  // Queues a copy of all of `from` to the start of `to`; they must not overlap. To and from host
  // buffers, this is the fastest way in and out.
  absl::Status Copy(Span to, Span from, Deadline deadline = {}) const {
    if (absl::Status fits = Check(to, from.size); !fits.ok()) return fits;
    if (absl::Status own = Check(from); !own.ok()) return own;
    return internal::ToStatus(
        outboard_stream_copy(get(), to.address, from.address, from.size, deadline.timeout_ns()));
  }

  // Queues a copy of a box of rows. It starts where each span does, and must end within its buffer.
  absl::Status Copy(const Pitched& to, const Pitched& from, const Extent& extent,
                    Deadline deadline = {}) const {
    if (absl::Status own = Check(to.memory); !own.ok()) return own;
    if (absl::Status own = Check(from.memory); !own.ok()) return own;
    const outboard_pitched_copy copy{
        sizeof copy,   to.memory.address, from.memory.address, extent.row_bytes, extent.rows,
        extent.slices, to.pitch,          from.pitch,          to.slice_rows,    from.slice_rows};
    return internal::ToStatus(outboard_stream_copy_pitched(get(), &copy, deadline.timeout_ns()));
  }

  // Queues a fill of all of `to` with a value of 1, 2 or 4 bytes.
  template <typename T>
  absl::Status Fill(Span to, T value, Deadline deadline = {}) const {
    static_assert(std::is_trivially_copyable_v<T> && 4 % sizeof(T) == 0);
    if (absl::Status own = Check(to); !own.ok()) return own;
    return internal::ToStatus(outboard_stream_fill(get(), to.address, to.size, &value, sizeof value,
                                                   deadline.timeout_ns()));
  }

  // Queues a sequence's work, with the arguments that it was recorded with.
  absl::Status Replay(const Sequence& sequence, Deadline deadline = {}) const {
    return internal::ToStatus(outboard_stream_replay(get(), sequence.get(), deadline.timeout_ns()));
  }

  absl::Status Record(const Event& event, Deadline deadline = {}) const {
    return internal::ToStatus(outboard_stream_record(get(), event.get(), deadline.timeout_ns()));
  }

  // Holds this stream's later work back until the event is done. The caller does not wait.
  absl::Status Wait(const Event& event, Deadline deadline = {}) const {
    return internal::ToStatus(outboard_stream_wait(get(), event.get(), deadline.timeout_ns()));
  }

  absl::Status Synchronize(Deadline deadline = {}) const {
    return internal::ToStatus(outboard_stream_synchronize(get(), deadline.timeout_ns()));
  }

  // Whether all work so far is done. It does not wait for that work.
  absl::StatusOr<bool> Query(Deadline deadline = {}) const {
    bool done = false;
    if (auto code = outboard_stream_query(get(), deadline.timeout_ns(), &done)) {
      return internal::ToStatus(code);
    }
    return done;
  }

  // Most mistakes fail at the call and leave the stream as it was. If the driver refuses a command
  // later, the stream skips the work behind it, and waits report the error, until this call.
  absl::Status ClearError(Deadline deadline = {}) const {
    return internal::ToStatus(outboard_stream_clear_error(get(), deadline.timeout_ns()));
  }

  // From 0, the default, to OUTBOARD_MOST_URGENT: see outboard_stream_set_priority().
  absl::Status SetPriority(int32_t priority) const {
    return internal::ToStatus(outboard_stream_set_priority(get(), priority));
  }

  // For work of the program's own in this stream's order: see outboard_stream_pause().
  absl::StatusOr<outboard_position> Pause(Deadline deadline = {}) const {
    outboard_position pause = {};
    if (auto code = outboard_stream_pause(get(), deadline.timeout_ns(), &pause)) {
      return internal::ToStatus(code);
    }
    return pause;
  }
  absl::Status Resume(outboard_position through, Deadline deadline = {}) const {
    return internal::ToStatus(outboard_stream_resume(get(), through, deadline.timeout_ns()));
  }

  // Stands for all work that has been queued in this epoch.
  outboard_position position() const { return outboard_stream_position(get()); }
  // Whether the session's latest loss ended that position's epoch, with its work known to be done.
  bool DoneBeforeLoss(outboard_position position) const {
    return outboard_stream_done_before_loss(get(), position);
  }

  outboard_stream* get() const { return handle_.get(); }

 private:
  // Whether the span is of this stream's session, and has room for `size` bytes.
  absl::Status Check(Span span, uint64_t size = 0) const {
    if (size <= span.size) return internal::CheckSession(span, session_);
    return absl::InvalidArgumentError("a copy of " + std::to_string(size) +
                                      " bytes does not fit a range of " +
                                      std::to_string(span.size));
  }

  template <typename T>
  void CheckArgument(const T& argument, absl::Status& outcome) const {
    if constexpr (std::is_convertible_v<const T&, Span>) outcome.Update(Check(argument));
  }

  internal::Handle<outboard_stream, outboard_stream_release> handle_;
  uint64_t session_ = 0;
};

}  // namespace outboard

#endif  // OUTBOARD_STREAM_H_

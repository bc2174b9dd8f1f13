// Memory that kernels and copies can use.

#ifndef OUTBOARD_BUFFER_H_
#define OUTBOARD_BUFFER_H_

#include <algorithm>
#include <cstdint>
#include <span>
#include <string>

#include "outboard/outboard.h"
#include "outboard/published.h"
#include "outboard/status.h"

namespace outboard {

// A range of a buffer or of a module's global. It owns nothing. As a kernel's argument, it is a
// pointer to its start.
struct Span {
  outboard_address address = 0;
  uint64_t size = 0;

  // Nothing is cut to fit: a call refuses a range that leaves its buffer.
  Span Slice(uint64_t offset, uint64_t length) const {
    return {address + std::min(offset, UINT64_MAX - address), length};
  }
  Span Slice(uint64_t offset) const { return Slice(offset, size - offset); }
};

// Device memory, or pinned host memory. It may be destroyed while queued work uses it.
class Buffer {
 public:
  Buffer() = default;
  // Takes over a handle of the C API.
  Buffer(outboard_buffer* buffer, uint64_t size) : handle_(buffer), size_(size) {}

  outboard_address address() const { return outboard_buffer_address(get()); }
  uint64_t size() const { return handle_ ? size_ : 0; }

  operator Span() const { return {address(), size()}; }  // NOLINT(*-explicit-*)
  Span Slice(uint64_t offset, uint64_t length) const { return Span(*this).Slice(offset, length); }
  Span Slice(uint64_t offset) const { return Span(*this).Slice(offset); }

  // A host buffer's contents as an array of T; empty for device memory.
  template <typename T>
  std::span<T> As() const {
    T* data = static_cast<T*>(outboard_buffer_host_pointer(get()));
    return {data, data == nullptr ? 0 : size() / sizeof(T)};
  }

  // For one from Session::AllocatePublishable. It waits for all of the session's work, so that the
  // buffer appears whole or not at all. `name` is 1 to 128 bytes of UTF-8.
  absl::Status Publish(const std::string& name, const PublishOptions& options = {},
                       Deadline deadline = {}) const {
    const outboard_publish_options c{sizeof c,
                                     options.metadata.data(),
                                     options.metadata.size(),
                                     options.grants.data(),
                                     options.grants.size(),
                                     options.replace};
    return internal::ToStatus(
        outboard_buffer_publish(get(), name.c_str(), &c, deadline.timeout_ns()));
  }

  outboard_buffer* get() const { return handle_.get(); }

 private:
  internal::Handle<outboard_buffer, outboard_buffer_release> handle_;
  uint64_t size_ = 0;
};

namespace internal {

inline absl::StatusOr<Buffer> Allocate(outboard_session* session, uint64_t size,
                                       outboard_memory memory, outboard_stream* stream,
                                       Deadline deadline, bool publishable = false) {
  const outboard_buffer_options options{sizeof options, memory, stream, publishable};
  outboard_buffer* made = nullptr;
  if (auto code = outboard_buffer_allocate(session, size, &options, deadline.timeout_ns(), &made)) {
    return ToStatus(code);
  }
  return Buffer(made, size);
}

}  // namespace internal
}  // namespace outboard

#endif  // OUTBOARD_BUFFER_H_

// Errors and deadlines of the C++ API, and its glue to the C API.

#ifndef OUTBOARD_STATUS_H_
#define OUTBOARD_STATUS_H_

#include <chrono>
#include <cstdint>
#include <memory>
#include <string>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "outboard/outboard.h"

namespace outboard {

// When a call gives up with DEADLINE_EXCEEDED: a point in time, a duration from now, or never.
class Deadline {
 public:
  using Clock = std::chrono::steady_clock;

  constexpr Deadline() = default;
  constexpr Deadline(Clock::time_point time) : time_(time) {}  // NOLINT(*-explicit-*)
  template <typename Rep, typename Period>
  Deadline(std::chrono::duration<Rep, Period> from_now) {  // NOLINT(*-explicit-*)
    constexpr double kCentury = 3e9;                       // Longer ones would overflow the clock.
    const double seconds = std::chrono::duration<double>(from_now).count();
    if (seconds >= kCentury) return;
    time_ = Clock::now();
    if (seconds > 0) time_ += std::chrono::duration_cast<Clock::duration>(from_now);
  }

  // What is left, as the C API takes it.
  int64_t timeout_ns() const {
    if (time_ == Clock::time_point::max()) return OUTBOARD_FOREVER;
    const Clock::time_point now = Clock::now();
    return time_ <= now ? 0 : std::chrono::nanoseconds(time_ - now).count();
  }

 private:
  Clock::time_point time_ = Clock::time_point::max();
};

// Whether the session's worker is lost. Session::loss() has the details, and Recover() mends it.
inline bool IsLoss(const absl::Status& status) { return absl::IsAborted(status); }

namespace internal {

inline constexpr char kCudaErrorPayload[] = "outboard/cuda-error";

inline absl::Status ToStatus(outboard_code code) {
  if (code == OUTBOARD_OK) return absl::OkStatus();
  absl::Status status(static_cast<absl::StatusCode>(code), outboard_last_error());
  if (const int32_t cuda_error = outboard_last_cuda_error(); cuda_error != 0) {
    status.SetPayload(kCudaErrorPayload, absl::Cord(std::to_string(cuda_error)));
  }
  return status;
}

template <auto kRelease>
struct Releaser {
  template <typename T>
  void operator()(T* handle) const {
    kRelease(handle);
  }
};

template <typename T, auto kRelease>
using Handle = std::unique_ptr<T, Releaser<kRelease>>;

template <typename T>
using InfoHandle = Handle<const T, outboard_info_release>;

}  // namespace internal

// The driver's CUresult behind an error, or 0.
inline int CudaError(const absl::Status& status) {
  const auto payload = status.GetPayload(internal::kCudaErrorPayload);
  return payload ? std::stoi(std::string(*payload)) : 0;
}

}  // namespace outboard

#endif  // OUTBOARD_STATUS_H_

#include "server/supervisor/watchdog.h"

#include <algorithm>

#include "absl/strings/str_format.h"

namespace outboard::supervisor {
namespace {

// Compiling a large library's PTX takes minutes.
constexpr int kSlowFactor = 20;

v1::Loss Hang(const std::string& message) {
  v1::Loss loss;
  loss.set_cause(v1::Loss::CAUSE_HANG);
  loss.set_message(message);
  return loss;
}

}  // namespace

Duration Watchdog::interval() const {
  const Duration usual = std::min<Duration>(timeout_ / 4, std::chrono::seconds(1));
  if (kernel_limit_ == Duration::zero()) return usual;
  // It takes one pulse to find a kernel running and one to find it late: a quarter of the limit.
  return std::min(usual, std::max<Duration>(kernel_limit_ / 8, std::chrono::milliseconds(5)));
}

std::optional<v1::Loss> Watchdog::Tick() {
  if (silence_ > timeout_)
    return Hang(absl::StrFormat("it gave no answer for %g s", Seconds(timeout_)));
  silence_ += interval();
  return std::nullopt;
}

std::optional<v1::Loss> Watchdog::Judge(const wire::Pulse& pulse, Time now) {
  silence_ = {};
  for (const wire::Pulse::Kernel& kernel : pulse.kernels()) {
    if (std::chrono::nanoseconds(kernel.nanoseconds()) <= kernel_limit_) continue;
    v1::Loss loss = Hang(absl::StrFormat("kernel %s ran past the session's time limit of %g s",
                                         kernel.name(), Seconds(kernel_limit_)));
    loss.set_past_time_limit(true);
    return loss;
  }

  if (pulse.device_busy()) device_was_busy_ = now;
  for (const wire::Pulse::Step& step : pulse.steps()) {
    if (step.slow()) slow_step_ran_ = now;
  }
  for (const wire::Pulse::Step& step : pulse.steps()) {
    const Time excused =
        step.slow() ? device_was_busy_ : std::max(device_was_busy_, slow_step_ran_);
    const Duration limit = step.slow() ? timeout_ * kSlowFactor : timeout_;
    if (std::chrono::nanoseconds(step.nanoseconds()) > limit && now - excused > limit) {
      return Hang(absl::StrFormat("it hung for %g s while %s", Seconds(limit), step.what()));
    }
  }
  return std::nullopt;
}

}  // namespace outboard::supervisor

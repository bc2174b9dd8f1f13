#include "server/supervisor/watchdog.h"

#include <algorithm>

#include "absl/strings/str_format.h"

namespace outboard::supervisor {
namespace {

// Compiling a large library's PTX takes minutes.
constexpr int kSlowFactor = 20;

}  // namespace

std::optional<std::string> Watchdog::Tick() {
  if (silent_ticks_++ * interval() <= timeout_) return std::nullopt;
  return absl::StrFormat("it gave no answer for %g s", Seconds(timeout_));
}

std::optional<std::string> Watchdog::Judge(const wire::Pulse& pulse, Time now) {
  silent_ticks_ = 0;
  if (pulse.device_busy()) device_was_busy_ = now;
  for (const wire::Pulse::Step& step : pulse.steps()) {
    if (step.slow()) slow_step_ran_ = now;
  }
  for (const wire::Pulse::Step& step : pulse.steps()) {
    const Time excused =
        step.slow() ? device_was_busy_ : std::max(device_was_busy_, slow_step_ran_);
    const Duration limit = step.slow() ? timeout_ * kSlowFactor : timeout_;
    if (std::chrono::nanoseconds(step.nanoseconds()) > limit && now - excused > limit) {
      return absl::StrFormat("it hung for %g s while %s", Seconds(limit), step.what());
    }
  }
  return std::nullopt;
}

}  // namespace outboard::supervisor

// Workloads that launch a kernel which does next to nothing, so that the launch is what is timed.

#include "tests/bench/counter.h"
#include "tests/bench/workloads.h"

namespace outboard::bench {
namespace {

enum class FinalWait { kTimed, kUntimed };

// Each sample is the mean time of `count` steps, and starts with nothing queued.
template <typename Step>
Figures TimeSteps(Backend& backend, const Scale& scale, int count, FinalWait wait, Step step) {
  ASSIGN_OR_RETURN(Counter counter, Counter::Create(backend, "launches"));
  const auto take = [&]() -> absl::StatusOr<double> {
    const Stopwatch watch;
    for (int i = 0; i < count; ++i) RETURN_IF_ERROR(step(counter));
    if (wait == FinalWait::kTimed) RETURN_IF_ERROR(backend.Wait());
    const double each = watch.MicrosecondsEach(count);
    RETURN_IF_ERROR(counter.Check());
    return each;
  };
  ASSIGN_OR_RETURN(const Samples samples, Sample(scale, take));
  return std::vector<Samples>{samples};
}

constexpr auto kLaunch = [](Counter& counter) { return counter.Increment(); };

}  // namespace

Figures LaunchAndWait(Backend& backend, const Scale& scale) {
  return TimeSteps(backend, scale, scale.batch, FinalWait::kUntimed, [&](Counter& counter) {
    RETURN_IF_ERROR(counter.Increment());
    return backend.Wait();
  });
}

Figures LaunchWaitAndRead(Backend& backend, const Scale& scale) {
  return TimeSteps(backend, scale, scale.batch, FinalWait::kUntimed, [&](Counter& counter) {
    RETURN_IF_ERROR(counter.Increment());
    RETURN_IF_ERROR(backend.Wait());
    return counter.Check();
  });
}

Figures SustainedLaunches(Backend& backend, const Scale& scale) {
  return TimeSteps(backend, scale, scale.sustained, FinalWait::kTimed, kLaunch);
}

Figures LaunchCall(Backend& backend, const Scale& scale) {
  return TimeSteps(backend, scale, scale.batch, FinalWait::kUntimed, kLaunch);
}

}  // namespace outboard::bench

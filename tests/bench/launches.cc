// Workloads that launch one kernel again and again.

#include <chrono>
#include <memory>

#include "tests/bench/counter.h"
#include "tests/bench/workloads.h"

namespace outboard::bench {
namespace {

enum class FinalWait { kTimed, kUntimed };

// Each sample is the mean time of `count` steps, and starts with nothing queued.
template <typename Step>
absl::StatusOr<Samples> TimeSteps(Backend& backend, const Scale& scale, int count, FinalWait wait,
                                  Step step) {
  ASSIGN_OR_RETURN(Counter counter, Counter::Create(backend, "launches"));
  const auto take = [&]() -> absl::StatusOr<double> {
    const Stopwatch watch;
    for (int i = 0; i < count; ++i) RETURN_IF_ERROR(step(counter));
    if (wait == FinalWait::kTimed) RETURN_IF_ERROR(backend.Wait());
    const double each = watch.MicrosecondsEach(count);
    RETURN_IF_ERROR(counter.Check());
    return each;
  };
  return Sample(scale, take);
}

constexpr auto kLaunch = [](Counter& counter) { return counter.Increment(); };

absl::StatusOr<Samples> TimeRoundTrips(Backend& backend, const Scale& scale) {
  return TimeSteps(backend, scale, scale.batch, FinalWait::kUntimed, [&](Counter& counter) {
    RETURN_IF_ERROR(counter.Increment());
    return backend.Wait();
  });
}

absl::StatusOr<Samples> TimeSustained(Backend& backend, const Scale& scale) {
  return TimeSteps(backend, scale, scale.sustained, FinalWait::kTimed, kLaunch);
}

Figures OneFigure(const absl::StatusOr<Samples>& samples) {
  RETURN_IF_ERROR(samples.status());
  return std::vector<Samples>{*samples};
}

}  // namespace

Figures LaunchAndWait(const Side& side) {
  return OneFigure(TimeRoundTrips(side.backend, side.scale));
}

// Both figures come from one session, because processes differ by more than the cost of a global.
absl::StatusOr<Results> TimeLaunchesAroundGlobal(const Side& side) {
  Backend& backend = side.backend;
  RETURN_IF_ERROR(side.AwaitQuiet());
  ASSIGN_OR_RETURN(const Samples without, TimeRoundTrips(backend, side.scale));
  ASSIGN_OR_RETURN(const KernelId kernel, side.Load("bench_global", {"increment_global"}));
  const auto step = [&](Counter& counter) {
    RETURN_IF_ERROR(backend.Launch(kernel, {}, {counter.Expect(1)}));
    return backend.Wait();
  };
  ASSIGN_OR_RETURN(const Samples with,
                   TimeSteps(backend, side.scale, side.scale.batch, FinalWait::kUntimed, step));
  return Results{{"without", without}, {"with", with}};
}

Figures LaunchAndWaitWithGlobal(const Side& side) {
  ASSIGN_OR_RETURN(const Results results, RunSide(side.command, side.plan, {kGlobalTask}));
  RETURN_IF_ERROR(side.AwaitQuiet());  // That process's worker is ending.
  return std::vector<Samples>{results.at("without"), results.at("with")};
}

Figures LaunchWaitAndRead(const Side& side) {
  const auto step = [&](Counter& counter) {
    RETURN_IF_ERROR(counter.Increment());
    RETURN_IF_ERROR(side.backend.Wait());
    return counter.Check();
  };
  return OneFigure(
      TimeSteps(side.backend, side.scale, side.scale.batch, FinalWait::kUntimed, step));
}

Figures SustainedLaunches(const Side& side) {
  return OneFigure(TimeSustained(side.backend, side.scale));
}

Figures LaunchCall(const Side& side) {
  return OneFigure(
      TimeSteps(side.backend, side.scale, side.scale.batch, FinalWait::kUntimed, kLaunch));
}

Figures LargeKernels(const Side& side) {
  // A millisecond at the 2 GHz of a fast GPU.
  constexpr uint64_t kCycles = 2'000'000;
  Backend& backend = side.backend;
  ASSIGN_OR_RETURN(const KernelId dwell, backend.LoadKernels(side.module_image, {"dwell"}));
  const auto launch = [&](Counter& counter) {
    return backend.Launch(dwell, {}, {counter.Expect(1), kCycles});
  };
  const auto launch_and_wait = [&](Counter& counter) {
    RETURN_IF_ERROR(launch(counter));
    return backend.Wait();
  };
  const Scale& scale = side.scale;
  ASSIGN_OR_RETURN(const Samples queued,
                   TimeSteps(backend, scale, scale.batch, FinalWait::kTimed, launch));
  ASSIGN_OR_RETURN(const Samples waited, TimeSteps(backend, scale, scale.batch / 10,
                                                   FinalWait::kUntimed, launch_and_wait));
  return std::vector<Samples>{queued, waited};
}

Figures LaunchesWithTimeLimit(const Side& side) {
  std::unique_ptr<Backend> limited;
  if (!side.backend.is_native()) {
    ASSIGN_OR_RETURN(limited, side.backend.OpenAnother(std::chrono::seconds(30)));
    RETURN_IF_ERROR(side.AwaitQuiet());
  }
  Backend& backend = limited ? *limited : side.backend;
  ASSIGN_OR_RETURN(const Samples sustained, TimeSustained(backend, side.scale));
  ASSIGN_OR_RETURN(const Samples round_trips, TimeRoundTrips(backend, side.scale));
  return std::vector<Samples>{sustained, round_trips};
}

}  // namespace outboard::bench

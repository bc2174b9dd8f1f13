// A program's way back from a fault.

#include <atomic>
#include <memory>
#include <thread>

#include "proto/base/host.h"
#include "tests/bench/holdings.h"
#include "tests/bench/processes.h"
#include "tests/bench/workloads.h"

namespace outboard::bench {
namespace {

enum class Pace { kQuietBeforeEach, kBackToBack };

absl::StatusOr<Outages> TimeRecoveries(const Side& side, const Holding& holding, size_t count,
                                       Pace pace) {
  ASSIGN_OR_RETURN(const std::unique_ptr<Backend> backend, side.backend.OpenAnother({}));
  ASSIGN_OR_RETURN(Holdings holdings, Holdings::Create(side, *backend, holding));
  RETURN_IF_ERROR(holdings.Fill());

  Outages outages;
  for (size_t i = 0; i < count; ++i) {
    if (pace == Pace::kQuietBeforeEach) RETURN_IF_ERROR(side.AwaitQuiet());
    const double launched = NowMilliseconds();
    RETURN_IF_ERROR(holdings.Fault());
    const double noticed = NowMilliseconds();
    RETURN_IF_ERROR(backend->Recover());
    const double restored = NowMilliseconds();
    RETURN_IF_ERROR(holdings.FirstResult());
    outages.Add(launched, noticed, restored, NowMilliseconds());
    RETURN_IF_ERROR(holdings.CheckAll());
  }
  return outages;
}

// How many samples to take of each way back from a fault.
struct Counts {
  size_t recoveries;
  size_t restarts;
};

absl::StatusOr<Outages> TimeOutages(const Side& side, const Holding& holding, Counts counts,
                                    Pace pace) {
  if (side.backend.is_native()) return TimeRestarts(side, holding, counts.restarts);
  return TimeRecoveries(side, holding, counts.recoveries, pace);
}

Figures TimeMany(const Side& side, const Holding& holding, size_t count) {
  ASSIGN_OR_RETURN(const Outages outages,
                   TimeOutages(side, holding, {count, 1}, Pace::kQuietBeforeEach));
  return std::vector<Samples>{outages.total};
}

// Runs `meanwhile` on another thread, and returns the microseconds that launches and their waits
// took. It pauses between them, or it would take nearly all its samples while nothing holds it up.
absl::StatusOr<Samples> WatchLatency(Backend& backend,
                                     absl::FunctionRef<absl::Status()> meanwhile) {
  constexpr Seconds kPause(0.001);
  ASSIGN_OR_RETURN(Counter counter, Counter::Create(backend, "launches of the neighbour"));
  absl::Status outcome;
  std::atomic<bool> done = false;
  const std::jthread other([&] {
    outcome = meanwhile();
    done = true;
  });
  Samples samples;
  do {
    std::this_thread::sleep_for(kPause);
    const Stopwatch watch;
    absl::Status status = counter.Increment();
    status.Update(backend.Wait());
    if (!status.ok()) return WithContext(status, "the neighbour");
    samples.push_back(watch.MicrosecondsEach(1));
  } while (!done);
  RETURN_IF_ERROR(outcome);
  RETURN_IF_ERROR(counter.Check());
  return samples;
}

}  // namespace

Figures RecoverMuch(const Side& side) {
  const Scale& scale = side.scale;
  ASSIGN_OR_RETURN(
      const Outages outages,
      TimeOutages(side, scale.much, {scale.trials, scale.slow_trials}, Pace::kQuietBeforeEach));
  return std::vector<Samples>{outages.total, outages.noticing, outages.restoring, outages.uploading,
                              outages.first_result};
}

Figures RecoverPooled(const Side& side) {
  return TimeMany(side, side.scale.pooled, side.scale.slow_trials);
}

Figures RecoverSeparate(const Side& side) { return TimeMany(side, side.scale.separate, 1); }

Figures FaultsInARow(const Side& side) {
  const Scale& scale = side.scale;
  Outages outages;
  const auto rest = [&] {
    std::this_thread::sleep_for(scale.idle);
    return absl::OkStatus();
  };
  const auto fault = [&]() -> absl::Status {
    ASSIGN_OR_RETURN(outages, TimeOutages(side, {.buffer_bytes = kMiB},
                                          {scale.faults, scale.trials}, Pace::kBackToBack));
    return absl::OkStatus();
  };
  RETURN_IF_ERROR(side.AwaitQuiet());
  ASSIGN_OR_RETURN(const Samples quiet, WatchLatency(side.backend, rest));
  ASSIGN_OR_RETURN(const Samples meanwhile, WatchLatency(side.backend, fault));

  std::vector<Samples> figures = {outages.total, {Quantile(outages.total, 1)}};
  for (const Samples& latency : {quiet, meanwhile}) {
    figures.insert(figures.end(), {latency, {Quantile(latency, 0.99)}, {Quantile(latency, 1)}});
  }
  return figures;
}

}  // namespace outboard::bench

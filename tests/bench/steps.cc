// Workloads that launch many different small kernels, with a new argument each time.

#include <memory>
#include <random>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "proto/base/status.h"
#include "tests/bench/cpu_meter.h"
#include "tests/bench/workloads.h"

namespace outboard::bench {
namespace {

constexpr uint32_t kFew = 7;
constexpr uint32_t kAll = 50;

// The kernels of steps.cu and their word, beside what it ought to hold.
class Steps {
 public:
  static absl::StatusOr<Steps> Create(const Side& side) {
    std::vector<std::string> names;
    names.reserve(kAll);
    for (uint32_t i = 0; i < kAll; ++i) names.push_back(absl::StrFormat("step_%02d", i));
    Steps steps(side.backend);
    ASSIGN_OR_RETURN(steps.first_, side.Load("steps", names));
    ASSIGN_OR_RETURN(steps.state_, side.backend.Allocate(sizeof steps.expected_));
    RETURN_IF_ERROR(
        side.backend.Write(*steps.state_, std::as_bytes(std::span(&steps.expected_, 1))));
    RETURN_IF_ERROR(side.backend.Wait());
    return steps;
  }

  absl::Status Launch(uint32_t kernel) {
    Expect(kernel, ++argument_);
    return backend_->Launch(first_ + kernel, {}, {*state_, argument_});
  }

  Call CallOf(uint32_t kernel, uint64_t argument) const {
    return {first_ + kernel, {}, {*state_, argument}};
  }
  void Expect(uint32_t kernel, uint64_t argument) {
    expected_ = expected_ * (2 * kernel + 3) + argument;
  }

  absl::Status Check() const {
    uint64_t found = ~expected_;
    RETURN_IF_ERROR(backend_->Read(*state_, std::as_writable_bytes(std::span(&found, 1))));
    if (found == expected_) return absl::OkStatus();
    return absl::DataLossError(
        absl::StrCat("wrong result: the steps came to ", found, ", expected ", expected_));
  }

 private:
  explicit Steps(Backend& backend) : backend_(&backend) {}

  Backend* backend_;
  KernelId first_ = kIncrement;
  std::unique_ptr<Memory> state_;
  uint64_t argument_ = 0;
  uint64_t expected_ = 1;
};

// `pick` gives the kernel for each place. It is asked anew, outside the time, for each sample.
template <typename Pick>
absl::StatusOr<Samples> TimeOrder(const Side& side, Steps& steps, Pick pick) {
  std::vector<uint32_t> order(side.scale.sustained);
  return Sample(side.scale, [&]() -> absl::StatusOr<double> {
    for (uint32_t place = 0; place < order.size(); ++place) order[place] = pick(place);
    const Stopwatch watch;
    for (const uint32_t kernel : order) RETURN_IF_ERROR(steps.Launch(kernel));
    RETURN_IF_ERROR(side.backend.Wait());
    const double each = watch.MicrosecondsEach(side.scale.sustained);
    RETURN_IF_ERROR(steps.Check());
    return each;
  });
}

// Microseconds for each launch: of all processes, and of this one.
Figures MeasureCpu(const Side& side, Steps& steps, int launches_for_each_wait) {
  ASSIGN_OR_RETURN(const Peers peers, side.backend.FindPeers());
  std::vector<Samples> figures(2);
  for (size_t trial = 0; trial <= side.scale.slow_trials; ++trial) {
    const CpuMeter worker(peers.worker, "outboard-worker"), server(peers.server, "outboard-server"),
        own;
    uint32_t count = 0;
    for (const Stopwatch watch; count == 0 || watch.elapsed() < side.scale.sampling / 2;) {
      for (int i = 0; i < launches_for_each_wait; ++i)
        RETURN_IF_ERROR(steps.Launch(count++ % kFew));
      RETURN_IF_ERROR(side.backend.Wait());
    }
    const auto each = [&](const CpuMeter& meter) {
      return meter.used().value_or(Seconds()).count() * 1e6 / count;
    };
    if (trial == 0) continue;  // The warm-up.
    figures[1].push_back(each(own));
    if (side.backend.is_native() || worker.used())
      figures[0].push_back(figures[1].back() + each(worker) + each(server));
  }
  RETURN_IF_ERROR(steps.Check());
  return figures;
}

}  // namespace

Figures MixedLaunches(const Side& side) {
  ASSIGN_OR_RETURN(Steps steps, Steps::Create(side));
  std::mt19937 dice(1);  // NOLINT(*-random-generator-seed,cert-*): all sides get the same order.
  std::vector<Samples> figures;
  for (const bool repeats : {true, false}) {
    for (const uint32_t kernels : {kFew, kAll}) {
      ASSIGN_OR_RETURN(figures.emplace_back(), TimeOrder(side, steps, [&](uint32_t place) {
                         return (repeats ? place : dice()) % kernels;
                       }));
    }
  }
  return figures;
}

Figures CpuTime(const Side& side) {
  ASSIGN_OR_RETURN(Steps steps, Steps::Create(side));
  ASSIGN_OR_RETURN(const auto sustained, MeasureCpu(side, steps, side.scale.sustained));
  ASSIGN_OR_RETURN(const auto waited, MeasureCpu(side, steps, 1));
  return std::vector<Samples>{sustained[0], sustained[1], waited[0], waited[1]};
}

absl::StatusOr<Samples> TimeRecordedSteps(const Side& side) {
  ASSIGN_OR_RETURN(Steps steps, Steps::Create(side));
  std::vector<Call> calls;
  calls.reserve(kAll);
  for (uint32_t kernel = 0; kernel < kAll; ++kernel) calls.push_back(steps.CallOf(kernel, kernel));
  ASSIGN_OR_RETURN(const Replay replay, side.backend.Record(calls));
  const int replays = side.scale.sustained / static_cast<int>(kAll);
  return Sample(side.scale, [&]() -> absl::StatusOr<double> {
    const Stopwatch watch;
    for (int i = 0; i < replays; ++i) RETURN_IF_ERROR(replay());
    RETURN_IF_ERROR(side.backend.Wait());
    const double each = watch.MicrosecondsEach(replays) / kAll;
    for (uint32_t i = 0; i < replays * kAll; ++i) steps.Expect(i % kAll, i % kAll);
    RETURN_IF_ERROR(steps.Check());
    return each;
  });
}

}  // namespace outboard::bench

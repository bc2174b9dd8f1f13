#include "tests/bench/sharing.h"

#include <cuda.h>
#include <unistd.h>

#include <algorithm>
#include <cstdint>
#include <cstdlib>
#include <memory>
#include <numeric>
#include <thread>
#include <utility>

#include "absl/strings/str_cat.h"
#include "proto/base/host.h"
#include "proto/base/status.h"
#include "tests/bench/crowd.h"
#include "tests/bench/mps.h"
#include "tests/bench/spares.h"

namespace outboard::bench {
namespace {

// Short enough that switching contexts costs more than the kernel, and long enough that the device
// has several clients' kernels at once.
constexpr uint64_t kKernelMicroseconds = 45;

// Keeps a native process away from any MPS daemon that the machine has.
constexpr char kWithoutMps[] = "CUDA_MPS_PIPE_DIRECTORY=/nonexistent";

uint64_t KernelCycles(const SharingSetup& setup) {
  // The CPU driver's cycles are nanoseconds.
  const uint64_t kilohertz =
      setup.plan.gpu ? setup.device.attributes.at(CU_DEVICE_ATTRIBUTE_CLOCK_RATE) : 1'000'000;
  return kKernelMicroseconds * kilohertz / 1000;
}

// A way whose clients have started.
struct Contender {
  Crowd crowd;
  Way way;
};

class Contest {
 public:
  Contest(const SharingSetup& setup, Crowd observer)
      : setup_(setup),
        scale_(ScaleOf(setup.plan)),
        cycles_(KernelCycles(setup)),
        observer_(std::move(observer)) {}

  absl::StatusOr<Sharing> Run() {
    RETURN_IF_ERROR(RunAlone());
    ASSIGN_OR_RETURN(result_.native, RunApart(setup_.native_command, {kWithoutMps}));
    ASSIGN_OR_RETURN(result_.sessions, RunApart(setup_.client_command, {}));
    RETURN_IF_ERROR(RunGroupAndMps());
    RETURN_IF_ERROR(observer_.Dismiss());
    return result_;
  }

 private:
  absl::Status RunAlone() {
    RETURN_IF_ERROR(FreeBytesAtRest().status());
    Samples empty;
    for (size_t i = 0; i < scale_.trials; ++i) {
      ASSIGN_OR_RETURN(const Samples with, observer_.RunRound(cycles_));
      ASSIGN_OR_RETURN(const Samples without, observer_.RunRound(0));
      result_.alone.push_back(with.front());
      empty.push_back(without.front());
    }
    result_.kernel_microseconds =
        std::max(0.0, 1e6 / Quantile(result_.alone, 0.5) - 1e6 / Quantile(empty, 0.5));
    return absl::OkStatus();
  }

  // A context for each client takes much memory, so these leave before the next way starts.
  absl::StatusOr<Way> RunApart(const std::vector<std::string>& command,
                               const std::vector<std::string>& environment) {
    ASSIGN_OR_RETURN(Contender contender, Enter(command, environment));
    for (size_t i = 0; i < scale_.trials; ++i) RETURN_IF_ERROR(RunRound(contender));
    RETURN_IF_ERROR(contender.crowd.Dismiss());
    return contender.way;
  }

  // These two are close, so they take turns, as ABBA: a drift of the machine then favours neither.
  absl::Status RunGroupAndMps() {
    const std::string name = absl::StrCat("OUTBOARD_GROUP=outboard-bench-", getpid());
    ASSIGN_OR_RETURN(Contender group, Enter(setup_.client_command, {name}));
    const absl::StatusOr<std::unique_ptr<Mps>> daemon = StartMps();
    absl::StatusOr<Contender> mps = daemon.ok() ? EnterUnder(**daemon) : daemon.status();
    if (absl::IsDataLoss(mps.status())) return mps.status();

    std::vector<Contender*> order = {&group};
    if (mps.ok()) order.push_back(&*mps);
    for (size_t i = 0; i < scale_.close_rounds; ++i) {
      for (Contender* contender : order) RETURN_IF_ERROR(RunRound(*contender));
      std::reverse(order.begin(), order.end());
    }
    for (Contender* contender : order) RETURN_IF_ERROR(contender->crowd.Dismiss());
    result_.group = group.way;
    result_.mps = mps.ok() ? absl::StatusOr<Way>(mps->way) : mps.status();
    return absl::OkStatus();
  }

  absl::StatusOr<std::unique_ptr<Mps>> StartMps() const {
    const char* const named = std::getenv("OUTBOARD_MPS_CONTROL");
    if (named != nullptr && *named != '\0') return Mps::Start(named, setup_.device.uuid);
    if (!setup_.plan.gpu) return absl::FailedPreconditionError("it needs a GPU");
    return Mps::Start("nvidia-cuda-mps-control", setup_.device.uuid);
  }

  absl::StatusOr<Contender> EnterUnder(const Mps& daemon) {
    absl::StatusOr<Contender> contender = Enter(setup_.native_command, daemon.environment());
    const absl::Status status = contender.ok() ? daemon.CheckInUse() : contender.status();
    if (!status.ok()) return daemon.Explain(status);
    return contender;
  }

  absl::StatusOr<Contender> Enter(const std::vector<std::string>& command,
                                  const std::vector<std::string>& environment) {
    ASSIGN_OR_RETURN(const uint64_t before, FreeBytesAtRest());
    ASSIGN_OR_RETURN(Crowd crowd, Crowd::Start(command, environment, setup_.plan, kSharingClients));
    ASSIGN_OR_RETURN(const uint64_t after, FreeBytesAtRest());
    Way way{.workers = crowd.workers()};
    if (setup_.plan.gpu && after <= before) {
      way.device_mib_each = static_cast<double>(before - after) / kMiB / kSharingClients;
    }
    return Contender{std::move(crowd), way};
  }

  absl::Status RunRound(Contender& contender) const {
    ASSIGN_OR_RETURN(const Samples rates, contender.crowd.RunRound(cycles_));
    const double total = std::accumulate(rates.begin(), rates.end(), 0.0);
    contender.way.launches_per_second.push_back(total);
    contender.way.slowest_share.push_back(Quantile(rates, 0) / (total / kSharingClients));
    return absl::OkStatus();
  }

  // Workers start and end in the background, so this waits until the figure has stood for longer
  // than a context takes to start. On a device that others use too, it may never.
  absl::StatusOr<uint64_t> FreeBytesAtRest() {
    RETURN_IF_ERROR(AwaitSpares(
        setup_.plan, [this] { return CountSpares(setup_.server, setup_.device.index); }));
    const Seconds rest = 5 * scale_.settle;
    ASSIGN_OR_RETURN(uint64_t bytes, observer_.FreeDeviceBytes());
    const Stopwatch waiting;
    for (Stopwatch lull; lull.elapsed() < rest && waiting.elapsed() < 10 * rest;) {
      std::this_thread::sleep_for(kPollInterval);
      ASSIGN_OR_RETURN(const uint64_t now, observer_.FreeDeviceBytes());
      if (std::exchange(bytes, now) != now) lull = {};
    }
    return bytes;
  }

  const SharingSetup& setup_;
  const Scale scale_;
  const uint64_t cycles_;
  Crowd observer_;  // One native client, which stays throughout.
  Sharing result_;
};

}  // namespace

absl::StatusOr<Sharing> MeasureSharing(const SharingSetup& setup) {
  ASSIGN_OR_RETURN(Crowd observer,
                   Crowd::Start(setup.native_command, {kWithoutMps}, setup.plan, 1));
  return Contest(setup, std::move(observer)).Run();
}

}  // namespace outboard::bench

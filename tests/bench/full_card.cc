// Recovery on a device that has no memory left. A native process has no such trouble, as its exit
// frees all that it had.

#include <memory>

#include "absl/strings/str_cat.h"
#include "proto/base/host.h"
#include "tests/bench/holdings.h"
#include "tests/bench/workloads.h"

namespace outboard::bench {
namespace {

enum class Spares { kKept, kTaken };

struct Outcome {
  double held_mib;
  double spares;
  double milliseconds;
  double tries;
  double released_mib;
};

// Allocates until not even the device's grain is left.
absl::Status Exhaust(Holdings& holdings, size_t limit) {
  for (size_t size = 256 * kMiB; size >= 2 * kMiB; size /= 2) {
    absl::Status status;
    while (status.ok() && holdings.bytes() + size <= limit) status = holdings.Push(size);
    if (!absl::IsResourceExhausted(status)) RETURN_IF_ERROR(status);
  }
  return absl::OkStatus();
}

// Does what a program can do: gives up some buffers after each refusal. Returns its tries.
absl::StatusOr<int> RecoverAtAPrice(Backend& backend, Holdings& holdings) {
  constexpr size_t kPrice = 64 * kMiB;
  constexpr int kMostTries = 20;
  for (int tries = 1;; ++tries) {
    const absl::Status status = backend.Recover();
    if (status.ok()) return tries;
    if (!absl::IsResourceExhausted(status) || tries == kMostTries || holdings.bytes() < kGiB) {
      return WithContext(status, absl::StrCat("try ", tries, " of Recover"));
    }
    for (const size_t goal = holdings.bytes() - kPrice; holdings.bytes() > goal;) holdings.Pop();
  }
}

absl::StatusOr<Outcome> FaultWhenFull(const Side& side, Spares spares) {
  ASSIGN_OR_RETURN(const std::unique_ptr<Backend> backend, side.backend.OpenAnother({}));
  ASSIGN_OR_RETURN(Holdings holdings, Holdings::Create(side, *backend, {.buffer_bytes = 2 * kMiB}));
  RETURN_IF_ERROR(side.AwaitQuiet());
  RETURN_IF_ERROR(Exhaust(holdings, side.scale.fill_bytes));
  RETURN_IF_ERROR(holdings.Fill());
  // No spare can start now, so the new worker has only the room that the lost one leaves.
  for (size_t i = 0; spares == Spares::kTaken && i < side.plan.spares; ++i) {
    const absl::Status taken = backend->TakeSpare();
    if (!absl::IsResourceExhausted(taken)) RETURN_IF_ERROR(taken);
  }
  const size_t held = holdings.bytes();
  ASSIGN_OR_RETURN(const size_t ready, backend->CountSpares());

  const double launched = NowMilliseconds();
  RETURN_IF_ERROR(holdings.Fault());
  ASSIGN_OR_RETURN(const int tries, RecoverAtAPrice(*backend, holdings));
  RETURN_IF_ERROR(holdings.FirstResult());
  const double answered = NowMilliseconds();
  RETURN_IF_ERROR(holdings.CheckAll());
  return Outcome{.held_mib = static_cast<double>(held) / kMiB,
                 .spares = static_cast<double>(ready),
                 .milliseconds = answered - launched,
                 .tries = static_cast<double>(tries),
                 .released_mib = static_cast<double>(held - holdings.bytes()) / kMiB};
}

}  // namespace

Figures FullCard(const Side& side) {
  std::vector<Samples> figures;
  for (const Spares spares : {Spares::kKept, Spares::kTaken}) {
    ASSIGN_OR_RETURN(const Outcome o, FaultWhenFull(side, spares));
    figures.insert(figures.end(),
                   {{o.milliseconds}, {o.held_mib}, {o.spares}, {o.tries}, {o.released_mib}});
    RETURN_IF_ERROR(side.AwaitQuiet());  // A spare needs the memory back.
  }
  return figures;
}

}  // namespace outboard::bench

// Solves Poisson's equation with a constant source, by the kernels of poisson.cu.

#include <algorithm>
#include <array>
#include <memory>
#include <numeric>
#include <vector>

#include "proto/base/status.h"
#include "tests/bench/poisson.h"
#include "tests/bench/workloads.h"

namespace outboard::bench {
namespace {

enum : size_t { kApply, kDot, kAdvance, kTurn };

class Solver {
 public:
  explicit Solver(const Side& side)
      : backend_(side.backend),
        width_(side.scale.solver_width),
        points_(width_ * width_),
        shape_{static_cast<uint32_t>(points_ / kSolverThreads), kSolverThreads} {}

  absl::Status SetUp(const Side& side) {
    ASSIGN_OR_RETURN(first_, side.Load("poisson", {"apply", "dot", "advance", "turn"}));
    for (auto* vector : {&x_, &r_, &p_, &q_}) {
      ASSIGN_OR_RETURN(*vector, backend_.Allocate(points_ * sizeof(double)));
    }
    for (auto* parts : {&pq_, &rr_.front(), &rr_.back()}) {
      ASSIGN_OR_RETURN(*parts, backend_.Allocate(shape_.blocks * sizeof(double)));
    }
    return absl::OkStatus();
  }

  // All launches from one read of the residual to the next.
  std::vector<Call> Round() const {
    std::vector<Call> calls;
    for (int i = 0; i < kIterationsPerRead; ++i) {
      const Memory &old_rr = *rr_[i % 2], &rr = *rr_[1 - i % 2];
      calls.insert(calls.end(), {{first_ + kApply, shape_, {*q_, *p_, width_}},
                                 {first_ + kDot, shape_, {*pq_, *p_, *q_}},
                                 {first_ + kAdvance, shape_, {*x_, *r_, *p_, *q_, old_rr, *pq_}},
                                 {first_ + kDot, shape_, {rr, *r_, *r_}},
                                 {first_ + kTurn, shape_, {*p_, *r_, rr, old_rr}}});
    }
    return calls;
  }

  // Returns the milliseconds from the first launch until the residual is small enough.
  absl::StatusOr<double> Solve(const Replay& run_round) {
    const std::vector<double> zeros(points_), source(points_, 1);
    RETURN_IF_ERROR(backend_.Write(*x_, std::as_bytes(std::span(zeros))));
    RETURN_IF_ERROR(backend_.Write(*r_, std::as_bytes(std::span(source))));
    RETURN_IF_ERROR(backend_.Write(*p_, std::as_bytes(std::span(source))));
    RETURN_IF_ERROR(backend_.Wait());
    std::vector<double> parts(shape_.blocks);

    const Stopwatch watch;
    RETURN_IF_ERROR(backend_.Launch(first_ + kDot, shape_, {*rr_[0], *r_, *r_}));
    for (int done = 0; done < kMostIterations; done += kIterationsPerRead) {
      RETURN_IF_ERROR(run_round());
      RETURN_IF_ERROR(backend_.Read(*rr_[0], std::as_writable_bytes(std::span(parts))));
      if (IsSmall(std::reduce(parts.begin(), parts.end()), points_)) break;
    }
    const double milliseconds = watch.elapsed().count() * 1e3;
    RETURN_IF_ERROR(Check());
    return milliseconds;
  }

  uint32_t checksum() const { return checksum_; }

 private:
  absl::Status Check() {
    std::vector<double> x(points_);
    RETURN_IF_ERROR(backend_.Read(*x_, std::as_writable_bytes(std::span(x))));
    const uint32_t checksum = ChecksumIfSolved(x, width_);
    if (checksum == 0) return absl::DataLossError("wrong result: the solution leaves a residual");
    const uint32_t before = std::exchange(checksum_, checksum);
    if (before == 0 || before == checksum) return absl::OkStatus();
    return absl::DataLossError("wrong result: two solutions differ");
  }

  Backend& backend_;
  const size_t width_, points_;
  const Shape shape_;
  KernelId first_ = kIncrement;
  std::unique_ptr<Memory> x_, r_, p_, q_, pq_;
  std::array<std::unique_ptr<Memory>, 2> rr_;  // The old and the new take turns.
  uint32_t checksum_ = 0;
};

}  // namespace

Figures Solve(const Side& side) {
  Solver solver(side);
  RETURN_IF_ERROR(solver.SetUp(side));
  const Replay launch_each = [&, calls = solver.Round()] {
    for (const Call& call : calls)
      RETURN_IF_ERROR(side.backend.LaunchWith(call.kernel, call.shape, call.arguments));
    return absl::OkStatus();
  };
  ASSIGN_OR_RETURN(const Samples times,
                   Sample(side.scale, [&] { return solver.Solve(launch_each); }));
  return std::vector<Samples>{times, {static_cast<double>(solver.checksum())}};
}

absl::StatusOr<Samples> TimeRecordedSolver(const Side& side) {
  Solver solver(side);
  RETURN_IF_ERROR(solver.SetUp(side));
  ASSIGN_OR_RETURN(const Replay replay, side.backend.Record(solver.Round()));
  return Sample(side.scale, [&] { return solver.Solve(replay); });
}

}  // namespace outboard::bench

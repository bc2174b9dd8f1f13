// How work is repeated and timed.

#ifndef OUTBOARD_TESTS_BENCH_SAMPLING_H_
#define OUTBOARD_TESTS_BENCH_SAMPLING_H_

#include <chrono>
#include <cstddef>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "tests/bench/plan.h"

namespace outboard::bench {

using Samples = std::vector<double>;

// How often to ask the server whether its spare workers are ready.
inline constexpr Seconds kPollInterval(0.01);

// Warms up, and then collects what `take` returns.
absl::StatusOr<Samples> Sample(const Scale& scale,
                               absl::FunctionRef<absl::StatusOr<double>()> take);

// On a clock that all processes share.
inline double NowMilliseconds() {
  return Seconds(std::chrono::steady_clock::now().time_since_epoch()).count() * 1e3;
}

class Stopwatch {
 public:
  Seconds elapsed() const { return std::chrono::steady_clock::now() - start_; }
  double MicrosecondsEach(int count) const { return elapsed().count() * 1e6 / count; }
  double GigabytesPerSecond(size_t bytes) const {
    return static_cast<double>(bytes) / 1e9 / elapsed().count();
  }

 private:
  std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
};

struct Summary {
  size_t samples;
  double min, p25, median, p75, max;
};

// `samples` is not empty.
double Quantile(Samples samples, double fraction);
Summary Summarize(const Samples& samples);

}  // namespace outboard::bench

#endif  // OUTBOARD_TESTS_BENCH_SAMPLING_H_

// How much work is done, and how it is repeated and timed.

#ifndef OUTBOARD_TESTS_BENCH_SAMPLING_H_
#define OUTBOARD_TESTS_BENCH_SAMPLING_H_

#include <chrono>
#include <cstddef>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"

namespace outboard::bench {

using Seconds = std::chrono::duration<double>;
using Samples = std::vector<double>;

struct Scale {
  Seconds warm_up;     // At least one sample is thrown away, however long it takes.
  Seconds sampling;    // Checks count towards this.
  size_t min_samples;  // Taken even after that time, unless they are very slow.
  int batch;           // Calls in one sample. Far fewer than a stream queues (about 1,000).
  int sustained;       // Launches in one sample. Several times what a stream queues.
  size_t copy_bytes;
  Seconds idle;
};

inline constexpr Scale kFull = {.warm_up = Seconds(0.05),
                                .sampling = Seconds(0.2),
                                .min_samples = 5,
                                .batch = 100,
                                .sustained = 4000,
                                .copy_bytes = size_t{256} << 20,
                                .idle = Seconds(1)};

// Enough to see that everything works.
inline constexpr Scale kQuick = {.warm_up = Seconds(0),
                                 .sampling = Seconds(0),
                                 .min_samples = 3,
                                 .batch = 10,
                                 .sustained = 200,
                                 .copy_bytes = size_t{4} << 20,
                                 .idle = Seconds(0.1)};

// Warms up, and then collects what `take` returns.
absl::StatusOr<Samples> Sample(const Scale& scale,
                               absl::FunctionRef<absl::StatusOr<double>()> take);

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
Summary Summarize(Samples samples);

}  // namespace outboard::bench

#endif  // OUTBOARD_TESTS_BENCH_SAMPLING_H_

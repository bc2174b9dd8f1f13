#include "tests/bench/sampling.h"

#include <algorithm>
#include <cmath>

#include "proto/base/status.h"

namespace outboard::bench {

absl::StatusOr<Samples> Sample(const Scale& scale,
                               absl::FunctionRef<absl::StatusOr<double>()> take) {
  constexpr size_t kMaxSamples = 2000;  // More would not move a median.

  const Stopwatch warming;
  do {
    RETURN_IF_ERROR(take().status());
  } while (warming.elapsed() < scale.warm_up);

  Samples samples;
  const Stopwatch sampling;
  while (samples.size() < scale.min_samples ||
         (sampling.elapsed() < scale.sampling && samples.size() < kMaxSamples)) {
    ASSIGN_OR_RETURN(const double sample, take());
    samples.push_back(sample);
  }
  return samples;
}

Summary Summarize(Samples samples) {
  std::sort(samples.begin(), samples.end());
  const auto quantile = [&](double fraction) {
    const double rank = fraction * static_cast<double>(samples.size() - 1);
    return std::lerp(samples[static_cast<size_t>(std::floor(rank))],
                     samples[static_cast<size_t>(std::ceil(rank))], rank - std::floor(rank));
  };
  return {samples.size(), quantile(0), quantile(0.25), quantile(0.5), quantile(0.75), quantile(1)};
}

}  // namespace outboard::bench

#include "tests/bench/sampling.h"

#include <algorithm>
#include <cmath>

#include "proto/base/status.h"

namespace outboard::bench {
namespace {

bool Enough(const Scale& scale, size_t samples, Seconds elapsed) {
  // Samples that take this long, as some do over gRPC, would take up most of the run.
  if (elapsed >= Seconds(1) && samples >= 3) return true;
  if (samples >= 2000) return true;  // More would not move a median.
  return elapsed >= scale.sampling && samples >= scale.min_samples;
}

}  // namespace

absl::StatusOr<Samples> Sample(const Scale& scale,
                               absl::FunctionRef<absl::StatusOr<double>()> take) {
  const Stopwatch warming;
  do {
    RETURN_IF_ERROR(take().status());
  } while (warming.elapsed() < scale.warm_up);

  Samples samples;
  const Stopwatch sampling;
  while (!Enough(scale, samples.size(), sampling.elapsed())) {
    ASSIGN_OR_RETURN(const double sample, take());
    samples.push_back(sample);
  }
  return samples;
}

double Quantile(Samples samples, double fraction) {
  std::sort(samples.begin(), samples.end());
  const double rank = fraction * static_cast<double>(samples.size() - 1);
  return std::lerp(samples[static_cast<size_t>(std::floor(rank))],
                   samples[static_cast<size_t>(std::ceil(rank))], rank - std::floor(rank));
}

Summary Summarize(const Samples& samples) {
  const auto at = [&](double fraction) { return Quantile(samples, fraction); };
  return {samples.size(), at(0), at(0.25), at(0.5), at(0.75), at(1)};
}

}  // namespace outboard::bench

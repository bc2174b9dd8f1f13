#include "tests/bench/output.h"

#include <cstdio>
#include <cstdlib>

namespace outboard::bench {

void PrintSamples(const std::string& id, const Samples& samples) {
  std::fputs(id.c_str(), stdout);
  for (const double sample : samples) std::printf(" %.17g", sample);
  std::putchar('\n');
}

int PrintOutcome(const absl::Status& status) {
  if (!status.ok()) std::printf("%s%s", kFailure, std::string(status.message()).c_str());
  return static_cast<int>(status.code());
}

void Announce(const std::string& side, const std::string& id, const Samples& samples) {
  std::fprintf(stderr, "Measured %s: %s %.4g\n", id.c_str(), side.c_str(), Quantile(samples, 0.5));
}

void Announce(const std::string& id, const Samples& samples) {
  if (const char* const side = std::getenv(kSideVariable)) Announce(side, id, samples);
}

}  // namespace outboard::bench

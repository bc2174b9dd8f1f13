// What the process of a side prints. SideProcess reads its standard output.

#ifndef OUTBOARD_TESTS_BENCH_OUTPUT_H_
#define OUTBOARD_TESTS_BENCH_OUTPUT_H_

#include <string>

#include "absl/status/status.h"
#include "tests/bench/sampling.h"

namespace outboard::bench {

// A side that fails prints this and its message last, and exits with its absl::StatusCode.
inline constexpr char kFailure[] = "failed: ";

// outboard-bench tells each side its name in this environment variable.
inline constexpr char kSideVariable[] = "OUTBOARD_BENCH_SIDE";

void PrintSamples(const std::string& id, const Samples& samples);

// Prints a failure, and returns the exit code for `status`.
int PrintOutcome(const absl::Status& status);

// Prints the median on standard error, so that a run that is cut off before its report still gives
// figures. The second form is for the process of a side.
void Announce(const std::string& side, const std::string& id, const Samples& samples);
void Announce(const std::string& id, const Samples& samples);

}  // namespace outboard::bench

#endif  // OUTBOARD_TESTS_BENCH_OUTPUT_H_

// Each side of the comparison is a fresh process, and only one exists at a time. This is both ends
// of that: a side prints one line for each metric, its id and then its samples.

#ifndef OUTBOARD_TESTS_BENCH_SIDE_H_
#define OUTBOARD_TESTS_BENCH_SIDE_H_

#include <map>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "tests/bench/backend.h"
#include "tests/bench/sampling.h"

namespace outboard::bench {

using Results = std::map<std::string, Summary>;  // By metric.

// Runs `command` with the size of the run as one more argument.
absl::StatusOr<Results> RunSide(std::vector<std::string> command, bool quick);

using OpenBackend = absl::StatusOr<std::unique_ptr<Backend>> (*)(std::span<char*> arguments);

// The main() of such a command. `open` gets one argument for each word of `parameters`.
int SideMain(int argc, char** argv, const std::vector<std::string>& parameters, OpenBackend open);

}  // namespace outboard::bench

#endif  // OUTBOARD_TESTS_BENCH_SIDE_H_

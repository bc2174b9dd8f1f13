// Each side of the comparison is a fresh process, and only one runs at a time. This is both ends of
// that: a side is given tasks, and prints one line for each result, its id and then its samples.

#ifndef OUTBOARD_TESTS_BENCH_SIDE_H_
#define OUTBOARD_TESTS_BENCH_SIDE_H_

#include <map>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "tests/bench/backend.h"
#include "tests/bench/plan.h"
#include "tests/bench/sampling.h"

namespace outboard::bench {

using Results = std::map<std::string, Samples>;

// Runs `command` with the plan and the tasks as further arguments, until it has been reaped. A task
// is the name of a workload, or one of processes.h. `input`, if given, is its standard input.
absl::StatusOr<Results> RunSide(std::vector<std::string> command, const Plan& plan,
                                const std::vector<std::string>& tasks, int input = -1);

// What a task has to work with.
struct Side {
  // These wait until the server has its spare workers back; the second, a little more.
  absl::Status AwaitSpares() const;
  absl::Status AwaitQuiet() const;

  Backend& backend;
  Plan plan;
  Scale scale;
  std::vector<std::string> command;  // For RunSide: another process like this one.
  std::string module_image;          // Of kernels/bench.cu.
};

using OpenBackend = absl::StatusOr<std::unique_ptr<Backend>> (*)(std::span<char*> arguments,
                                                                 const std::string& module_image);

// The main() of such a command. It takes an argument for each word of `parameters`, which `open`
// gets, and then the path of the module.
int SideMain(int argc, char** argv, const std::vector<std::string>& parameters, OpenBackend open);

}  // namespace outboard::bench

#endif  // OUTBOARD_TESTS_BENCH_SIDE_H_

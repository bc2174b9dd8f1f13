// Each side of the comparison is a fresh process. This is both ends of that: a side is given tasks,
// and prints one line for each result, its id and then its samples.

#ifndef OUTBOARD_TESTS_BENCH_SIDE_H_
#define OUTBOARD_TESTS_BENCH_SIDE_H_

#include <sys/types.h>

#include <cstdio>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "tests/bench/backend.h"
#include "tests/bench/plan.h"
#include "tests/bench/sampling.h"

namespace outboard::bench {

using Results = std::map<std::string, Samples>;

// A side that has been started. Unless it has been finished, it is killed.
class SideProcess {
 public:
  // Starts `command` with the plan and the tasks as further arguments. A task is the name of a
  // workload, or one of processes.h. `input`, if given, is its standard input, and `environment`
  // has NAME=value in place of ours.
  static absl::StatusOr<SideProcess> Start(std::vector<std::string> command, const Plan& plan,
                                           const std::vector<std::string>& tasks, int input = -1,
                                           const std::vector<std::string>& environment = {});

  SideProcess(SideProcess&& other) noexcept
      : program_(std::move(other.program_)),
        output_(std::move(other.output_)),
        pid_(std::exchange(other.pid_, 0)) {}
  ~SideProcess();

  // Waits until it has been reaped. Call it at most once.
  absl::StatusOr<Results> Finish();

 private:
  SideProcess() = default;

  std::string program_;
  // A file, unlike a pipe, needs no reader to wake while the side is measuring.
  std::unique_ptr<std::FILE, int (*)(std::FILE*)> output_{std::tmpfile(), std::fclose};
  pid_t pid_ = 0;
};

// Starts one, and finishes it.
absl::StatusOr<Results> RunSide(std::vector<std::string> command, const Plan& plan,
                                const std::vector<std::string>& tasks, int input = -1);

// Waits until the server has its spare workers back.
absl::Status AwaitSpares(const Plan& plan, absl::FunctionRef<absl::StatusOr<size_t>()> count);

// What a task has to work with.
struct Side {
  // These wait until the server has its spare workers back; the second, a little more.
  absl::Status AwaitSpares() const;
  absl::Status AwaitQuiet() const;

  // The image of the module that was built from kernels/NAME.cu.
  absl::StatusOr<std::string> ReadImage(const std::string& name) const;
  // Loads that module. See Backend::LoadKernels.
  absl::StatusOr<KernelId> Load(const std::string& name,
                                const std::vector<std::string>& kernels) const;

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

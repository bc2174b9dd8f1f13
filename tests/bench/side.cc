#include "tests/bench/side.h"

#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <cstdio>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <sstream>
#include <thread>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "proto/base/status.h"
#include "proto/base/text.h"
#include "proto/os/spawn.h"
#include "tests/bench/output.h"
#include "tests/bench/processes.h"
#include "tests/bench/workloads.h"

namespace outboard::bench {
namespace {

absl::StatusOr<Results> RunWorkload(const Side& side, const Workload& workload) {
  // This process or the last workload has just taken a spare, and the next one is starting.
  RETURN_IF_ERROR(side.AwaitSpares());
  const Figures figures = workload.run(side);
  if (!figures.ok()) return WithContext(figures.status(), workload.name);
  Results results;
  for (size_t i = 0; i < workload.metrics.size(); ++i) {
    if (figures->at(i).empty()) continue;
    Announce(workload.metrics[i].id, figures->at(i));
    results[workload.metrics[i].id] = figures->at(i);
  }
  return results;
}

absl::StatusOr<Results> RunTask(const Side& side, const std::string& task) {
  if (auto results = RunChildTask(side, task)) return *std::move(results);
  if (task == kGlobalTask) return TimeLaunchesAroundGlobal(side);
  for (const Workload& workload : Workloads(side.plan)) {
    if (workload.name == task && workload.run != nullptr) return RunWorkload(side, workload);
  }
  return absl::InvalidArgumentError("there is no task " + Quote(task));
}

absl::StatusOr<std::string> ReadModule(const std::string& path) {
  std::ostringstream image;
  if (image << std::ifstream(path, std::ios::binary).rdbuf()) return image.str();
  return absl::NotFoundError("cannot read " + path);
}

// `command` ends with the module's path.
absl::Status RunTasks(OpenBackend open, std::span<char*> command, const Plan& plan,
                      std::span<char*> tasks) {
  ASSIGN_OR_RETURN(const std::string image, ReadModule(command.back()));
  ASSIGN_OR_RETURN(const std::unique_ptr<Backend> backend, open(command.subspan(1), image));
  const Side side{*backend, plan, ScaleOf(plan), {command.begin(), command.end()}, image};
  for (const char* task : tasks) {
    ASSIGN_OR_RETURN(const Results results, RunTask(side, task));
    for (const auto& [id, samples] : results) PrintSamples(id, samples);
  }
  return absl::OkStatus();
}

absl::StatusOr<Results> Parse(const std::string& output) {
  Results results;
  for (const absl::string_view line : absl::StrSplit(output, '\n', absl::SkipEmpty())) {
    const std::vector<std::string> words = absl::StrSplit(line, ' ');
    Samples samples(words.size() - 1);
    bool valid = !samples.empty();
    for (size_t i = 0; i < samples.size(); ++i)
      valid &= absl::SimpleAtod(words[i + 1], &samples[i]);
    if (!valid) return absl::InternalError("expected samples, got " + Quote(std::string(line)));
    results.emplace(words[0], std::move(samples));
  }
  return results;
}

}  // namespace

absl::StatusOr<SideProcess> SideProcess::Start(std::vector<std::string> command, const Plan& plan,
                                               const std::vector<std::string>& tasks, int input,
                                               const std::vector<std::string>& environment) {
  SideProcess process;
  if (!process.output_) return SystemError(errno, "cannot make a temporary file");
  process.program_ = command[0];
  command.push_back(plan.ToWord());
  command.insert(command.end(), tasks.begin(), tasks.end());

  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, fileno(process.output_.get()), STDOUT_FILENO);
  if (input >= 0) posix_spawn_file_actions_adddup2(&actions, input, STDIN_FILENO);
  const absl::StatusOr<pid_t> pid = ipc::SpawnWith(command, environment, actions, nullptr);
  posix_spawn_file_actions_destroy(&actions);
  ASSIGN_OR_RETURN(process.pid_, pid);
  return process;
}

SideProcess::~SideProcess() {
  if (pid_ == 0) return;
  kill(pid_, SIGKILL);
  TEMP_FAILURE_RETRY(waitpid(pid_, nullptr, 0));
}

absl::StatusOr<Results> SideProcess::Finish() {
  const pid_t pid = std::exchange(pid_, 0);
  int wait_status = 0;
  if (TEMP_FAILURE_RETRY(waitpid(pid, &wait_status, 0)) < 0) {
    return SystemError(errno, "cannot wait for " + program_);
  }
  if (WIFSIGNALED(wait_status)) {
    return absl::InternalError(
        absl::StrCat(program_, " was ended by signal ", WTERMSIG(wait_status)));
  }
  if (std::fseek(output_.get(), 0, SEEK_SET) != 0) {
    return SystemError(errno, "cannot read a temporary file");
  }
  std::string output;
  for (int c = 0; (c = std::getc(output_.get())) != EOF;) output.push_back(static_cast<char>(c));

  const int code = WEXITSTATUS(wait_status);
  if (code == 0) return Parse(output);
  if (code == 127) return absl::NotFoundError(program_ + " lacks a library");
  const size_t failure = output.find(kFailure);
  if (failure == std::string::npos) {
    return absl::InternalError(absl::StrCat(program_, " exited with ", code));
  }
  return absl::Status(static_cast<absl::StatusCode>(code),
                      output.substr(failure + std::strlen(kFailure)));
}

absl::StatusOr<Results> RunSide(std::vector<std::string> command, const Plan& plan,
                                const std::vector<std::string>& tasks, int input) {
  ASSIGN_OR_RETURN(SideProcess process, SideProcess::Start(std::move(command), plan, tasks, input));
  return process.Finish();
}

absl::Status AwaitSpares(const Plan& plan, absl::FunctionRef<absl::StatusOr<size_t>()> count) {
  constexpr Seconds kPatience(60);
  // Half of the planned ones may have been for groups, and have gone with the device's last group.
  constexpr Seconds kPatienceForGroups(5);
  for (const Stopwatch waiting;; std::this_thread::sleep_for(kPollInterval)) {
    ASSIGN_OR_RETURN(const size_t ready, count());
    if (ready >= plan.spares ||
        (2 * ready == plan.spares && waiting.elapsed() > kPatienceForGroups)) {
      return absl::OkStatus();
    }
    if (waiting.elapsed() > kPatience) {
      return absl::DeadlineExceededError(
          absl::StrCat("after ", kPatience.count(), " s, the server has only ", ready, " of its ",
                       plan.spares, " spare workers back; is the device full?"));
    }
  }
}

absl::Status Side::AwaitSpares() const {
  if (backend.is_native()) return absl::OkStatus();
  return bench::AwaitSpares(plan, [this] { return backend.CountSpares(); });
}

absl::StatusOr<std::string> Side::ReadImage(const std::string& name) const {
  std::filesystem::path path = command.back();
  return ReadModule(path.replace_filename(name + (plan.gpu ? ".fatbin" : ".cpu.so")));
}

absl::StatusOr<KernelId> Side::Load(const std::string& name,
                                    const std::vector<std::string>& kernels) const {
  ASSIGN_OR_RETURN(const std::string image, ReadImage(name));
  return backend.LoadKernels(image, kernels);
}

absl::Status Side::AwaitQuiet() const {
  RETURN_IF_ERROR(AwaitSpares());
  std::this_thread::sleep_for(scale.settle);
  return absl::OkStatus();
}

int SideMain(int argc, char** argv, const std::vector<std::string>& parameters, OpenBackend open) {
  const std::span<char*> words(argv, argc);
  const size_t plan_at = parameters.size() + 2;
  const std::optional<Plan> plan =
      words.size() > plan_at ? Plan::FromWord(words[plan_at]) : std::nullopt;
  if (!plan) {
    std::fprintf(stderr, "usage: %s %s MODULE PLAN TASK...\nThis is a part of `outboard bench`.\n",
                 argv[0], absl::StrJoin(parameters, " ").c_str());
    return 2;
  }
  return PrintOutcome(RunTasks(open, words.first(plan_at), *plan, words.subspan(plan_at + 1)));
}

}  // namespace outboard::bench

#include "tests/bench/side.h"

#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <cstring>
#include <fstream>
#include <sstream>
#include <thread>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "proto/base/status.h"
#include "proto/base/text.h"
#include "tests/bench/processes.h"
#include "tests/bench/workloads.h"

namespace outboard::bench {
namespace {

// A side that fails prints this and its message last, and exits with its absl::StatusCode.
constexpr char kFailure[] = "failed: ";

absl::StatusOr<Results> RunWorkload(const Side& side, const Workload& workload) {
  // This process or the last workload has just taken a spare, and the next one is starting.
  RETURN_IF_ERROR(side.AwaitSpares());
  const Figures figures = workload.run(side);
  if (!figures.ok()) return WithContext(figures.status(), workload.name);
  Results results;
  for (size_t i = 0; i < workload.metrics.size(); ++i) {
    if (!figures->at(i).empty()) results[workload.metrics[i].id] = figures->at(i);
  }
  return results;
}

absl::StatusOr<Results> RunTask(const Side& side, const std::string& task) {
  if (auto results = RunChildTask(side, task)) return *std::move(results);
  for (const Workload& workload : Workloads(side.plan)) {
    if (workload.name == task) return RunWorkload(side, workload);
  }
  return absl::InvalidArgumentError("there is no task " + Quote(task));
}

// `command` ends with the module's path.
absl::Status RunTasks(OpenBackend open, std::span<char*> command, const Plan& plan,
                      std::span<char*> tasks) {
  std::ostringstream image;
  if (!(image << std::ifstream(command.back(), std::ios::binary).rdbuf())) {
    return absl::NotFoundError(absl::StrCat("cannot read ", command.back()));
  }
  ASSIGN_OR_RETURN(const std::unique_ptr<Backend> backend, open(command.subspan(1), image.str()));
  const Side side{*backend, plan, ScaleOf(plan), {command.begin(), command.end()}, image.str()};
  for (const char* task : tasks) {
    ASSIGN_OR_RETURN(const Results results, RunTask(side, task));
    for (const auto& [id, samples] : results) {
      std::fputs(id.c_str(), stdout);
      for (const double sample : samples) std::printf(" %.17g", sample);
      std::putchar('\n');
    }
  }
  return absl::OkStatus();
}

struct Outcome {
  int wait_status = 0;
  std::string output;
};

absl::StatusOr<Outcome> Run(std::vector<std::string>& command, int input) {
  // A file, unlike a pipe, needs no reader to wake while the side is measuring.
  std::FILE* const file = std::tmpfile();
  if (file == nullptr) return SystemError(errno, "cannot make a temporary file");
  const absl::Cleanup close_file = [file] { std::fclose(file); };

  std::vector<char*> argv(command.size() + 1);
  for (size_t i = 0; i < command.size(); ++i) argv[i] = command[i].data();
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, fileno(file), STDOUT_FILENO);
  if (input >= 0) posix_spawn_file_actions_adddup2(&actions, input, STDIN_FILENO);
  pid_t pid = 0;
  const int error = posix_spawn(&pid, argv[0], &actions, nullptr, argv.data(), environ);
  posix_spawn_file_actions_destroy(&actions);
  if (error != 0) return SystemError(error, "cannot start " + command[0]);

  Outcome outcome;
  if (TEMP_FAILURE_RETRY(waitpid(pid, &outcome.wait_status, 0)) < 0) {
    return SystemError(errno, "cannot wait for " + command[0]);
  }
  if (std::fseek(file, 0, SEEK_SET) != 0) return SystemError(errno, "cannot read a temporary file");
  for (int c = 0; (c = std::getc(file)) != EOF;) outcome.output.push_back(static_cast<char>(c));
  return outcome;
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

absl::StatusOr<Results> RunSide(std::vector<std::string> command, const Plan& plan,
                                const std::vector<std::string>& tasks, int input) {
  command.push_back(plan.ToWord());
  command.insert(command.end(), tasks.begin(), tasks.end());
  ASSIGN_OR_RETURN(const Outcome outcome, Run(command, input));
  if (WIFSIGNALED(outcome.wait_status)) {
    return absl::InternalError(
        absl::StrCat(command[0], " was ended by signal ", WTERMSIG(outcome.wait_status)));
  }
  const int code = WEXITSTATUS(outcome.wait_status);
  if (code == 0) return Parse(outcome.output);
  const size_t failure = outcome.output.find(kFailure);
  if (failure == std::string::npos) {
    return absl::InternalError(absl::StrCat(command[0], " exited with ", code));
  }
  return absl::Status(static_cast<absl::StatusCode>(code),
                      outcome.output.substr(failure + std::strlen(kFailure)));
}

absl::Status Side::AwaitSpares() const {
  constexpr Seconds kPatience(60);
  for (const Stopwatch waiting; !backend.is_native(); std::this_thread::sleep_for(kPollInterval)) {
    ASSIGN_OR_RETURN(const size_t ready, backend.CountSpares());
    if (ready >= plan.spares) break;
    if (waiting.elapsed() > kPatience) {
      return absl::DeadlineExceededError(
          absl::StrCat("after ", kPatience.count(), " s, the server has only ", ready, " of its ",
                       plan.spares, " spare workers back; is the device full?"));
    }
  }
  return absl::OkStatus();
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
  const absl::Status status =
      RunTasks(open, words.first(plan_at), *plan, words.subspan(plan_at + 1));
  if (!status.ok()) std::printf("%s%s", kFailure, std::string(status.message()).c_str());
  return static_cast<int>(status.code());
}

}  // namespace outboard::bench

#include "tests/bench/side.h"

#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <cstring>
#include <string_view>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "proto/base/status.h"
#include "proto/base/text.h"
#include "tests/bench/workloads.h"

namespace outboard::bench {
namespace {

// A side that fails prints this and its message last, and exits with its absl::StatusCode.
constexpr char kFailure[] = "failed: ";

absl::Status PrintSamples(OpenBackend open, std::span<char*> arguments, const Scale& scale) {
  ASSIGN_OR_RETURN(const std::unique_ptr<Backend> backend, open(arguments));
  for (const Workload& workload : Workloads(scale)) {
    const Figures figures = workload.run(*backend, scale);
    if (!figures.ok()) return WithContext(figures.status(), workload.metrics[0].title);
    for (size_t i = 0; i < workload.metrics.size(); ++i) {
      if (figures->at(i).empty()) continue;
      std::printf("%s %s\n", workload.metrics[i].id.c_str(),
                  absl::StrJoin(figures->at(i), " ").c_str());
    }
  }
  return absl::OkStatus();
}

struct Outcome {
  int wait_status = 0;
  std::string output;
};

absl::StatusOr<Outcome> Run(std::vector<std::string>& command) {
  // A file, unlike a pipe, needs no reader to wake while the side is measuring.
  std::FILE* const file = std::tmpfile();
  if (file == nullptr) return SystemError(errno, "cannot make a temporary file");
  const absl::Cleanup close_file = [file] { std::fclose(file); };

  std::vector<char*> argv(command.size() + 1);
  for (size_t i = 0; i < command.size(); ++i) argv[i] = command[i].data();
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, fileno(file), STDOUT_FILENO);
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
    results.emplace(words[0], Summarize(samples));
  }
  return results;
}

}  // namespace

absl::StatusOr<Results> RunSide(std::vector<std::string> command, bool quick) {
  command.emplace_back(quick ? "quick" : "full");
  ASSIGN_OR_RETURN(const Outcome outcome, Run(command));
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

int SideMain(int argc, char** argv, const std::vector<std::string>& parameters, OpenBackend open) {
  const std::string_view size = argv[argc - 1];
  if (static_cast<size_t>(argc) != parameters.size() + 2 || (size != "quick" && size != "full")) {
    std::fprintf(stderr, "usage: %s %s quick|full\nThis is a part of `outboard bench`.\n", argv[0],
                 absl::StrJoin(parameters, " ").c_str());
    return 2;
  }
  const absl::Status status =
      PrintSamples(open, {argv + 1, parameters.size()}, size == "quick" ? kQuick : kFull);
  if (!status.ok()) std::printf("%s%s", kFailure, std::string(status.message()).c_str());
  return static_cast<int>(status.code());
}

}  // namespace outboard::bench

// outboard exec -- PROGRAM [ARG...]
//
// This process becomes the program, so signals and the exit code need no passing on.

#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "client/cli/commands.h"
#include "client/cli/exit_code.h"
#include "client/cli/files.h"
#include "client/cli/parse.h"
#include "client/cli/status_macros.h"
#include "client/cli/text.h"
#include "outboard/server.h"

namespace outboard::cli {
namespace {

std::string Variable(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

void Set(const char* variable, const std::string& value) {
  setenv(variable, value.c_str(), /*replace=*/1);
}

absl::Status SetLimits(const Flags& flags) {
  if (flags.memory_limit.has_value()) {
    ASSIGN_OR_RETURN(const uint64_t bytes, ParseSize("--memory-limit", *flags.memory_limit));
    Set("OUTBOARD_MEMORY_LIMIT", absl::StrCat(bytes));
  }
  ASSIGN_OR_RETURN(const double seconds, ParseSeconds("--time-limit", flags.time_limit));
  if (seconds < 0.01) return UsageError("--time-limit must be at least 0.01 seconds");
  if (std::isfinite(seconds))
    Set("OUTBOARD_TIME_LIMIT_MS", absl::StrCat(std::llround(std::min(1000 * seconds, 4e9))));
  if (!flags.priority.empty()) Set("OUTBOARD_PRIORITY", flags.priority);
  if (flags.verbose) Set("OUTBOARD_VERBOSE", "1");
  return absl::OkStatus();
}

absl::Status PutDropInFirst() {
  ASSIGN_OR_RETURN(const std::filesystem::path library, FindInTree("lib/outboard/libcuda.so.1"));
  const std::string folder = library.parent_path();
  if (folder.find_first_of(":;$") != std::string::npos) {
    return absl::FailedPreconditionError(absl::StrCat(
        "LD_LIBRARY_PATH cannot name ", folder, "; move Outboard to a folder without : ; or $"));
  }
  const std::string others = Variable("LD_LIBRARY_PATH");
  Set("LD_LIBRARY_PATH", others.empty() ? folder : absl::StrCat(folder, ":", others));
  return absl::OkStatus();
}

// The library says nothing of this, and the program may fall back to the CPU without a word.
void WarnIfNoDevice() {
  const std::string address = Variable("OUTBOARD_SERVER");
  if (address == "private") return;
  // The program may change its folder.
  std::error_code ignored;
  if (const std::string whole = std::filesystem::absolute(address, ignored);
      !address.empty() && whole.size() <= 107 &&
      (address.find_first_of(":,") == std::string::npos || std::filesystem::exists(whole, ignored)))
    Set("OUTBOARD_SERVER", whole);
  const Deadline soon = std::chrono::seconds(1);
  const absl::StatusOr<Server> server = Server::Connect("", soon);
  const absl::Status status = server.ok() ? server->ListDevices(soon).status() : server.status();
  if (status.ok() || absl::IsDeadlineExceeded(status)) return;
  std::fprintf(stderr, "outboard: the program will find no device: %s\n",
               PrintableLines(status.message(), 2).c_str());
}

}  // namespace

absl::Status ExecCommand(const Flags& flags) {
  if (flags.arguments.empty())
    return UsageError("exec needs a program: outboard exec -- PROGRAM [ARG...]");
  RETURN_IF_ERROR(SetLimits(flags));
  RETURN_IF_ERROR(PutDropInFirst());
  WarnIfNoDevice();
  return Become(flags.arguments);
}

}  // namespace outboard::cli

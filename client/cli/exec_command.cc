// outboard exec -- PROGRAM [ARG...]
//
// This process becomes the program, so signals and the exit code need no passing on.

#include <cmath>
#include <cstdlib>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "client/cli/commands.h"
#include "client/cli/exit_code.h"
#include "client/cli/files.h"
#include "client/cli/parse.h"
#include "client/cli/status_macros.h"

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

// The program may change its folder.
void MakeSocketAbsolute() {
  const std::string address = Variable("OUTBOARD_SERVER");
  if (address.empty() || address == "private") return;
  std::error_code ignored;
  if (const std::string whole = std::filesystem::absolute(address, ignored);
      whole.size() <= 107 &&
      (address.find_first_of(":,") == std::string::npos || std::filesystem::exists(whole, ignored)))
    Set("OUTBOARD_SERVER", whole);
}

}  // namespace

absl::Status ExecCommand(const Flags& flags) {
  if (flags.arguments.empty())
    return UsageError("exec needs a program: outboard exec -- PROGRAM [ARG...]");
  RETURN_IF_ERROR(SetLimits(flags));
  RETURN_IF_ERROR(PutDropInFirst());
  MakeSocketAbsolute();
  // Or else the program may fall back to the CPU without a word.
  Set("OUTBOARD_EXPLAIN", "1");
  return Become(flags.arguments);
}

}  // namespace outboard::cli

// outboard exec -- PROGRAM [ARG...]
//
// This process becomes the program, so signals and the exit code need no passing on.

#include <cstdlib>
#include <filesystem>
#include <string>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "client/cli/check/check.h"
#include "client/cli/commands.h"
#include "client/cli/exit_code.h"
#include "client/cli/files.h"
#include "client/cli/parse.h"
#include "proto/base/drop_in_paths.h"
#include "proto/base/status_macros.h"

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
  if (flags.time_limit.has_value()) {
    ASSIGN_OR_RETURN(const auto limit, ParsePeriod("--time-limit", *flags.time_limit));
    Set("OUTBOARD_TIME_LIMIT_MS", absl::StrCat(limit.count()));
  }
  if (!flags.priority.empty()) Set("OUTBOARD_PRIORITY", flags.priority);
  if (flags.recover) Set("OUTBOARD_RECOVER", "1");
  if (flags.verbose) Set("OUTBOARD_VERBOSE", "1");
  return absl::OkStatus();
}

bool Exists(const std::string& path) {
  std::error_code ignored;
  return std::filesystem::exists(path, ignored);
}

void Append(const char* variable, const std::string& entry) {
  const std::string others = Variable(variable);
  Set(variable, others.empty() ? entry : absl::StrCat(others, ":", entry));
}

// With an audit module, glibc sizes static thread-local storage before it has seen the program's
// libraries. Those must then fit into a reserve, which by default is too small for jemalloc. The
// reserve comes out of each thread's stack, and the smallest stack has 16 KiB.
void ReserveThreadLocalStorage() {
  constexpr char kTunable[] = "glibc.rtld.optional_static_tls=";
  if (!absl::StrContains(Variable("GLIBC_TUNABLES"), kTunable))
    Append("GLIBC_TUNABLES", absl::StrCat(kTunable, 4096));
}

absl::Status UseDropIns() {
  ASSIGN_OR_RETURN(const std::filesystem::path module, FindInTree("lib/outboard/loader.so"));
  const std::string folder = module.parent_path();
  if (folder.find_first_of(":;$") != std::string::npos) {
    return absl::FailedPreconditionError(absl::StrCat(
        "LD_LIBRARY_PATH cannot name ", folder, "; move Outboard to a folder without : ; or $"));
  }
  RemoveDropInsFromEnvironment();  // This may run under another `exec`.
  // The module alone would do for loading. But compilers and build tools look for libcuda.so there.
  const std::string others = Variable("LD_LIBRARY_PATH");
  Set("LD_LIBRARY_PATH", others.empty() ? folder : absl::StrCat(folder, ":", others));

  // A 32-bit child needs a module of its own kind, or it prints an error.
  const bool by_platform = Exists("/lib/ld-linux.so.2") && Exists(folder + "/loader-x86_64.so");
  Append("LD_AUDIT", by_platform ? folder + "/loader-$PLATFORM.so" : module.string());
  ReserveThreadLocalStorage();
  return absl::OkStatus();
}

std::string Absolute(const std::string& path) {
  std::error_code error;
  const std::string whole = std::filesystem::absolute(path, error);
  return error ? path : whole;
}

// It leaves what names no socket, or would be too long for one.
std::string AbsoluteAddress(const std::string& address) {
  if (address == "private" || (address.find(':') != std::string::npos && !Exists(address)))
    return address;
  const std::string whole = Absolute(address);
  return whole.size() <= 107 ? whole : address;
}

std::string AbsoluteAddresses(const std::string& text) {
  if (text.find(',') == std::string::npos || Exists(text)) return AbsoluteAddress(text);
  std::vector<std::string> list = absl::StrSplit(text, ',', absl::SkipWhitespace());
  for (std::string& each : list) {
    absl::StripAsciiWhitespace(&each);
    if (std::string whole = AbsoluteAddress(each); whole.find(',') == std::string::npos)
      each = std::move(whole);
  }
  return list.empty() ? text : absl::StrJoin(list, ",");
}

// The program may change its folder.
void MakePathsAbsolute() {
  if (const std::string servers = Variable("OUTBOARD_SERVER"); !servers.empty())
    Set("OUTBOARD_SERVER", AbsoluteAddresses(servers));
  if (const std::string folder = Variable("OUTBOARD_TLS"); !folder.empty())
    Set("OUTBOARD_TLS", Absolute(folder));
  if (const std::string driver = Variable("OUTBOARD_DRIVER");
      driver != "auto" && driver != "cpu" && Exists(driver))
    Set("OUTBOARD_DRIVER", Absolute(driver));
}

}  // namespace

absl::Status ExecCommand(const Flags& flags) {
  if (flags.arguments.empty())
    return UsageError("exec needs a program: outboard exec -- PROGRAM [ARG...]");
  RETURN_IF_ERROR(SetLimits(flags));
  RETURN_IF_ERROR(UseDropIns());
  if (flags.check) return CheckProgram(flags.arguments.front());
  MakePathsAbsolute();
  // Or else the program may fall back to the CPU without a word.
  Set("OUTBOARD_EXPLAIN", "1");
  return Become(flags.arguments);
}

}  // namespace outboard::cli

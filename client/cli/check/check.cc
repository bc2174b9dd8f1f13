#include "client/cli/check/check.h"

#include <cstdio>
#include <vector>

#include "absl/strings/str_cat.h"
#include "client/cli/check/loaded_files.h"
#include "client/cli/check/needs.h"
#include "client/cli/text.h"
#include "proto/base/status_macros.h"

namespace outboard::cli {
namespace {

void PrintIndented(int indent, const std::string& text) {
  std::printf("%*s%s\n", indent, "", PrintableLine(text).c_str());
}

void PrintNeeds(const FileNeeds& needs) {
  if (needs.obstacles.empty() && !needs.is_redirected) return;
  PrintIndented(0, needs.path);
  if (needs.is_redirected)
    PrintIndented(2, "Its static runtime will be redirected. Its code was searched for calls.");
  for (const auto& [obstacle, functions] : needs.obstacles) {
    PrintIndented(2, obstacle + (functions.empty() ? "." : ":"));
    for (const std::string& function : functions) PrintIndented(4, function);
  }
}

}  // namespace

absl::Status CheckProgram(const std::string& program) {
  ASSIGN_OR_RETURN(const LoadedFiles files, ListLoadedFiles(program));
  ASSIGN_OR_RETURN(std::vector<FileNeeds> all, FindNeeds(files.paths));
  if (all.empty() || all.front().path != files.paths.front())
    all.insert(all.begin(), {.path = files.paths.front()});
  for (const std::string& library : files.missing)
    all.front().obstacles["These libraries are not found"].insert(library);

  bool is_lacking = false;
  for (const FileNeeds& needs : all) {
    PrintNeeds(needs);
    is_lacking |= !needs.obstacles.empty();
  }
  if (!is_lacking) PrintIndented(0, "Outboard has all that the program and its libraries import.");
  PrintIndented(0,
                "This check does not see libraries or functions that are looked up at run time.");
  if (!is_lacking) return absl::OkStatus();
  return absl::FailedPreconditionError(absl::StrCat(program, " may not run, as listed above"));
}

}  // namespace outboard::cli

#include "client/cli/check/loaded_files.h"

#include <unistd.h>

#include <cstdlib>
#include <filesystem>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "client/cli/compile/workspace.h"
#include "client/cli/exit_code.h"
#include "client/cuda/loader/elf_file.h"
#include "proto/base/status_macros.h"

namespace outboard::cli {
namespace {

using cuda::loader::ElfFile;

absl::Status CannotCheck(const std::string& program, absl::string_view reason) {
  return absl::FailedPreconditionError(absl::StrCat("cannot check ", program, ": ", reason));
}

// Links are followed, because a program's $ORIGIN is the folder of its real file.
absl::StatusOr<std::string> Locate(const std::string& program) {
  std::filesystem::path path = program;
  std::error_code error;
  if (!absl::StrContains(program, '/')) {
    path.clear();
    for (const std::filesystem::path folder : SearchPath()) {
      if (path.empty() && std::filesystem::is_regular_file(folder / program, error) &&
          access((folder / program).c_str(), X_OK) == 0) {
        path = folder / program;
      }
    }
    if (path.empty()) return CannotCheck(program, "it is not in PATH");
  }
  path = std::filesystem::canonical(path, error);
  if (error) return CannotCheck(program, error.message());
  if (access(path.c_str(), R_OK) != 0) return ErrnoError("cannot check " + program);
  return path.string();
}

absl::Status CheckKindOfFile(const std::string& path) {
  const ElfFile file(path.c_str());
  if (file.header() == nullptr) {
    return CannotCheck(path,
                       "it is not a 64-bit ELF file; for a script, name the programs or shared "
                       "libraries that it uses");
  }
  const Elf64_Dyn* const flags = file.FindDynamic(DT_FLAGS_1);
  const bool is_program =
      file.header()->e_type == ET_EXEC || (flags != nullptr && (flags->d_un.d_val & DF_1_PIE) != 0);
  if (is_program && file.FindSegment(PT_INTERP) == nullptr)
    return CannotCheck(path, "it is linked with -static, so exec has no effect on it");
  if (file.FindDynamic(DT_AUDIT) != nullptr || file.FindDynamic(DT_DEPAUDIT) != nullptr)
    return CannotCheck(path, "it names an audit module, which listing its libraries would run");
  return absl::OkStatus();
}

// The loader that a program names could be any code, so this takes the one of this process.
absl::StatusOr<std::string> OwnDynamicLoader() {
  const ElfFile self("/proc/self/exe");
  const Elf64_Phdr* const segment = self.FindSegment(PT_INTERP);
  const auto name = segment != nullptr ? self.AtOffset<char>(segment->p_offset, segment->p_filesz)
                                       : std::span<const char>();
  if (name.empty()) return absl::FailedPreconditionError("cannot find the dynamic loader");
  return std::string(name.data(), name.size() - 1);
}

// A line is "NAME => PATH (ADDRESS)", "PATH (ADDRESS)" or "NAME => not found", after a tab.
void AddListedFile(absl::string_view line, LoadedFiles& files) {
  if (!absl::ConsumePrefix(&line, "\t")) return;
  if (absl::ConsumeSuffix(&line, " => not found")) {
    files.missing.emplace_back(line);
    return;
  }
  const size_t address = line.rfind(" (0x");
  if (address == absl::string_view::npos) return;
  line = line.substr(0, address);
  if (const size_t arrow = line.find(" => "); arrow != absl::string_view::npos)
    line.remove_prefix(arrow + 4);
  if (!absl::StartsWith(line, "linux-vdso")) files.paths.emplace_back(line);
}

}  // namespace

absl::StatusOr<LoadedFiles> ListLoadedFiles(const std::string& program) {
  ASSIGN_OR_RETURN(const std::string path, Locate(program));
  RETURN_IF_ERROR(CheckKindOfFile(path));
  ASSIGN_OR_RETURN(const std::string loader, OwnDynamicLoader());
  ASSIGN_OR_RETURN(const Workspace workspace, Workspace::Create());

  // As for ldd. With LD_WARN, the loader would relocate the files, which can run their code.
  setenv("LD_TRACE_LOADED_OBJECTS", "1", /*replace=*/1);
  for (const char* const variable : {"LD_WARN", "LD_VERBOSE", "LD_DEBUG", "OUTBOARD_VERBOSE"})
    unsetenv(variable);
  const auto outcome = workspace.Run({loader, path}, Workspace::RunIn::kUsersFolder);
  if (!outcome.ok()) return CannotCheck(path, outcome.status().message());
  if (!outcome->succeeded) return CannotCheck(path, absl::StripAsciiWhitespace(outcome->output));

  LoadedFiles files = {.paths = {path}};
  for (const absl::string_view line : absl::StrSplit(outcome->output, '\n'))
    AddListedFile(line, files);
  return files;
}

}  // namespace outboard::cli

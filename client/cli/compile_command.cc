// outboard compile FILE.cu -o MODULE [--target cpu|sm_XX]

#include <cstdint>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "client/cli/commands.h"
#include "client/cli/compile/compile.h"
#include "client/cli/exit_code.h"
#include "client/cli/parse.h"
#include "client/cli/status_macros.h"
#include "outboard/server.h"

namespace outboard::cli {
namespace {

absl::StatusOr<std::string> ArchitectureOf(uint32_t index) {
  ASSIGN_OR_RETURN(const Server server, Server::Connect());
  ASSIGN_OR_RETURN(const std::vector<DeviceInfo> devices, server.ListDevices());
  if (index < devices.size()) return devices[index].architecture;
  return absl::NotFoundError(
      absl::StrCat("there is no device ", index, "; the server has ", devices.size()));
}

absl::StatusOr<std::string> ChooseTarget(const Flags& flags) {
  ASSIGN_OR_RETURN(const uint32_t device, ParseUint32("--device", flags.device));
  if (!flags.target.empty()) {
    const absl::Status known = CheckTarget(flags.target);
    if (!known.ok()) return UsageError(known.message());
    return flags.target;
  }
  absl::StatusOr<std::string> architecture = ArchitectureOf(device);
  if (!absl::IsUnavailable(architecture.status())) return architecture;
  return absl::UnavailableError(
      absl::StrCat(architecture.status().message(),
                   "\nWith --target cpu or --target sm_XX, compiling needs no server."));
}

}  // namespace

absl::Status CompileCommand(const Flags& flags) {
  ASSIGN_OR_RETURN(const std::string target, ChooseTarget(flags));
  return Compile({.source = flags.file,
                  .output = flags.output,
                  .target = target,
                  .include_dirs = flags.include_dirs,
                  .defines = flags.defines});
}

}  // namespace outboard::cli

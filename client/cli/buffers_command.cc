// outboard buffers [--json]
// outboard buffers load NAME FILE [--replace] [--device DEVICE]
// outboard buffers remove NAME [--owner UID]

#include <cstdint>
#include <cstdlib>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "client/cli/commands.h"
#include "client/cli/exit_code.h"
#include "client/cli/files.h"
#include "client/cli/json.h"
#include "client/cli/parse.h"
#include "client/cli/status_macros.h"
#include "client/cli/text.h"
#include "outboard/server.h"

namespace outboard::cli {

absl::Status BuffersCommand(const Flags& flags) {
  ASSIGN_OR_RETURN(const Server server, Server::Connect());
  ASSIGN_OR_RETURN(const std::vector<PublishedInfo> buffers, server.ListPublished());
  if (flags.json) {
    absl::PrintF("%s\n", BuffersJson(buffers));
  } else if (buffers.empty()) {
    absl::PrintF("No published buffers.\n");
  } else {
    PrintBuffers(buffers);
  }
  return absl::OkStatus();
}

absl::Status LoadBufferCommand(const Flags& flags) {
  const char* const python = std::getenv("OUTBOARD_PYTHON");
  return Become({python != nullptr && *python != '\0' ? python : "python3", "-P", "-m",
                 "outboard._load", flags.buffer, flags.file, flags.device,
                 flags.replace ? "replace" : "keep"});
}

absl::Status RemoveBufferCommand(const Flags& flags) {
  uint32_t owner = kThisUser;
  if (flags.owner) {
    ASSIGN_OR_RETURN(owner, ParseUint32("--owner", *flags.owner));
    if (owner == kThisUser) return UsageError(absl::StrCat("--owner: ", owner, " is no user's id"));
  }
  ASSIGN_OR_RETURN(const Server server, Server::Connect());
  RETURN_IF_ERROR(server.RemovePublished(flags.buffer, owner));
  absl::PrintF("Removed \"%s\".\n", Printable(flags.buffer));
  return absl::OkStatus();
}

}  // namespace outboard::cli

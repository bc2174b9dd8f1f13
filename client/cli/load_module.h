// The MODULE of `outboard kernels` and `outboard run`.

#ifndef OUTBOARD_CLIENT_CLI_LOAD_MODULE_H_
#define OUTBOARD_CLIENT_CLI_LOAD_MODULE_H_

#include "absl/status/statusor.h"
#include "client/cli/commands.h"
#include "outboard/session.h"

namespace outboard::cli {

// Loads flags.file. If that is a .cu file, it is first compiled for the session's device.
absl::StatusOr<Module> LoadModule(const Session& session, const Flags& flags);

}  // namespace outboard::cli

#endif  // OUTBOARD_CLIENT_CLI_LOAD_MODULE_H_

// outboard exec --check -- PROGRAM

#ifndef OUTBOARD_CLIENT_CLI_CHECK_CHECK_H_
#define OUTBOARD_CLIENT_CLI_CHECK_CHECK_H_

#include <string>

#include "absl/status/status.h"

namespace outboard::cli {

// Prints what a program or shared library, and the libraries that it links, need and Outboard
// lacks. It fails if there is any such thing. The environment must already be that of `exec`.
absl::Status CheckProgram(const std::string& program);

}  // namespace outboard::cli

#endif  // OUTBOARD_CLIENT_CLI_CHECK_CHECK_H_

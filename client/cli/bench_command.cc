// outboard bench [ARG...]
//
// The benchmark is a program of its own because its native side loads the driver, which this one
// never does.

#include <unistd.h>

#include <string>
#include <vector>

#include "client/cli/commands.h"
#include "client/cli/exit_code.h"
#include "client/cli/files.h"
#include "client/cli/status_macros.h"

namespace outboard::cli {

absl::Status BenchCommand(const Flags& flags) {
  ASSIGN_OR_RETURN(std::string program, FindInTree("bin/outboard-bench"));
  std::vector<std::string> arguments = flags.arguments;
  std::vector<char*> argv = {program.data()};
  for (std::string& argument : arguments) argv.push_back(argument.data());
  argv.push_back(nullptr);

  const std::string what = "cannot run " + program;
  execv(program.c_str(), argv.data());
  return SystemError(what);
}

}  // namespace outboard::cli

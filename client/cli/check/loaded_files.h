// Which files the dynamic loader would load for a program.

#ifndef OUTBOARD_CLIENT_CLI_CHECK_LOADED_FILES_H_
#define OUTBOARD_CLIENT_CLI_CHECK_LOADED_FILES_H_

#include <string>
#include <vector>

#include "absl/status/statusor.h"

namespace outboard::cli {

struct LoadedFiles {
  std::vector<std::string> paths;    // In the order in which symbols are looked up. Never empty.
  std::vector<std::string> missing;  // The names of libraries that are not found.
};

// A `program` without a slash is looked for in PATH. None of its code runs.
absl::StatusOr<LoadedFiles> ListLoadedFiles(const std::string& program);

}  // namespace outboard::cli

#endif  // OUTBOARD_CLIENT_CLI_CHECK_LOADED_FILES_H_

// Compares what a program's files need with what the drop-in libraries have.

#ifndef OUTBOARD_CLIENT_CLI_CHECK_NEEDS_H_
#define OUTBOARD_CLIENT_CLI_CHECK_NEEDS_H_

#include <map>
#include <set>
#include <string>
#include <vector>

#include "absl/status/statusor.h"

namespace outboard::cli {

struct FileNeeds {
  std::string path;
  bool is_redirected = false;  // It has a static runtime, and `exec` redirects that.
  // Each obstacle is a sentence without its full stop, with the functions that it concerns, if any.
  std::map<std::string, std::set<std::string>> obstacles;
};

// `paths` are in the order in which symbols are looked up. The result leaves out Outboard's own
// files, and NVIDIA's libraries unless one comes first.
absl::StatusOr<std::vector<FileNeeds>> FindNeeds(const std::vector<std::string>& paths);

}  // namespace outboard::cli

#endif  // OUTBOARD_CLIENT_CLI_CHECK_NEEDS_H_

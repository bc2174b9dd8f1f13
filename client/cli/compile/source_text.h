// Reads source code however an editor saved it.

#ifndef OUTBOARD_CLIENT_CLI_COMPILE_SOURCE_TEXT_H_
#define OUTBOARD_CLIENT_CLI_COMPILE_SOURCE_TEXT_H_

#include <filesystem>
#include <string>

#include "absl/status/statusor.h"

namespace outboard::cli {

struct SourceText {
  // With no byte-order mark, LF at the end of each line, and in UTF-8 if it was in UTF-16 or 32.
  std::string text;
  // Whether a compiler that opens the file to quote a line would find the wrong bytes.
  bool recoded = false;
};

// Refuses what is empty or not text.
absl::StatusOr<SourceText> ReadSource(const std::filesystem::path& path);

}  // namespace outboard::cli

#endif  // OUTBOARD_CLIENT_CLI_COMPILE_SOURCE_TEXT_H_

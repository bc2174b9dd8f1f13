// Owners of the files that commands read and write.

#ifndef OUTBOARD_CLIENT_CLI_FILES_H_
#define OUTBOARD_CLIENT_CLI_FILES_H_

#include <cstdio>
#include <filesystem>
#include <initializer_list>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"

namespace outboard::cli {

struct FileCloser {
  void operator()(std::FILE* file) const { std::fclose(file); }
};
using File = std::unique_ptr<std::FILE, FileCloser>;

absl::StatusOr<File> OpenForReading(const std::string& path);

// A file of the tree that this program is part of, such as "bin/outboard-bench".
absl::StatusOr<std::filesystem::path> FindInTree(const std::filesystem::path& relative);

// Replaces this process with a program, which PATH may find. It returns only if that fails.
absl::Status Become(std::vector<std::string> command);

// A new folder that only this user can enter, removed with its contents.
class ScratchFolder {
 public:
  static absl::StatusOr<ScratchFolder> CreateIn(const std::filesystem::path& parent);

  ScratchFolder() = default;
  ScratchFolder(ScratchFolder&& other) noexcept : path_(std::exchange(other.path_, {})) {}
  ScratchFolder& operator=(ScratchFolder&& other) noexcept {
    path_.swap(other.path_);
    return *this;
  }
  ~ScratchFolder();

  const std::filesystem::path& path() const { return path_; }

 private:
  std::filesystem::path path_;
};

// A file that is replaced whole or not at all. The three steps are apart so that a command can
// check all of its outputs before it works, and write all of them before it replaces any.
class OutputFile {
 public:
  // Finds out whether `path` can be replaced, and leaves nothing on the disk.
  static absl::StatusOr<OutputFile> Check(const std::string& path);

  // Writes the contents beside the file, with the mode that the file has.
  absl::Status Stage(std::initializer_list<absl::string_view> pieces);

  // Puts what was staged in the file's place.
  absl::Status Commit();

  // Absolute, and with links followed: a link stays, and what it points to is replaced.
  const std::filesystem::path& target() const { return target_; }

 private:
  std::filesystem::path target_;
  std::string cannot_write_;  // How errors start.
  ScratchFolder staging_;
};

}  // namespace outboard::cli

#endif  // OUTBOARD_CLIENT_CLI_FILES_H_

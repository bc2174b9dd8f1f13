#include "server/worker/sandbox/driver_files.h"

#include <dlfcn.h>

#include <cstdlib>
#include <fstream>
#include <string>

#include "absl/strings/ascii.h"
#include "absl/strings/str_split.h"
#include "proto/base/host.h"
#include "server/worker/driver/driver.h"
#include "server/worker/libraries/library_parts.h"

namespace outboard::worker {
namespace {

using Path = std::filesystem::path;

constexpr const char* kAlwaysReadable[] = {
    // Libraries.
    "/lib", "/lib64", "/usr/lib", "/usr/lib64", "/usr/local/lib", "/usr/local/lib64",
    "/usr/local/cuda", "/usr/local/cuda-13", "/etc/ld.so.cache",
    // The driver's settings and state.
    "/etc/nvidia", "/usr/share/nvidia", "/proc/driver", "/proc/devices", "/proc/modules",
    "/sys/module",
    // Itself, and the host's hardware.
    "/proc/self", "/proc/cpuinfo", "/proc/meminfo", "/proc/stat", "/proc/version",
    "/proc/filesystems", "/proc/sys/vm", "/proc/sys/kernel/osrelease", "/sys/bus/pci",
    "/sys/devices", "/sys/fs/cgroup", "/sys/kernel/mm", "/dev/urandom", "/etc/localtime"};

constexpr const char* kAlwaysWritable[] = {
    "/proc/self/task",  // The driver does not start unless it can name its threads.
    "/dev/dxg",         // The GPU, under WSL.
    "/dev/null", "/dev/zero"};

// Only the dynamic loader knows where a bare name leads. Loading the driver starts no thread.
Path FileOfDriver(const std::string& driver) {
  if (driver.find('/') != std::string::npos) return driver;
  void* const library = dlopen(driver.c_str(), RTLD_NOW | RTLD_LOCAL);
  return library != nullptr ? PathOfLoaded(library) : "";
}

// Package managers often fill a folder with links to libraries that are elsewhere. Most links stay
// in their folder and get no rule, because a session's start waits for each rule to be added.
void AddLibraryFolder(const Path& folder, std::vector<Path>& readable) {
  readable.push_back(folder);
  std::error_code ignored;
  const Path real_folder = std::filesystem::canonical(folder, ignored);
  for (const Path& entry : EntriesOf(folder)) {
    const std::string name = entry.filename();
    if ((name.starts_with("libcu") || name.starts_with("libnv")) &&
        std::filesystem::is_regular_file(entry, ignored) &&
        std::filesystem::canonical(entry, ignored).parent_path() != real_folder)
      readable.push_back(entry);
  }
}

// The folders from which ldconfig fills the dynamic loader's cache.
void AddLoadersFolders(std::vector<Path>& readable) {
  std::vector<Path> lists = EntriesOf("/etc/ld.so.conf.d");
  lists.emplace_back("/etc/ld.so.conf");
  for (const Path& list : lists) {
    std::ifstream file(list);
    for (std::string line; std::getline(file, line);) {
      const std::string folder(absl::StripAsciiWhitespace(line.substr(0, line.find('#'))));
      if (folder.starts_with('/')) readable.emplace_back(folder);
    }
  }
}

}  // namespace

AllowedFiles FilesOfDriver(const wire::WorkerRequest::Start& start) {
  AllowedFiles files{{std::begin(kAlwaysReadable), std::end(kAlwaysReadable)},
                     {std::begin(kAlwaysWritable), std::end(kAlwaysWritable)}};
  files.readable.push_back(InstallRoot() / "lib");
  files.readable.push_back(InstallRoot() / "share/outboard/kernels");

  // The driver loads its compiler from its own folder.
  std::error_code ignored;
  const Path driver = FileOfDriver(start.driver());
  files.readable.push_back(driver.parent_path());
  files.readable.push_back(std::filesystem::canonical(driver, ignored).parent_path());
  if (const char* folders = std::getenv("LD_LIBRARY_PATH")) {
    for (const auto folder : absl::StrSplit(folders, ':', absl::SkipEmpty()))
      if (folder.front() == '/') AddLibraryFolder(std::string(folder), files.readable);
  }
  for (const std::string& folder : ToolkitFolders()) AddLibraryFolder(folder, files.readable);
  AddLoadersFolders(files.readable);
  for (const std::string& given : start.library_path()) {
    for (const std::string& folder : FoldersNear(Path(given) / "library"))
      AddLibraryFolder(folder, files.readable);
  }

  for (const Path& device : EntriesOf("/dev"))
    if (device.filename().native().starts_with("nvidia")) files.writable.push_back(device);
  files.writable.insert(files.writable.end(), start.sandbox_path().begin(),
                        start.sandbox_path().end());
  files.withheld.assign(start.withheld().begin(), start.withheld().end());
  return files;
}

}  // namespace outboard::worker

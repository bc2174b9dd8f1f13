#include "tests/support/environment.h"

#include <poll.h>
#include <sys/stat.h>

#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <sstream>
#include <thread>
#include <vector>

#include "tests/support/status.h"

namespace outboard::test {

bool OnGpu() {
  const char* value = std::getenv("OUTBOARD_TEST_DRIVER");
  const std::string driver = value == nullptr ? "cpu" : value;
  if (driver != "cpu" && driver != "gpu") {
    Abandon("OUTBOARD_TEST_DRIVER must be cpu or gpu, not \"" + driver + "\"");
  }
  return driver == "gpu";
}

std::string TreePath(std::string_view relative) {
  // Kept, because some tests lose sight of /proc.
  static const std::filesystem::path root =
      std::filesystem::read_symlink("/proc/self/exe").parent_path().parent_path();
  return root / relative;
}

std::string DataPath(std::string_view name) {
  return TreePath("share/outboard/tests/") + std::string(name);
}

std::string ModulePath(std::string_view name) {
  return DataPath(name) + (OnGpu() ? ".fatbin" : ".cpu.so");
}

std::string ReadFile(const std::string& path) {
  std::ostringstream contents;
  contents << std::ifstream(path, std::ios::binary).rdbuf();
  return std::move(contents).str();
}

void WriteFile(const std::string& path, std::string_view contents) {
  std::ofstream file(path, std::ios::binary);
  if (!(file << contents << std::flush)) Abandon("cannot write " + path);
}

bool Eventually(const std::function<bool()>& condition, Clock::duration patience) {
  const Clock::time_point end = Clock::now() + patience;
  while (!condition()) {
    if (Clock::now() > end) return false;
    std::this_thread::sleep_for(2ms);
  }
  return true;
}

bool Readable(int descriptor, std::chrono::milliseconds patience) {
  pollfd entry{descriptor, POLLIN, 0};
  return poll(&entry, 1, static_cast<int>(patience.count())) == 1;
}

void InThreads(int count, const std::function<void(int)>& body) {
  std::vector<std::jthread> threads;
  threads.reserve(count);
  for (int i = 0; i < count; ++i) {
    threads.emplace_back([&body, i] {
      try {
        body(i);
      } catch (const testing::AssertionException&) {
        return;  // Abandon() has failed the test.
      }
    });
  }
}

// Not under TMPDIR, which may be too long to hold a socket, or closed to other users.
TempFolder::TempFolder() : path_("/tmp/outboard-test-XXXXXX") {
  if (mkdtemp(path_.data()) == nullptr || chmod(path_.c_str(), 0755) != 0) {
    Abandon("cannot make " + path_);
  }
}

TempFolder::~TempFolder() {
  std::error_code ignored;
  std::filesystem::remove_all(path_, ignored);
}

}  // namespace outboard::test

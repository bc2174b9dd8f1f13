// What tests run on: the built tree, the kind of device, files and time.

#ifndef OUTBOARD_TESTS_SUPPORT_ENVIRONMENT_H_
#define OUTBOARD_TESTS_SUPPORT_ENVIRONMENT_H_

#include <chrono>
#include <cstdint>
#include <functional>
#include <string>
#include <string_view>

namespace outboard::test {

using std::chrono_literals::operator""s;   // NOLINT(misc-unused-using-decls)
using std::chrono_literals::operator""ms;  // NOLINT(misc-unused-using-decls)
using Clock = std::chrono::steady_clock;

inline constexpr uint64_t kKiB = 1024;
inline constexpr uint64_t kMiB = 1024 * kKiB;

// How long to wait for what must happen. It allows for a loaded machine and sanitizers.
inline constexpr std::chrono::seconds kPatience(30);
// How long to wait for what must not happen.
inline constexpr std::chrono::milliseconds kMoment(50);

// Whether OUTBOARD_TEST_DRIVER is "gpu" rather than "cpu", the default.
bool OnGpu();

// A file of the tree that this program is in: TreePath("bin/outboard-server").
std::string TreePath(std::string_view relative);
// A file of share/outboard/tests/.
std::string DataPath(std::string_view name);
// The module that was built from NAME.cu for the device under test.
std::string ModulePath(std::string_view name);

// Empty if the file cannot be read.
std::string ReadFile(const std::string& path);
void WriteFile(const std::string& path, std::string_view contents);

// Polls until the condition holds, and says whether it did in time.
[[nodiscard]] bool Eventually(const std::function<bool()>& condition,
                              Clock::duration patience = kPatience);

// Whether the descriptor is readable, or turns so in time.
bool Readable(int descriptor, std::chrono::milliseconds patience);

// Runs body(0) to body(count - 1) in a thread each, and waits for them. They may use Must().
void InThreads(int count, const std::function<void(int)>& body);

// A new folder that anybody may enter, removed with all that it holds.
class TempFolder {
 public:
  TempFolder();
  TempFolder(const TempFolder&) = delete;
  TempFolder& operator=(const TempFolder&) = delete;
  ~TempFolder();

  const std::string& path() const { return path_; }
  std::string operator/(std::string_view name) const { return path_ + "/" + std::string(name); }

 private:
  std::string path_;
};

}  // namespace outboard::test

#endif  // OUTBOARD_TESTS_SUPPORT_ENVIRONMENT_H_

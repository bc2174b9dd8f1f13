// A real outboard-server for a test.

#ifndef OUTBOARD_TESTS_SUPPORT_TEST_SERVER_H_
#define OUTBOARD_TESTS_SUPPORT_TEST_SERVER_H_

#include <functional>
#include <map>
#include <string>
#include <vector>

#include "outboard/server.h"
#include "tests/support/environment.h"
#include "tests/support/process.h"

namespace outboard::test {

// The --driver of the device under test.
inline std::string DriverUnderTest() { return OnGpu() ? "auto" : "cpu"; }

struct ServerOptions {
  std::string driver = DriverUnderTest();
  std::string socket;  // The default is in a folder of the server's own.
  std::vector<std::string> flags;
  std::map<std::string, std::string> environment;
  std::function<void()> before_exec;  // Runs in the server's process, to set limits, say.
  bool await_ready = true;
};

// Make it on the main thread. When it is destroyed, it fails the test unless the server ends
// cleanly and no sanitizer has spoken, and shows its log if the test has failed.
class TestServer {
 public:
  explicit TestServer(const ServerOptions& options = {});
  ~TestServer();

  const std::string& socket() const { return socket_; }
  Server Connect() const;

  DeviceInfo device(uint32_t index = 0) const;
  // Waits until the device has this many spare workers, and returns them.
  std::vector<pid_t> AwaitSpares(size_t count, uint32_t index = 0) const;

  // A test that sees the process end through this answers for how it ended.
  Process& process() { return process_; }

  std::string log() const { return ReadFile(folder_ / "log"); }

  // Fails the test with any report of a sanitizer in the server or its workers.
  void ExpectNoSanitizerReport();

 private:
  [[noreturn]] void Become(const ServerOptions& options) const;

  TempFolder folder_;
  std::string socket_;
  Process process_;
  size_t checked_log_size_ = 0;
};

// The server that tests share, started on first use.
TestServer& SharedServer();
// It, if it has been started.
TestServer* SharedServerIfStarted();
void StopSharedServer();

}  // namespace outboard::test

#endif  // OUTBOARD_TESTS_SUPPORT_TEST_SERVER_H_

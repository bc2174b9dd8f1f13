// The fixture of the tests of groups.

#ifndef OUTBOARD_TESTS_FAULTS_GROUP_H_
#define OUTBOARD_TESTS_FAULTS_GROUP_H_

#include <iostream>
#include <optional>
#include <string>

#include "tests/support/fixture.h"

namespace outboard::test {

// A group's worker lingers, so each suite has a server that no other test looks at. A test that
// loses a worker must use a group of its own, as a group remembers its last loss.
class GroupTest : public TransportTest {
 public:
  static void SetUpTestSuite() {
    suite_server.emplace(ServerOptions{.flags = {"--spare-workers", "0"}});
  }
  static void TearDownTestSuite() { suite_server.reset(); }

 protected:
  void TearDown() override {
    suite_server->ExpectNoSanitizerReport();
    if (HasFailure()) std::cout << "The server's log:\n" << suite_server->log() << std::flush;
  }

  static const TestServer& server() { return *suite_server; }

  static SessionOptions In(const std::string& group) {
    return {.transport = GetParam(), .group = group};
  }
  static Client NewMember(const std::string& group = "team", const TestServer& at = server()) {
    return {at.Connect(), In(group)};
  }

  static pid_t WorkerOf(const Client& client) { return client.Describe().worker_pid; }

 private:
  static inline std::optional<TestServer> suite_server;
};

}  // namespace outboard::test

#endif  // OUTBOARD_TESTS_FAULTS_GROUP_H_

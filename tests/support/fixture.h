// Fixtures that run a test on both transports:
//
//   using Memory = SessionTest;
//   OUTBOARD_ON_BOTH_TRANSPORTS(Memory);
//
//   TEST_P(Memory, ReadsBackWhatWasWritten) {
//     const Buffer buffer = client().Upload(Words{1, 2, 3});
//     EXPECT_EQ(client().Download(buffer), (Words{1, 2, 3}));
//   }

#ifndef OUTBOARD_TESTS_SUPPORT_FIXTURE_H_
#define OUTBOARD_TESTS_SUPPORT_FIXTURE_H_

#include <gtest/gtest.h>

#include <functional>
#include <ostream>
#include <string>

#include "outboard/session.h"
#include "tests/support/client.h"
#include "tests/support/environment.h"
#include "tests/support/status.h"
#include "tests/support/test_server.h"

namespace outboard {

inline void PrintTo(Transport transport, std::ostream* out) {
  *out << (transport == Transport::kRing ? "ring" : "grpc");
}

}  // namespace outboard

namespace outboard::test {

// For tests that mostly wait: runs the body for each transport at the same time, in a child each.
// It must start its own server.
void OnBothTransportsAtOnce(const std::function<void(Transport)>& body);

// For tests that open their own sessions.
class TransportTest : public testing::TestWithParam<Transport> {
 protected:
  static Client NewClient(const TestServer& server = SharedServer()) {
    return {server.Connect(), GetParam()};
  }
};

// Opening a session on a GPU is slow, so these tests share one for each transport. They must leave
// it healthy; one that is not is replaced.
class SessionTest : public TransportTest {
 public:
  static void CloseSharedSessions();

 protected:
  void SetUp() override;
  void TearDown() override;

  static const Client& client();
  static const Session& session() { return client().session(); }
  static const Stream& stream() { return client().stream(); }

  // Loads the module that was built from NAME.cu.
  static Module Load(const std::string& name);
};

}  // namespace outboard::test

#define OUTBOARD_ON_BOTH_TRANSPORTS(suite)                                              \
  INSTANTIATE_TEST_SUITE_P(                                                             \
      , suite, testing::Values(outboard::Transport::kRing, outboard::Transport::kGrpc), \
      testing::PrintToStringParamName())

#endif  // OUTBOARD_TESTS_SUPPORT_FIXTURE_H_

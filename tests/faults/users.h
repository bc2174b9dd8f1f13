// Other users for a test that runs as root, and sessions that need no file.

#ifndef OUTBOARD_TESTS_FAULTS_USERS_H_
#define OUTBOARD_TESTS_FAULTS_USERS_H_

#include <sys/prctl.h>
#include <unistd.h>

#include <csignal>
#include <functional>
#include <string>
#include <vector>

#include "tests/faults/sandbox.h"
#include "tests/support/fixture.h"

namespace outboard::test {

inline constexpr uint64_t kDevicePage = 2 * kMiB;

// They need no accounts. They keep root's group, which is that of a test server's socket.
inline constexpr uid_t kOwner = 61001;
inline constexpr uid_t kStranger = 61002;

inline bool CanChangeUser() {
  return Allowed([] { return setuid(kOwner) == 0; });
}

inline void BecomeUser(uid_t user) {
  if (setuid(user) != 0) Abandon("cannot become user " + std::to_string(user));
  prctl(PR_SET_PDEATHSIG, SIGKILL);  // The change has cleared it.
}

inline void AsUser(uid_t user, const std::function<void()>& body) {
  InChild([&] {
    BecomeUser(user);
    body();
  });
}

// A user's process that stands still, with all that it holds, while the test goes on.
class Resident {
 public:
  // Returns once the body has called Pause().
  Resident(uid_t user, const std::function<void()>& body)
      : process_([&] {
          BecomeUser(user);
          body();
        }) {
    const bool settled = Eventually([&] { return process_.Poll() || IsStopped(process_.pid()); });
    if (!settled || process_.reaped()) Abandon("the user's process did not get to its pause");
  }

  static void Pause() { raise(SIGSTOP); }

  // Runs the rest of the body.
  void Finish() {
    process_.Signal(SIGCONT);
    EXPECT_EQ(process_.Wait(), 0) << "the user's process failed";
  }

 private:
  Process process_;
};

// Unlike a Client it loads no module, which would count against limits and which another user may
// not be allowed to read. Its calls end the test if they fail.
struct Tenant {
  explicit Tenant(const Server& server, const SessionOptions& options = {})
      : session(Must(Session::Open(server, options, kPatience))),
        stream(Must(session.CreateStream())) {}

  SessionInfo Describe() const { return Must(session.Describe(kPatience)); }

  // A publishable buffer in which each word is `word`.
  Buffer Filled(uint64_t size, uint32_t word) const {
    Buffer buffer = Must(session.AllocatePublishable(size, kPatience));
    Must(stream.Fill(buffer, word, kPatience));
    Must(stream.Synchronize(kPatience));
    return buffer;
  }

  uint32_t FirstWord(Span from) const {
    Words word(1);
    Must(stream.Read(from, word, kPatience));
    return word[0];
  }

  Session session;
  Stream stream;
};

// Keeps what `take` gives until it fails, and returns the failure.
template <typename T, typename Take>
absl::Status Hoard(std::vector<T>& hoard, size_t at_most, Take take) {
  while (hoard.size() < at_most) {
    absl::StatusOr<T> one = take();
    if (!one.ok()) return one.status();
    hoard.push_back(*std::move(one));
  }
  return absl::OkStatus();
}

// What a new session counts before it holds anything.
inline uint64_t ContextBytes() {
  static const uint64_t bytes = [] {
    const TestServer server({.flags = {"--spare-workers", "0"}});
    return Tenant(server.Connect()).Describe().overhead_bytes;
  }();
  return bytes;
}

// The names in Server::ListPublished, in its order.
inline std::vector<std::string> PublishedNames(const Server& server) {
  std::vector<std::string> names;
  for (const PublishedInfo& info : Must(server.ListPublished(kPatience))) {
    names.push_back(info.name);
  }
  return names;
}

}  // namespace outboard::test

#endif  // OUTBOARD_TESTS_FAULTS_USERS_H_

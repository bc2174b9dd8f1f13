// A session with the kernels of basic.cu, and the steps that most tests take with it.

#ifndef OUTBOARD_TESTS_SUPPORT_CLIENT_H_
#define OUTBOARD_TESTS_SUPPORT_CLIENT_H_

#include <cstdint>
#include <map>
#include <span>
#include <string>
#include <vector>

#include "outboard/session.h"
#include "tests/support/environment.h"
#include "tests/support/status.h"

namespace outboard::test {

using Bytes = std::vector<uint8_t>;
using Words = std::vector<uint32_t>;

// The same bytes for the same seed, with no period.
Bytes RandomBytes(size_t size, uint64_t seed = 1);

// Like ==, but it names the first difference and is quick in a build without optimization.
testing::AssertionResult SameBytes(std::span<const uint8_t> actual,
                                   std::span<const uint8_t> expected);

// Its calls end the test if they fail.
class Client {
 public:
  Client(const Server& server, Transport transport, uint32_t device = 0)
      : Client(server, {.device = device, .transport = transport}) {}
  Client(const Server& server, const SessionOptions& options);

  const Session& session() const { return session_; }
  const Stream& stream() const { return stream_; }
  SessionInfo Describe() const { return Must(session_.Describe(kPatience)); }

  // A kernel of basic.cu. All are loaded beforehand, as a load waits for running kernels.
  const Kernel& kernel(const std::string& name) const { return kernels_.at(name); }

  Stream NewStream() const { return Must(session_.CreateStream()); }
  Event NewEvent(const EventOptions& options = {}) const {
    return Must(session_.CreateEvent(options));
  }

  // New buffers, ready for any stream.
  Buffer Zeros(uint64_t size) const;
  template <PlainArray R>
  Buffer Upload(const R& data) const {
    Buffer buffer = Must(session_.Allocate(std::size(data) * sizeof *std::data(data)));
    Must(stream_.Write(buffer, data, kPatience));
    Must(stream_.Synchronize(kPatience));
    return buffer;
  }

  // Reads on stream().
  template <typename T = uint32_t>
  std::vector<T> Download(Span from) const {
    std::vector<T> data(from.size / sizeof(T));
    Must(stream_.Read(from, data, kPatience));
    return data;
  }

  // Queues `*counter += 1` and `*word = value`.
  absl::Status Increment(const Stream& stream, Span counter, Deadline deadline = kPatience) const;
  absl::Status Store(const Stream& stream, Span word, uint32_t value) const;

  // Queues a kernel that runs for this long. It writes to 8 bytes of `scratch`.
  absl::Status Linger(const Stream& stream, Span scratch, std::chrono::nanoseconds time) const;

  // Kills the worker, and returns once the session has reported that.
  void KillWorker() const;
  Recovery Recover() const { return Must(session_.Recover(kPatience)); }

  // Whether a vector add, from allocation to read, gives the right sums.
  absl::Status Add() const;

 private:
  Session session_;
  Stream stream_;
  std::map<std::string, Kernel> kernels_;
};

// Holds a stream with a running kernel until Open() or its own end, so that a test knows which work
// cannot be done yet. On a GPU the kernel gives up after ten seconds, which fails the test.
class Gate {
 public:
  // Returns once the kernel runs. It runs for `at_least`, however soon it is opened.
  Gate(const Client& client, const Stream& stream, std::chrono::nanoseconds at_least = {});
  Gate(const Gate&) = delete;
  Gate& operator=(const Gate&) = delete;
  ~Gate();

  bool holding() const;
  void Open();

 private:
  Buffer flags_;
};

}  // namespace outboard::test

#endif  // OUTBOARD_TESTS_SUPPORT_CLIENT_H_

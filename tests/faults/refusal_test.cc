// A launch that passes Outboard's checks, and that the driver then refuses.

#include <optional>

#include "tests/faults/wrapper.h"
#include "tests/support/fixture.h"
#include "tests/support/tally.h"

namespace outboard::test {
namespace {

// A GPU refuses a cooperative grid that does not fit at once. On the CPU, the wrapper does the same
// to a worker's second launch, so each test makes one launch before Refuse().
class RefusedLaunch : public TransportTest {
 protected:
  static constexpr CUresult kError = CUDA_ERROR_COOPERATIVE_LAUNCH_TOO_LARGE;

  RefusedLaunch() {
    if (!OnGpu()) server_.emplace(ServerOptions{.driver = wrapper_.path()});
    client_ = std::make_unique<Client>(NewClient(server_ ? *server_ : SharedServer()));
    counter_ = client().Zeros(4);
  }

  const Client& client() const { return *client_; }
  const Buffer& counter() const { return counter_; }

  void Refuse(const Stream& stream) const {
    Must(stream.Launch(client().kernel("increment"),
                       {.grid = 60'000, .block = 1024, .cooperative = OnGpu()}, counter_));
  }

  static void ExpectRefusal(const absl::Status& status) {
    EXPECT_ERROR(status, Code::kInvalidArgument, "increment",
                 "CUDA_ERROR_COOPERATIVE_LAUNCH_TOO_LARGE");
    EXPECT_EQ(CudaError(status), kError);
  }

 private:
  const Wrapper wrapper_{{Fail("cuLaunchKernelEx", kError, {2, 2})}};
  std::optional<TestServer> server_;
  std::unique_ptr<Client> client_;
  Buffer counter_;
};
OUTBOARD_ON_BOTH_TRANSPORTS(RefusedLaunch);

TEST_P(RefusedLaunch, SkipsItsStreamsLaterWorkUntilTheErrorIsCleared) {
  const Stream stream = client().NewStream();
  const Event before = client().NewEvent(), after = client().NewEvent();
  ASSERT_OK(client().Increment(stream, counter()));
  ASSERT_OK(stream.Record(before));
  Refuse(stream);
  ASSERT_OK(client().Increment(stream, counter()));
  ASSERT_OK(stream.Write(counter(), Words{100}));
  ASSERT_OK(stream.Record(after));

  ExpectRefusal(stream.Synchronize(kPatience));
  ExpectRefusal(stream.Synchronize(kPatience));
  ExpectRefusal(stream.Query().status());
  ExpectRefusal(after.Synchronize(kPatience));
  ExpectRefusal(client().session().Synchronize(kPatience));
  Words untouched = {7};
  ExpectRefusal(stream.Read(counter(), untouched, kPatience));
  EXPECT_EQ(untouched, Words{7});
  EXPECT_OK(before.Synchronize(kPatience));
  EXPECT_EQ(client().Download(counter()), Words{1});
  EXPECT_OK(client().Add());

  ASSERT_OK(stream.ClearError());
  ASSERT_OK(client().Increment(stream, counter()));
  EXPECT_OK(stream.Synchronize(kPatience));
  EXPECT_OK(client().session().Synchronize(kPatience));
  EXPECT_EQ(client().Download(counter()), Words{2});
  EXPECT_EQ(client().session().loss().cause, Loss::Cause::kNone);
}

TEST_P(RefusedLaunch, SkipsExactlyTheSameWorkInABacklog) {
  const Stream stream = client().NewStream();
  const Event skipped = client().NewEvent();
  ASSERT_OK(client().Increment(stream, counter()));
  AsBacklog(stream, [&] {
    Refuse(stream);
    for (int i = 0; i < 600; ++i) Must(client().Increment(stream, counter()));
    Must(stream.Record(skipped));
    Must(stream.ClearError());
    for (int i = 0; i < 500; ++i) Must(client().Increment(stream, counter()));
  });
  EXPECT_OK(stream.Synchronize(kPatience));
  ExpectRefusal(skipped.Synchronize(kPatience));
  EXPECT_EQ(client().Download(counter()), Words{501});
  EXPECT_GT(client().Describe().batched_launches, 0U);
}

TEST_P(RefusedLaunch, FailsAStreamThatWaitsForTheSkippedWork) {
  const Stream failing = client().NewStream(), waiting = client().NewStream();
  const Event event = client().NewEvent();
  ASSERT_OK(client().Increment(failing, counter()));
  Refuse(failing);
  ASSERT_OK(failing.Record(event));
  ASSERT_OK(failing.ClearError());  // That does not bring the record back.
  ASSERT_OK(waiting.Wait(event));
  ASSERT_OK(client().Increment(waiting, counter()));
  ExpectRefusal(waiting.Synchronize(kPatience));
  ASSERT_OK(failing.Synchronize(kPatience));
  EXPECT_EQ(client().Download(counter()), Words{1});

  ASSERT_OK(waiting.ClearError());
  ASSERT_OK(client().Increment(waiting, counter()));
  ASSERT_OK(waiting.Synchronize(kPatience));
  EXPECT_EQ(client().Download(counter()), Words{2});
}

TEST_P(RefusedLaunch, EndsWithItsStream) {
  {
    const Stream failing = client().NewStream();
    ASSERT_OK(client().Increment(failing, counter()));
    Refuse(failing);
    ExpectRefusal(failing.Synchronize(kPatience));
  }
  EXPECT_OK(client().session().Synchronize(kPatience));
  const Stream successor = client().NewStream();
  ASSERT_OK(client().Increment(successor, counter()));
  ASSERT_OK(successor.Synchronize(kPatience));
  EXPECT_EQ(client().Download(counter()), Words{2});
}

}  // namespace
}  // namespace outboard::test

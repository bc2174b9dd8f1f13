// Streams' priorities. On the CPU driver no kernel waits for another, so the wrapper driver tells
// which priorities the worker asks for.

#include <gmock/gmock.h>

#include <thread>

#include "outboard/library.h"
#include "proto/libraries/wire.h"
#include "tests/faults/wrapper.h"
#include "tests/support/fixture.h"

namespace outboard::test {
namespace {

using testing::Each;
using testing::ElementsAre;
using testing::IsEmpty;

class Priorities : public TransportTest {
 protected:
  void SetUp() override {
    if (OnGpu()) GTEST_SKIP() << "this needs the wrapper driver";
    server_.emplace(ServerOptions{.driver = wrapper_.path(), .flags = {"--spare-workers", "0"}});
  }

  Client Open(SessionOptions options = {}) {
    options.transport = GetParam();
    return {server_->Connect(), options};
  }

  // What the launches since the last call have asked for, but for the default.
  std::vector<std::string> TakeSeen(const Stream& stream) const {
    Must(stream.Synchronize(kPatience));
    return wrapper_.TakePriorities();
  }

 private:
  const Wrapper wrapper_;
  std::optional<TestServer> server_;
};
OUTBOARD_ON_BOTH_TRANSPORTS(Priorities);

TEST_P(Priorities, BelongToOneStreamAndOutlastALoss) {
  const Client client = Open();
  const Buffer counter = client.Zeros(4);
  Stream urgent = client.NewStream();
  ASSERT_OK(urgent.SetPriority(-2));
  ASSERT_OK(client.Increment(urgent, counter));
  EXPECT_THAT(TakeSeen(urgent), ElementsAre("launch -2"));
  ASSERT_OK(client.Increment(client.stream(), counter));
  EXPECT_THAT(TakeSeen(client.stream()), IsEmpty());

  client.KillWorker();
  client.Recover();
  ASSERT_OK(client.Increment(urgent, counter));
  EXPECT_THAT(TakeSeen(urgent), ElementsAre("launch -2"));

  urgent = {};
  const Stream heir = client.NewStream();
  ASSERT_OK(client.Increment(heir, counter));
  EXPECT_THAT(TakeSeen(heir), IsEmpty());
  EXPECT_EQ(client.Download(counter), Words{4});
}

// The call is refused, but only by the code that would have made it.
void MakeRefusedLibraryCall(const Stream& stream) {
  Must(internal::ToStatus(outboard_stream_call(stream.get(), libraries::IdOf("cublasSgemm_v2"),
                                               nullptr, 0, OUTBOARD_FOREVER, nullptr)));
  EXPECT_ERROR(stream.Synchronize(kPatience), Code::kInvalidArgument, "cut short");
  Must(stream.ClearError());
}

TEST_P(Priorities, HoldForLibraryCallsAndEndWithThem) {
  const Client client = Open();
  Must(client.stream().SetPriority(-2));
  MakeRefusedLibraryCall(client.stream());
  EXPECT_THAT(TakeSeen(client.stream()), ElementsAre("stream -2", "stream 0"));
}

TEST_P(Priorities, AreClampedAndCountFromAMembersOwn) {
  const Client alone = Open(), member = Open({.group = "team"});
  const Client below = Open({.group = "team", .priority = Priority::kLow});
  const auto seen = [&](const Client& client, int32_t priority) {
    Must(client.stream().SetPriority(priority));
    Must(client.Increment(client.stream(), client.Zeros(4)));
    return TakeSeen(client.stream());
  };
  EXPECT_THAT(seen(alone, INT32_MIN), ElementsAre("launch -5"));
  EXPECT_THAT(seen(alone, 3), IsEmpty());
  EXPECT_THAT(seen(member, 0), ElementsAre("launch -2"));
  EXPECT_THAT(seen(member, -1), ElementsAre("launch -3"));
  EXPECT_THAT(seen(member, -5), ElementsAre("launch -5"));
}

TEST_P(Priorities, OfANormalMemberAreSetOnlyBesideALowOne) {
  const Client member = Open({.group = "team"});
  const Client above = Open({.group = "team", .priority = Priority::kHigh});
  const auto seen = [&](const Client& client) {
    MakeRefusedLibraryCall(client.stream());
    return TakeSeen(client.stream());
  };
  EXPECT_THAT(seen(member), IsEmpty());
  EXPECT_THAT(seen(above), ElementsAre("stream -5", "stream 0"));
  {
    const Client below = Open({.group = "team", .priority = Priority::kLow});
    EXPECT_THAT(seen(member), ElementsAre("stream -2", "stream 0"));
    EXPECT_THAT(seen(below), IsEmpty());
  }
  EXPECT_TRUE(Eventually([&] { return seen(member).empty(); }));
  Must(member.stream().SetPriority(-1));
  EXPECT_THAT(seen(member), ElementsAre("stream -3", "stream 0"));
}

TEST_P(Priorities, OfTheStreamHoldInsideBatchesAndReplays) {
  const Client client = Open();
  const Stream& stream = client.stream();
  const Buffer counter = client.Zeros(4);
  const Sequence sequence = Must(client.session().RecordSequence([&](const Stream& recorder) {
    EXPECT_ERROR(recorder.SetPriority(-1), Code::kFailedPrecondition);
    for (int i = 0; i < 16; ++i) Must(client.Increment(recorder, counter));
    return absl::OkStatus();
  }));
  for (const int priority : {-1, -4}) {
    ASSERT_OK(stream.SetPriority(priority));
    const std::string launch = "launch " + std::to_string(priority);
    const std::string node = "node " + std::to_string(priority);
    std::vector<std::string> seen;
    ASSERT_TRUE(Eventually([&] {
      Must(stream.Replay(sequence));
      seen = TakeSeen(stream);
      EXPECT_THAT(seen, Each(testing::AnyOf(launch, node)));
      return std::ranges::count(seen, node) >= 15;
    }));
  }
}

using UrgentStreams = TransportTest;
OUTBOARD_ON_BOTH_TRANSPORTS(UrgentStreams);

TEST_P(UrgentStreams, OvertakeAKernelThatFillsTheDevice) {
  if (!OnGpu()) GTEST_SKIP() << "on the CPU driver no kernel waits for another stream's";
  const Client client = NewClient();
  const Stream &slow = client.stream(), urgent = client.NewStream();
  ASSERT_OK(urgent.SetPriority(-5));
  const Buffer flags = client.Zeros(8);
  // A multiprocessor holds two such blocks at most, and each takes a millisecond.
  const auto fill_device = [&](const Stream& stream, uint32_t milliseconds) {
    const uint32_t blocks = 2 * client.session().device().multiprocessors * milliseconds;
    Must(stream.Launch(client.kernel("hold"), {.grid = blocks, .block = 1024}, flags,
                       int64_t{1'000'000}, int64_t{1'000'000}));
  };
  fill_device(slow, 1000);
  EXPECT_FALSE(Must(slow.Query()));
  std::this_thread::sleep_for(2 * kMoment);
  fill_device(urgent, 100);
  ASSERT_OK(urgent.Synchronize(kPatience));
  EXPECT_FALSE(Must(slow.Query()));
  EXPECT_OK(slow.Synchronize(kPatience));
}

}  // namespace
}  // namespace outboard::test

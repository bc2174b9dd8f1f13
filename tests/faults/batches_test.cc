// Batches and recorded sequences under a failing driver, time limits and losses.

#include <optional>

#include "tests/faults/wrapper.h"
#include "tests/support/fixture.h"
#include "tests/support/tally.h"

namespace outboard::test {
namespace {

TEST(TroubledBatches, GoOneByOneWhenTheDriverRefusesOrLacksAGraphFunction) {
  if (OnGpu()) GTEST_SKIP() << "this needs the wrapper driver";
  constexpr CUresult kError = CUDA_ERROR_INVALID_VALUE;
  // The first two strike in the middle of a graph.
  for (const std::string& rule :
       {Fail("cuGraphExecKernelNodeSetParams", kError, {100, 100}),
        Fail("cuGraphAddKernelNode", kError, {10, 10}), Fail("cuGraphLaunch", kError, {3, 4}),
        Fail("cuGraphInstantiateWithFlags", CUDA_ERROR_OUT_OF_MEMORY, {1, 1}),
        Lack("cuGraphLaunch")}) {
    SCOPED_TRACE(rule);
    const Wrapper wrapper({rule});
    const TestServer server({.driver = wrapper.path(), .flags = {"--spare-workers", "0"}});
    const Client client(server.Connect(), Transport::kRing);
    Tally tally(client);
    AsBacklog(client.stream(), [&] { tally.Stir(client.stream(), 2000); });
    EXPECT_EQ(tally.Read(client.stream()), tally.expected());
    const bool lacks = rule == Lack("cuGraphLaunch");
    EXPECT_EQ(wrapper.strikes().empty(), lacks);
    EXPECT_EQ(client.Describe().batched_launches > 1000, !lacks);
    EXPECT_EQ(client.Describe().launches, 2000U);
  }
}

TEST(TroubledBatches, TimeEachOfTheirKernelsByItself) {
  constexpr std::chrono::milliseconds kLimit(400);
  const TestServer server({.flags = {"--spare-workers", "0"}});
  for (const char* group : {"", "team"}) {
    SCOPED_TRACE(group);
    const Client client(server.Connect(), {.kernel_time_limit = kLimit, .group = group});
    const Stream& stream = client.stream();
    const Buffer scratch = client.Zeros(8);
    const auto linger = [&](std::chrono::milliseconds each, std::chrono::milliseconds last) {
      AsBacklog(stream, [&] {
        for (int i = 1; i <= 32; ++i) Must(client.Linger(stream, scratch, i < 32 ? each : last));
      });
      return stream.Synchronize(kPatience);
    };
    for (int i = 0; i < 5; ++i) ASSERT_OK(linger(0ms, 0ms));

    const uint64_t before = client.Describe().batched_launches;
    EXPECT_OK(linger(kLimit / 16, kLimit / 16));
    const uint64_t end = stream.position().number;
    EXPECT_ERROR(linger(0ms, 9s), Code::kAborted, "hold", "limit");
    EXPECT_EQ(client.Describe().batched_launches - before, 64U);
    // The pause and 31 kernels.
    EXPECT_TRUE(stream.DoneBeforeLoss({1, end + 32}));
    EXPECT_FALSE(stream.DoneBeforeLoss({1, end + 33}));
  }
}

using RecoveredSequences = TransportTest;
OUTBOARD_ON_BOTH_TRANSPORTS(RecoveredSequences);

TEST_P(RecoveredSequences, WorkAgainUnlessTheyHoldTheAddressOfAGlobal) {
  const Client client = NewClient();
  const Session& session = client.session();
  const Stream& stream = client.stream();
  const Module module = Must(session.LoadModuleFile(ModulePath("survivor"), {}, kPatience));
  const Kernel multiply = Must(module.GetKernel("multiply_table"));
  const Span table = Must(module.GetGlobal("table")), factor = Must(module.GetGlobal("factor"));
  const Buffer copy = client.Zeros(16), counter = client.Zeros(4);
  const auto record = [&](const auto& work) { return Must(session.RecordSequence(work)); };

  const Sequence lasting = record([&](const Stream& recorder) {
    Must(recorder.Fill(factor, uint32_t{2}));
    Must(recorder.Launch(multiply, {.block = 4}));
    for (int i = 0; i < 10; ++i) Must(client.Increment(recorder, counter));
    return recorder.Copy(copy, table);
  });
  const Sequence by_span =
      record([&](const Stream& recorder) { return client.Increment(recorder, table); });
  const Sequence by_number = record([&](const Stream& recorder) {
    return recorder.Launch(client.kernel("increment"), {}, table.address + 4);
  });
  for (const Sequence* sequence : {&by_span, &by_number, &lasting})
    ASSERT_OK(stream.Replay(*sequence));
  EXPECT_EQ(client.Download(copy), (Words{4, 6, 6, 8}));

  for (uint32_t round = 1; round <= 2; ++round) {
    client.KillWorker();
    EXPECT_ERROR(stream.Replay(lasting), Code::kAborted);
    client.Recover();
    EXPECT_EQ(client.Download(factor), Words{2});
    for (const Sequence* moved : {&by_span, &by_number}) {
      EXPECT_ERROR(stream.Replay(*moved), Code::kFailedPrecondition, "global", "record it again");
    }
    for (int i = 0; i < 5; ++i) ASSERT_OK(stream.Replay(lasting));
    const uint32_t by = 1U << 5 * round;
    EXPECT_EQ(client.Download(copy), (Words{4 * by, 6 * by, 6 * by, 8 * by}));
    EXPECT_EQ(client.Download(counter), Words{10 + 50 * round});
  }
}

TEST_P(RecoveredSequences, AreNotMadeFromAGlobalsAddressOfAnEarlierEpoch) {
  const Client client = NewClient();
  const Module module =
      Must(client.session().LoadModuleFile(ModulePath("survivor"), {}, kPatience));
  const Buffer counter = client.Zeros(4);
  const auto record_across_a_loss = [&](Span word) {
    return client.session().RecordSequence([&](const Stream& recorder) {
      Must(client.Increment(recorder, word));
      client.KillWorker();
      client.Recover();
      return client.Increment(recorder, word);
    });
  };
  EXPECT_ERROR(record_across_a_loss(Must(module.GetGlobal("table"))), Code::kFailedPrecondition,
               "global");
  ASSERT_OK(client.stream().Replay(Must(record_across_a_loss(counter))));
  EXPECT_EQ(client.Download(counter), Words{2});
}

TEST(SequenceLimits, AreThoseOnModuleBytes) {
  const TestServer server({.flags = {"--session-module-memory", "3MiB", "--spare-workers", "0"}});
  const Client client(server.Connect(), Transport::kRing);
  const Buffer counter = client.Zeros(4);
  const auto record = [&] {
    return client.session().RecordSequence([&](const Stream& recorder) {
      for (int i = 0; i < 4000; ++i) Must(client.Increment(recorder, counter));
      return absl::OkStatus();
    });
  };
  std::optional<Sequence> first = Must(record());
  EXPECT_ERROR(record(), Code::kResourceExhausted, "sequence");
  AsBacklog(client.stream(), [&] {
    ASSERT_OK(client.stream().Replay(*first));
    first.reset();
    EXPECT_ERROR(record(), Code::kResourceExhausted, "sequence");  // The replay still needs it.
  });
  EXPECT_TRUE(Eventually([&] { return record().ok(); }));
}

}  // namespace
}  // namespace outboard::test

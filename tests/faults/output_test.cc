// Where the text goes that kernels print.

#include <gmock/gmock.h>

#include <algorithm>
#include <csignal>

#include "tests/faults/wrapper.h"
#include "tests/support/fixture.h"

namespace outboard::test {
namespace {

using testing::HasSubstr;
using testing::Not;

// The shared session is the neighbour.
class KernelOutput : public SessionTest {
 protected:
  const Client& talker() const { return talker_; }
  Output Read() const { return Must(talker_.session().ReadOutput(kPatience)); }

  template <typename... Args>
  void Run(const std::string& kernel, const Args&... arguments) const {
    Must(talker_.stream().Launch(Must(module_.GetKernel(kernel)), {}, arguments...));
    Must(talker_.stream().Synchronize(kPatience));
  }
  void Say(const std::string& text) const { Run("say", talker_.Upload(text + '\0')); }

  static void ExpectNobodyElseHas(const std::string& text) {
    EXPECT_THAT(Must(session().ReadOutput(kPatience)).text, Not(HasSubstr(text)));
    EXPECT_THAT(SharedServer().log(), Not(HasSubstr(text)));
  }

 private:
  const Client talker_ = NewClient();
  const Module module_ = Must(talker_.session().LoadModuleFile(ModulePath("talker")));
};
OUTBOARD_ON_BOTH_TRANSPORTS(KernelOutput);

TEST(FailedAssertions, KeepTheirCodeWhenTheDriverFirstReportsOnlyTheTrap) {
  if (OnGpu()) GTEST_SKIP() << "this needs the wrapper driver";
  const Wrapper wrapper;
  const TestServer server({.driver = wrapper.path(), .flags = {"--spare-workers", "0"}});
  const Client client(server.Connect(), Transport::kRing);
  const Kernel insist =
      Must(Must(client.session().LoadModuleFile(ModulePath("faulty"))).GetKernel("insist"));
  Gate gate(client, client.stream());
  ASSERT_OK(client.stream().Launch(insist, {}, 41));
  EXPECT_ERROR(client.stream().Synchronize(kMoment), Code::kDeadlineExceeded);
  wrapper.SetRules({Fail("cuStreamQuery", CUDA_ERROR_LAUNCH_FAILED)});
  wrapper.AwaitStrike();
  gate.Open();

  const absl::Status loss = client.stream().Synchronize(kPatience);
  EXPECT_ERROR(loss, Code::kAborted, "answer == 42");
  EXPECT_EQ(CudaError(loss), CUDA_ERROR_ASSERT);
}

TEST_P(KernelOutput, ReachesItsOwnClientOnceAndInOrder) {
  EXPECT_EQ(Read().text, "");
  Say("a private line\n");
  Say("and half of one");
  ExpectNobodyElseHas("private line");
  const Output output = Read();
  EXPECT_EQ(output.text, "a private line\nand half of one");
  EXPECT_EQ(output.missed, 0U);
  EXPECT_EQ(Read().text, "");
  Say("more");
  EXPECT_EQ(Read().text, "more");
}

TEST_P(KernelOutput, ArrivesUnchangedWhateverItsBytes) {
  std::string text = "%s %n \x1b[2J\r\n";
  for (int byte = 1; byte < 256; ++byte) text += static_cast<char>(byte);
  Say(text);
  EXPECT_EQ(Read().text, text);
  if (OnGpu()) return;  // CUDA does not say what its printf makes of a NUL.
  Run("say_byte", 0);
  Say("!");
  EXPECT_EQ(Read().text, std::string("\0!", 2));
}

TEST_P(KernelOutput, IsReadWithoutWaitingForARunningKernel) {
  Say("early\n");
  const Gate gate(talker(), talker().stream());
  EXPECT_EQ(Read().text, "early\n");
  EXPECT_TRUE(gate.holding());
}

TEST(SilentKernels, NeedNoCallToTheServerToShowThatTheyHavePrintedNothing) {
  TestServer server({.flags = {"--spare-workers", "0"}});
  const Client client(server.Connect(), Transport::kRing);
  const Kernel say =
      Must(Must(client.session().LoadModuleFile(ModulePath("talker"))).GetKernel("say"));
  const Buffer nothing = client.Zeros(4), word = client.Upload(std::string("hi") + '\0');
  const auto run = [&](const Buffer& text) {
    Must(client.stream().Launch(say, {}, text));
    Must(client.stream().Synchronize(kPatience));
    return Must(client.session().ReadOutput(kPatience)).text;
  };
  for (int round = 0; round < 2; ++round) {
    kill(server.process().pid(), SIGSTOP);
    EXPECT_EQ(run(nothing), "");
    kill(server.process().pid(), SIGCONT);
    EXPECT_EQ(run(word), "hi");
  }
}

TEST_P(KernelOutput, GoesToOneOfTheThreadsThatRaceForIt) {
  Say("only once");
  std::vector<std::string> texts(8);
  InThreads(8, [&](int i) { texts[i] = Read().text; });
  EXPECT_EQ(std::ranges::count(texts, "only once"), 1);
  EXPECT_EQ(std::ranges::count(texts, ""), 7);
}

TEST_P(KernelOutput, ThatFloodsIsCutToItsLastMebibyte) {
  constexpr uint32_t kLines = 20'000;
  Run("count", kLines);
  const Output output = Read();
  EXPECT_THAT(output.text.substr(output.text.size() - std::min<size_t>(output.text.size(), 256)),
              testing::EndsWith(" 19999\n"));
  EXPECT_LE(output.text.size(), kMiB);
  if (!OnGpu()) {  // A GPU has a bounded buffer of its own, and does not count what that drops.
    EXPECT_EQ(output.text.size(), kMiB);
    EXPECT_EQ(output.missed, kLines * 256 - kMiB);
  }
  Say("calm");
  const Output later = Read();
  EXPECT_EQ(later.text, "calm");
  EXPECT_EQ(later.missed, 0U);
}

TEST_P(KernelOutput, HasABufferWhoseSizeIsFixedOnceAKernelHasPrinted) {
  const Session& session = talker().session();
  ASSERT_OK(talker().Add());
  EXPECT_OK(session.SetLimit(ContextLimit::kPrintf, 2 * kMiB, kPatience));
  Say("one, ");
  EXPECT_ERROR(session.SetLimit(ContextLimit::kPrintf, 4 * kMiB, kPatience),
               Code::kInvalidArgument);
  Say("two");
  EXPECT_EQ(Read().text, "one, two");
}

TEST_P(KernelOutput, HasAFailedAssertionAndGoesOnAfterRecovery) {
  const Module faulty = Must(talker().session().LoadModuleFile(ModulePath("faulty")));
  Say("last words\n");
  // The launch itself may report the loss, which then lasts.
  talker().stream().Launch(Must(faulty.GetKernel("insist")), {}, 41).IgnoreError();
  EXPECT_ERROR(talker().stream().Synchronize(kPatience), Code::kAborted, "answer == 42");
  EXPECT_THAT(Read().text, testing::AllOf(HasSubstr("last words\n"), HasSubstr("answer == 42")));
  talker().Recover();
  Say("back again");
  EXPECT_EQ(Read().text, "back again");
  ExpectNobodyElseHas("last words");
  ExpectNobodyElseHas("answer == 42");
}

TEST_P(KernelOutput, OutlivesAKilledWorkerAndStaysOutOfTheLog) {
  if (OnGpu()) GTEST_SKIP() << "a GPU's driver keeps the text until it is asked for it";
  Say("unread secret\n");
  talker().KillWorker();
  EXPECT_ERROR(talker().Add(), Code::kAborted, "unread secret");
  talker().Recover();
  Say("next epoch\n");
  talker().KillWorker();
  EXPECT_THAT(talker().Add().ToString(), Not(HasSubstr("unread secret")));
  EXPECT_EQ(Read().text, "unread secret\nnext epoch\n");
  ExpectNobodyElseHas("unread secret");
}

}  // namespace
}  // namespace outboard::test

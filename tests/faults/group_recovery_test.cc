// A group's members share each loss and recover together, until one of them keeps causing losses.

#include <cuda.h>
#include <sys/prctl.h>
#include <unistd.h>

#include <future>
#include <list>
#include <set>
#include <thread>

#include "tests/faults/group.h"
#include "tests/faults/wrapper.h"

namespace outboard::test {
namespace {

// A member with memory of both kinds to keep, and a kernel that ends the context.
class Member : public Client {
 public:
  Member(const TestServer& server, const SessionOptions& options, uint64_t seed)
      : Client(server.Connect(), options),
        contents_(RandomBytes(100 * kKiB, seed)),
        device_(Upload(contents_)),
        host_(Must(session().AllocateHost(contents_.size(), kPatience))),
        wild_(Must(Must(session().LoadModuleFile(ModulePath("faulty"), {}, kPatience))
                       .GetKernel("wild", kPatience))) {
    Must(stream().Copy(host_, device_));
    Must(stream().Synchronize(kPatience));
  }

  void Fault() const {
    stream().Launch(wild_, {}, uint64_t{0x10}).IgnoreError();  // It may report the loss itself.
    AwaitLoss();
  }

  Loss AwaitLoss() const {
    if (!Eventually([&] { return IsLoss(session().Synchronize(kMoment)); })) {
      Abandon("a member does not hear of the loss");
    }
    return session().loss();
  }

  void ExpectToWorkWithItsMemory() const {
    EXPECT_TRUE(SameBytes(Download<uint8_t>(device_), contents_));
    EXPECT_TRUE(SameBytes(Download<uint8_t>(host_), contents_));
    EXPECT_OK(Add());
  }

  bool isolated() const { return Describe().isolated; }

 private:
  Bytes contents_;
  Buffer device_, host_;
  Kernel wild_;
};

class GroupLosses : public GroupTest {
 protected:
  static SessionOptions InOwnGroup() {
    return In(testing::UnitTest::GetInstance()->current_test_info()->name());
  }

  const Member& Join(std::chrono::nanoseconds time_limit = {}) {
    SessionOptions options = InOwnGroup();
    options.kernel_time_limit = time_limit;
    return members_.emplace_back(server(), options, members_.size() + 1);
  }

  // All at once, as separate programs would.
  void RecoverAll() const {
    for (const Member& member : members_) member.AwaitLoss();
    InThreads(static_cast<int>(members_.size()), [&](int i) {
      const Member& member = *std::next(members_.begin(), i);
      member.Recover();
      member.ExpectToWorkWithItsMemory();
    });
  }

 private:
  std::list<Member> members_;
};
OUTBOARD_ON_BOTH_TRANSPORTS(GroupLosses);

TEST_P(GroupLosses, ReachEveryMemberAndEachRecoversWithItsMemory) {
  const Member &culprit = Join(), &idle = Join(), &late = Join();
  const Client outsider = NewMember("outside");
  const pid_t old_worker = WorkerOf(culprit);
  culprit.Fault();
  for (const Member* member : {&culprit, &idle}) {
    const Loss loss = member->AwaitLoss();
    EXPECT_EQ(loss.cause, Loss::Cause::kFault);
    EXPECT_EQ(loss.cuda_error, CUDA_ERROR_ILLEGAL_ADDRESS);
    EXPECT_EQ(loss.had_work, member == &culprit);
    EXPECT_EQ(member->Recover().epoch, 2U);
    member->ExpectToWorkWithItsMemory();
  }
  EXPECT_OK(outsider.Add());

  // The others' recovery neither waits for this one nor hides the loss from it.
  EXPECT_EQ(late.AwaitLoss().cause, Loss::Cause::kFault);
  late.Recover();
  late.ExpectToWorkWithItsMemory();
  EXPECT_NE(WorkerOf(culprit), old_worker);
  for (const Member* member : {&culprit, &idle, &late, &Join()}) {
    EXPECT_EQ(WorkerOf(*member), WorkerOf(culprit));
    EXPECT_FALSE(member->isolated());
  }
}

TEST_P(GroupLosses, IncludeOneMembersCancellation) {
  const Member &canceller = Join(), &other = Join();
  ASSERT_OK(canceller.session().Cancel(kPatience));
  EXPECT_EQ(other.AwaitLoss().cause, Loss::Cause::kCancelled);
  RecoverAll();
  EXPECT_EQ(WorkerOf(canceller), WorkerOf(other));
}

TEST_P(GroupLosses, ComeOfAKernelPastItsOwnMembersTimeLimit) {
  const Member &strict = Join(1s), &lax = Join();
  const Buffer lax_scratch = lax.Zeros(8), strict_scratch = strict.Zeros(8);
  ASSERT_OK(lax.Linger(lax.stream(), lax_scratch, 1600ms));
  ASSERT_OK(lax.stream().Synchronize(kPatience));

  ASSERT_OK(strict.Linger(strict.stream(), strict_scratch, 9s));
  EXPECT_TRUE(strict.AwaitLoss().past_time_limit);
  EXPECT_EQ(lax.AwaitLoss().cause, Loss::Cause::kHang);
  RecoverAll();
}

TEST_P(GroupLosses, ComeOfARepeatedLaunchThatFaultsOrOverruns) {
  SessionOptions options = In(GetParam() == Transport::kRing ? "repeats" : "repeats over gRPC");
  options.kernel_time_limit = 1s;
  const Client member(server().Connect(), options);
  const Stream& stream = member.stream();
  const Buffer scratch = member.Zeros(8);
  const auto repeat = [&](const std::function<absl::Status()>& launch) {
    for (int round = 0; round < 12; ++round) {
      Must(launch());
      Must(stream.Synchronize(kPatience));
    }
  };
  repeat([&] { return member.Linger(stream, scratch, {}); });
  ASSERT_OK(member.Linger(stream, scratch, 8s));
  EXPECT_TRUE(IsLoss(stream.Synchronize(kPatience)));
  EXPECT_EQ(member.session().loss().cause, Loss::Cause::kHang);
  member.Recover();

  const Kernel& store = member.kernel("store");
  repeat([&] { return stream.Launch(store, {}, scratch, 1); });
  stream.Launch(store, {}, uint64_t{16}, 1).IgnoreError();  // It may report the loss itself.
  EXPECT_TRUE(IsLoss(stream.Synchronize(kPatience)));
  EXPECT_EQ(member.session().loss().cause, Loss::Cause::kFault);
}

TEST_P(GroupLosses, TwiceInARowIsolateThoseWhoHadWorkBothTimes) {
  const Member &culprit = Join(), &busy = Join();
  const Member &busy_at_first = Join(), &busy_at_last = Join(), &idle = Join();
  for (const Member* also_busy : {&busy_at_first, &busy_at_last}) {
    const Gate one(busy, busy.stream()), other(*also_busy, also_busy->stream());
    culprit.Fault();
    RecoverAll();
  }
  EXPECT_TRUE(culprit.isolated());
  EXPECT_TRUE(busy.isolated());
  const pid_t groups_worker = WorkerOf(idle);
  EXPECT_EQ(std::set({WorkerOf(culprit), WorkerOf(busy), groups_worker}).size(), 3U);

  // The culprit now harms only itself, and stays apart.
  culprit.Fault();
  culprit.Recover();
  culprit.ExpectToWorkWithItsMemory();
  EXPECT_TRUE(culprit.isolated());
  EXPECT_NE(WorkerOf(culprit), groups_worker);
  busy.ExpectToWorkWithItsMemory();
  for (const Member* member : {&busy_at_first, &busy_at_last, &idle}) {
    EXPECT_FALSE(member->isolated());
    EXPECT_EQ(WorkerOf(*member), groups_worker);
    EXPECT_EQ(member->Describe().losses, 2U);
    member->ExpectToWorkWithItsMemory();
  }
}

TEST_P(GroupLosses, ThatAreFarApartIsolateNobody) {
  const TestServer forgetful({.flags = {"--spare-workers", "0", "--group-loss-window", "0.3"}});
  const Member culprit(forgetful, In("team"), 1);
  for (int i = 0; i < 2; ++i) {
    std::this_thread::sleep_for(i * 400ms);
    culprit.Fault();
    culprit.Recover();
  }
  EXPECT_FALSE(culprit.isolated());
  EXPECT_EQ(WorkerOf(culprit), WorkerOf(NewMember("team", forgetful)));
  culprit.ExpectToWorkWithItsMemory();
}

TEST_P(GroupLosses, ByCancellationCountAgainstTheCancellerAlone) {
  const Member &canceller = Join(), &busy = Join();
  for (int i = 0; i < 2; ++i) {
    const Gate gate(busy, busy.stream());
    ASSERT_OK(canceller.session().Cancel(kPatience));
    RecoverAll();
  }
  EXPECT_TRUE(canceller.isolated());
  EXPECT_FALSE(busy.isolated());
}

TEST_P(GroupLosses, TwiceInARowIsolateAMemberThatWasOnlyLoading) {
  if (OnGpu()) GTEST_SKIP() << "this needs the wrapper driver";
  const Wrapper wrapper;
  const TestServer server({.driver = wrapper.path(), .flags = {"--spare-workers", "0"}});
  const Member loader(server, In("team"), 1), idle(server, In("team"), 2);
  for (int i = 0; i < 2; ++i) {
    wrapper.SetRules({Crash("cuModuleLoadDataEx")});
    EXPECT_ERROR(loader.session().LoadModuleFile(ModulePath("survivor"), {}, kPatience),
                 Code::kAborted);
    wrapper.Mend();
    for (const Member* member : {&loader, &idle}) {
      member->AwaitLoss();
      member->Recover();
      member->ExpectToWorkWithItsMemory();
    }
    EXPECT_EQ(loader.isolated(), i == 1);
  }
  EXPECT_FALSE(idle.isolated());
}

TEST_P(GroupLosses, DoNotComeOfCancellingARecovery) {
  if (OnGpu()) GTEST_SKIP() << "this needs the wrapper driver";
  const Wrapper wrapper;
  const TestServer server({.driver = wrapper.path(), .flags = {"--spare-workers", "0"}});
  const Member early(server, In("team"), 1), late(server, In("team"), 2);
  early.Fault();
  early.Recover();
  late.AwaitLoss();
  const pid_t worker = WorkerOf(early);

  wrapper.SetRules({Hold("cuMemImportFromShareableHandle")});
  auto recovery = std::async(std::launch::async, [&] { return late.session().Recover(kPatience); });
  EXPECT_EQ(wrapper.AwaitStrike(), worker);
  EXPECT_OK(late.session().Cancel(kPatience));
  wrapper.Mend();
  EXPECT_ERROR(recovery.get(), Code::kAborted, "cancelled");

  late.Recover();
  for (const Member* member : {&early, &late}) {
    member->ExpectToWorkWithItsMemory();
    EXPECT_EQ(WorkerOf(*member), worker);
  }
}

// The worker lets go of a broken-off recovery's host memory only when the device is calm.
TEST_P(GroupLosses, EndWithARecoveryThatFollowsABrokenOneAtOnce) {
  if (OnGpu()) GTEST_SKIP() << "this needs the wrapper driver";
  for (const bool cancelled : {true, false}) {
    SCOPED_TRACE(cancelled ? "the first is cancelled" : "the first fails");
    const Wrapper wrapper;
    const TestServer server({.driver = wrapper.path(), .flags = {"--spare-workers", "0"}});
    const Member early(server, In("team"), 1), late(server, In("team"), 2);
    const auto recover = [&] { return late.session().Recover(kPatience); };
    early.Fault();
    early.Recover();
    late.AwaitLoss();
    const pid_t worker = WorkerOf(early);

    // Modules come after buffers.
    const std::string load = "cuModuleLoadDataEx", stay_pinned = Hold("cuMemHostUnregister");
    wrapper.SetRules({cancelled ? Hold(load) : Fail(load, CUDA_ERROR_OUT_OF_MEMORY), stay_pinned});
    auto first = std::async(std::launch::async, recover);
    wrapper.AwaitStrike();
    if (cancelled) {
      EXPECT_OK(late.session().Cancel(kPatience));
      wrapper.Publish({stay_pinned});
    }
    EXPECT_EQ(first.get().status().code(), cancelled ? Code::kAborted : Code::kResourceExhausted);

    auto second = std::async(std::launch::async, recover);
    EXPECT_EQ(second.wait_for(300ms), std::future_status::timeout);
    wrapper.Mend();
    ASSERT_OK(second.get());
    for (const Member* member : {&early, &late}) {
      member->ExpectToWorkWithItsMemory();
      EXPECT_EQ(WorkerOf(*member), worker);
    }
  }
}

// Programs that end at their loss instead of recovering, and are started again.
class RestartedPrograms : public GroupLosses {
 protected:
  static void Run(const char* program, const std::function<void()>& body) {
    InChild([&] {
      prctl(PR_SET_NAME, program);
      body();
    });
  }

  // Whether a new session of the program is kept out of the group.
  static bool StartsAlone(const char* program, const TestServer& at = server()) {
    Process process([&] {
      prctl(PR_SET_NAME, program);
      const Client client(at.Connect(), InOwnGroup());
      Must(client.Add());
      if (client.Describe().isolated) _exit(kAlone);
    });
    const int code = process.Wait();
    EXPECT_TRUE(code == 0 || code == kAlone) << code;
    return code == kAlone;
  }

 private:
  static constexpr int kAlone = 10;
};
OUTBOARD_ON_BOTH_TRANSPORTS(RestartedPrograms);

TEST_P(RestartedPrograms, StartAloneAfterTwoLossesAndThenHarmNobody) {
  const Member& steady = Join();
  const auto fault = [] { Member(server(), InOwnGroup(), 9).Fault(); };
  for (int i = 0; i < 2; ++i) {
    EXPECT_FALSE(StartsAlone("faulty"));
    Run("faulty", fault);
    RecoverAll();
  }
  ASSERT_TRUE(Eventually([] { return StartsAlone("faulty"); }));
  EXPECT_FALSE(StartsAlone("sound"));

  Run("faulty", fault);
  steady.ExpectToWorkWithItsMemory();
  EXPECT_EQ(steady.Describe().losses, 2U);
  EXPECT_FALSE(steady.isolated());
}

TEST_P(RestartedPrograms, AnswerOnceForALossHoweverManyOfThemHadWork) {
  Run("twins", [] {
    const Member one(server(), InOwnGroup(), 1), other(server(), InOwnGroup(), 2);
    const Gate gate(one, one.stream());
    other.Fault();
    one.AwaitLoss();
  });
  EXPECT_FALSE(StartsAlone("twins"));
}

TEST_P(RestartedPrograms, AreLetInAgainOnceTheWindowHasPassed) {
  const TestServer server({.flags = {"--spare-workers", "0", "--group-loss-window", "5"}});
  const auto fault = [&] { Member(server, InOwnGroup(), 9).Fault(); };
  ASSERT_TRUE(Eventually([&] {
    Run("faulty", fault);
    return StartsAlone("faulty", server);
  }));
  EXPECT_TRUE(Eventually([&] {
    std::this_thread::sleep_for(500ms);
    return !StartsAlone("faulty", server);
  }));
}

}  // namespace
}  // namespace outboard::test

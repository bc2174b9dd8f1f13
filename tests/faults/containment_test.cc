// A lost worker costs its own session an error until it recovers, and nobody else anything.

#include <cuda.h>
#include <gmock/gmock.h>

#include <csignal>
#include <thread>

#include "tests/support/fixture.h"

namespace outboard::test {
namespace {

constexpr uint64_t kWildAddress = 0x10;

// The shared session is the neighbour.
class Containment : public SessionTest {
 protected:
  void SetUp() override {
    SessionTest::SetUp();
    victim_ = std::make_unique<Client>(NewClient());
    module_ = Must(victim().session().LoadModuleFile(ModulePath("faulty")));
    worker_ = victim().Describe().worker_pid;
  }

  const Client& victim() const { return *victim_; }
  Loss loss() const { return victim().session().loss(); }
  pid_t worker() const { return worker_; }
  Kernel Faulty(const std::string& name) const { return Must(module_.GetKernel(name)); }

  // Strikes while a thread waits for a held stream and an event loop watches, and returns what the
  // thread was told. The session has recovered by then.
  absl::Status Suffer(const std::function<void()>& queue,
                      const std::function<void(Gate&)>& strike) const {
    const Buffer neighbours = client().Upload(Words{1});
    const pid_t neighbours_worker = client().Describe().worker_pid;
    const Buffer buffer = victim().Upload(Words{5, 6});
    const Event event = victim().NewEvent();
    const int descriptor = Must(victim().session().Descriptor());

    Gate gate(victim(), victim().stream());
    queue();
    Must(victim().stream().Record(event));
    EXPECT_FALSE(Must(event.Query()));
    absl::Status told;
    std::jthread waiter([&] { told = victim().stream().Synchronize(kPatience); });
    std::this_thread::sleep_for(kMoment);  // Most likely it now sleeps; it must wake either way.
    Must(client().Increment(stream(), neighbours));
    const Clock::time_point start = Clock::now();
    strike(gate);
    waiter.join();
    EXPECT_LT(Clock::now() - start, 5s) << "it took the gate's end or a deadline to wake it";
    EXPECT_TRUE(IsLoss(told)) << told;
    EXPECT_TRUE(Readable(descriptor, 5s));
    ExpectSticky(told, buffer, event);
    EXPECT_TRUE(Readable(descriptor, 0s));
    EXPECT_TRUE(Eventually([&] { return !IsRunning(worker_); }));
    EXPECT_EQ(victim().Describe().worker_pid, 0);

    EXPECT_EQ(client().Download(neighbours), Words{2});
    EXPECT_EQ(client().Describe().worker_pid, neighbours_worker);
    EXPECT_EQ(client().session().loss().cause, Loss::Cause::kNone);
    EXPECT_OK(NewClient().Add());

    EXPECT_TRUE(loss().had_work);
    EXPECT_FALSE(loss().past_time_limit);
    EXPECT_FALSE(loss().recovered);
    EXPECT_EQ(victim().Recover().epoch, 2U);
    EXPECT_TRUE(loss().recovered);
    EXPECT_EQ(loss().epoch, 1U);
    EXPECT_EQ(victim().Download(buffer), (Words{5, 6}));
    EXPECT_OK(victim().Add());
    return told;
  }

  template <typename... Args>
  absl::Status SufferFrom(const Kernel& kernel, Args... arguments) const {
    return Suffer([&] { Must(victim().stream().Launch(kernel, {}, arguments...)); },
                  [](Gate& gate) { gate.Open(); });
  }

  absl::Status SufferSignal(int signal) const {
    return Suffer([] {}, [&](Gate&) { kill(worker_, signal); });
  }

 private:
  void ExpectSticky(const absl::Status& first, const Buffer& buffer, const Event& event) const {
    const Session& session = victim().session();
    const Stream& stream = victim().stream();
    Words words(1);
    const std::pair<const char*, absl::Status> calls[] = {
        {"ClearError", stream.ClearError()},
        {"Launch", victim().Increment(stream, buffer)},
        {"Write", stream.Write(buffer, words)},
        {"Read", stream.Read(buffer, words)},
        {"Copy", stream.Copy(buffer.Slice(4), buffer.Slice(0, 4))},
        {"Fill", stream.Fill(buffer, 0)},
        {"Wait", stream.Wait(event)},
        {"Query", stream.Query().status()},
        {"Event::Query", event.Query().status()},
        {"Event::Synchronize", event.Synchronize()},
        {"Record", stream.Record(event)},
        {"Synchronize", session.Synchronize()},
        {"Acknowledge", session.Acknowledge()},
        {"Allocate", session.Allocate(4).status()},
        {"AllocateHost", session.AllocateHost(4).status()},
        {"LoadModule", session.LoadModuleFile(ModulePath("basic")).status()},
        {"ListKernels", module_.ListKernels().status()},
    };
    for (const auto& [call, status] : calls) EXPECT_EQ(status, first) << call;
  }

  std::unique_ptr<Client> victim_;
  Module module_;
  pid_t worker_ = 0;
};
OUTBOARD_ON_BOTH_TRANSPORTS(Containment);

TEST_P(Containment, HoldsAWildPointer) {
  const absl::Status told = SufferFrom(Faulty("wild"), kWildAddress);
  EXPECT_ERROR(told, Code::kAborted, "CUDA_ERROR_ILLEGAL_ADDRESS");
  EXPECT_EQ(CudaError(told), CUDA_ERROR_ILLEGAL_ADDRESS);
  EXPECT_EQ(loss().cause, Loss::Cause::kFault);
  EXPECT_EQ(loss().cuda_error, CUDA_ERROR_ILLEGAL_ADDRESS);
}

TEST_P(Containment, HoldsATrap) {
  EXPECT_ERROR(SufferFrom(Faulty("trap")), Code::kAborted, "CUDA_ERROR_");
  EXPECT_EQ(loss().cause, Loss::Cause::kFault);
  // It depends on the GPU's generation.
  EXPECT_THAT(loss().cuda_error,
              testing::AnyOf(CUDA_ERROR_LAUNCH_FAILED, CUDA_ERROR_ILLEGAL_INSTRUCTION));
}

TEST_P(Containment, HoldsAFailedAssertionAndPassesOnItsText) {
  const Kernel insist = Faulty("insist");
  ASSERT_OK(victim().stream().Launch(insist, {}, 42));
  ASSERT_OK(victim().stream().Synchronize(kPatience));
  EXPECT_ERROR(SufferFrom(insist, 41), Code::kAborted, "answer == 42", "faulty.cu");
  EXPECT_EQ(loss().cause, Loss::Cause::kFault);
  EXPECT_EQ(loss().cuda_error, CUDA_ERROR_ASSERT);
}

TEST_P(Containment, HoldsAKilledWorker) {
  EXPECT_ERROR(SufferSignal(SIGKILL), Code::kAborted, "KILL");
  EXPECT_EQ(loss().cause, Loss::Cause::kKilled);
  EXPECT_EQ(loss().signal, SIGKILL);
}

TEST_P(Containment, HoldsACrashedWorker) {
  EXPECT_ERROR(SufferSignal(SIGSEGV), Code::kAborted, "SEGV");
  EXPECT_EQ(loss().cause, Loss::Cause::kCrash);
  EXPECT_EQ(loss().signal, SIGSEGV);
}

TEST_P(Containment, HoldsACancellation) {
  EXPECT_ERROR(Suffer([] {}, [&](Gate&) { EXPECT_OK(victim().session().Cancel(kPatience)); }),
               Code::kAborted, "cancel");
  EXPECT_EQ(loss().cause, Loss::Cause::kCancelled);
}

TEST_P(Containment, NoticesAFaultThatNobodyWaitsFor) {
  const int descriptor = Must(victim().session().Descriptor());
  victim().stream().Launch(Faulty("wild"), {}, kWildAddress).IgnoreError();  // It may be the loss.
  EXPECT_TRUE(Eventually([&] { return !IsRunning(worker()); }));
  EXPECT_TRUE(Eventually(
      [&] { return Readable(descriptor, kPatience) && IsLoss(victim().session().Acknowledge()); }));
  EXPECT_EQ(loss().cause, Loss::Cause::kFault);
}

TEST_P(Containment, WakesACallerThatWaitsForRoomOrForData) {
  const Bytes contents(8 * kMiB);
  const Buffer buffer = victim().Upload(contents);
  const Stream reading = victim().NewStream();
  const Gate gate(victim(), victim().stream()), other_gate(victim(), reading);
  std::jthread writer([&] {
    absl::Status status;
    while (status.ok()) status = victim().stream().Write(buffer, contents, kPatience);
    EXPECT_ERROR(status, Code::kAborted);
  });
  std::jthread reader(
      [&] { EXPECT_ERROR(reading.Read(buffer, Bytes(4 * kMiB), kPatience), Code::kAborted); });
  std::this_thread::sleep_for(4 * kMoment);  // As above.
  kill(worker(), SIGKILL);
}

TEST_P(Containment, KeepsDeadlinesWhileAWorkerIsStoppedAndGoesOnAfterwards) {
  const Buffer counter = victim().Zeros(4);
  kill(worker(), SIGSTOP);
  ASSERT_TRUE(Eventually([&] { return IsStopped(worker()); }));
  EXPECT_OK(victim().Increment(victim().stream(), counter));
  EXPECT_ERROR(victim().stream().Synchronize(kMoment), Code::kDeadlineExceeded);
  EXPECT_ERROR(victim().session().Allocate(100 * kMiB, kMoment), Code::kDeadlineExceeded);
  EXPECT_ERROR(victim().session().LoadModuleFile(ModulePath("basic"), {}, kMoment),
               Code::kDeadlineExceeded);
  EXPECT_OK(client().Add());
  kill(worker(), SIGCONT);
  EXPECT_EQ(victim().Download(counter), Words{1});
  EXPECT_OK(victim().Add());
  // What the caller gave up on is not held for ever.
  EXPECT_TRUE(Eventually([&] { return victim().Describe().device_bytes < 100 * kMiB; }));
}

}  // namespace
}  // namespace outboard::test

// Both ends of a channel in one process, where a test can also scribble on it.

#include <gtest/gtest.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cstring>
#include <thread>
#include <tuple>

#include "proto/channel/consumer.h"
#include "proto/channel/producer.h"
#include "tests/support/status.h"

namespace outboard::ipc {
namespace {

using test::Code;
using test::Must;

class Channel : public testing::Test {
 protected:
  void SetUp() override {
    std::vector<UniqueFd> ends(kChannelDescriptors);
    ends[kRingMemory] = Must(CreateSharedMemory("ring", sizeof(Ring)));
    ends[kStatusMemory] = Must(CreateSharedMemory("status", sizeof(StatusPage)));
    std::tie(doorbell_, ends[kDoorbell]) = Must(SocketPair());
    const int ring = ends[kRingMemory].get();
    ring_ = Must(Mapping::Create(ring, sizeof(Ring), Mapping::Access::kReadWrite));
    producer_ = Must(Producer::Create(ring, ends[kStatusMemory].get(), doorbell_.get(), -1));
    consumer_ = std::make_unique<Consumer>(Must(Consumer::Create(std::move(ends))));
  }

  Ring& ring() const { return ring_.As<Ring>(); }
  Producer& producer() const { return *producer_; }
  Consumer& consumer() const { return *consumer_; }
  void EndConsumer() { consumer_.reset(); }

  absl::Status OutcomeOf(uint64_t number) const {
    consumer().status().fences[0].reached = 100;
    return producer().Wait({0, number}, kAtOnce);
  }

 private:
  UniqueFd doorbell_;
  Mapping ring_;
  std::unique_ptr<Producer> producer_;
  std::unique_ptr<Consumer> consumer_;
};

TEST(StatusPages, CannotBeWrittenThroughADescriptorOnceFrozen) {
  const UniqueFd page = Must(CreateFreezableMemory("status", sizeof(StatusPage)));
  const auto map = [&](Mapping::Access access) {
    return Mapping::Create(page.get(), sizeof(StatusPage), access);
  };
  const Mapping workers = Must(map(Mapping::Access::kReadWrite));
  ASSERT_TRUE(Freeze(page.get()));

  EXPECT_ERROR(map(Mapping::Access::kReadWrite), Code::kPermissionDenied);
  EXPECT_EQ(pwrite(page.get(), "x", 1, 0), -1);
  const Mapping clients = Must(map(Mapping::Access::kRead));
  EXPECT_EQ(mprotect(clients.data(), clients.size(), PROT_READ | PROT_WRITE), -1);
  workers.As<StatusPage>().fences[0].reached = 7;
  EXPECT_EQ(clients.As<StatusPage>().fences[0].reached, 7);
}

std::string CommandFor(uint32_t stream, uint64_t number) {
  std::string command(number * 7919 % 3000, static_cast<char>(stream * 31 + number));
  return command;
}

TEST_F(Channel, CarriesEachThreadsCommandsInOrderAcrossManyWrapsAndSleeps) {
  constexpr uint32_t kThreads = 3;
  constexpr uint64_t kCommands = 4000;
  std::vector<std::jthread> threads;
  threads.reserve(kThreads);
  for (uint32_t stream = 0; stream < kThreads; ++stream) {
    threads.emplace_back([this, stream] {
      for (uint64_t number = 1; number <= kCommands; ++number) {
        const Time deadline = In(std::chrono::seconds(30));
        ASSERT_EQ(producer().Push(stream, CommandFor(stream, number), false, deadline).value_or(0),
                  number);
      }
    });
  }
  uint64_t taken[kThreads] = {};
  for (uint64_t total = 0; total < kThreads * kCommands; ++total) {
    while (consumer().Head() == consumer().tail()) consumer().Sleep(-1, kNever);
    const Consumer::Record record = Must(consumer().Take(consumer().Head()));
    const std::string expected = CommandFor(record.stream, ++taken[record.stream]);
    ASSERT_EQ(*record.command, expected);
    consumer().status().credit_returned[record.stream] += CreditCost(expected.size());
    consumer().AnnounceRoom();
    consumer().AnnounceProgress();
  }
}

TEST_F(Channel, StopsOneStreamAtItsCreditAndLetsAnotherPass) {
  uint64_t accepted = 0;
  for (; producer().Push(0, "x", false, kAtOnce).ok(); ++accepted) {
    Must(consumer().Take(consumer().Head()));
    consumer().AnnounceRoom();
  }
  EXPECT_EQ(accepted, kStreamCredit / CreditCost(1));
  EXPECT_EQ(producer().Last(0), accepted);
  EXPECT_OK(producer().Push(1, "x", false, kAtOnce));
}

TEST_F(Channel, RefusesRecordsThatLeaveTheRingOrNameNoStream) {
  const auto take = [&](RecordHeader header, uint64_t head) {
    std::memcpy(ring().data, &header, sizeof header);
    return consumer().Take(head).status();
  };
  constexpr uint16_t kCommand = RecordHeader::kCommand;
  EXPECT_ERROR(take({9, 0, kCommand}, 16), Code::kDataLoss);
  EXPECT_ERROR(take({0, 0, kCommand}, 7), Code::kDataLoss);
  EXPECT_ERROR(take({0, 0, kCommand}, Ring::kCapacity + 8), Code::kDataLoss);
  EXPECT_ERROR(take({kMaxCommandSize + 1, 0, kCommand}, Ring::kCapacity), Code::kDataLoss);
  EXPECT_ERROR(take({UINT32_MAX, 0, kCommand}, Ring::kCapacity), Code::kDataLoss);
  EXPECT_ERROR(take({0, kMaxStreams, kCommand}, 8), Code::kDataLoss);
  EXPECT_ERROR(take({0, 0, 0}, 8), Code::kDataLoss);
  EXPECT_ERROR(take({0, 0, 8}, 8), Code::kDataLoss);
  EXPECT_OK(take({8, kMaxStreams - 1, kCommand}, 16));
}

TEST_F(Channel, ReportsAnErrorForJustTheCommandsThatItSkipped) {
  consumer().PublishError(0, 10, WithCudaError(absl::NotFoundError("first"), 500));
  EXPECT_OK(OutcomeOf(9));
  EXPECT_ERROR(OutcomeOf(10), Code::kNotFound, "first");
  EXPECT_EQ(CudaErrorOf(OutcomeOf(99)), 500);

  consumer().PublishErrorCleared(0, 20);
  EXPECT_ERROR(OutcomeOf(19), Code::kNotFound, "first");
  EXPECT_OK(OutcomeOf(20));

  consumer().PublishError(0, 30, absl::InternalError(std::string(5000, 'x')));
  EXPECT_OK(OutcomeOf(9));
  EXPECT_ERROR(OutcomeOf(15), Code::kFailedPrecondition, "skipped");
  EXPECT_OK(OutcomeOf(25));
  EXPECT_ERROR(OutcomeOf(30), Code::kInternal, "xxx...");
}

TEST_F(Channel, WakesEverySleeperWhenItsPeerGoes) {
  Must(producer().Push(0, "", true, kAtOnce));
  const auto wait = [&] { EXPECT_ERROR(producer().Wait({0, 1}, kNever), Code::kAborted); };
  const std::jthread first(wait), second(wait), third(wait);
  while (ring().wake == 0) std::this_thread::yield();
  EndConsumer();
}

}  // namespace
}  // namespace outboard::ipc

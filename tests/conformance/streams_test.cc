// Streams and events: order, independence, waits, threads and limits.

#include <deque>
#include <thread>

#include "tests/support/fixture.h"

namespace outboard::test {
namespace {

using Streams = SessionTest;
OUTBOARD_ON_BOTH_TRANSPORTS(Streams);

TEST_P(Streams, RunAllKindsOfWorkInOrder) {
  const Buffer a = client().Zeros(4), b = client().Zeros(4);
  uint32_t expected = 0;
  for (uint32_t i = 0; i < 500; ++i) {
    ASSERT_OK(i % 2 == 0 ? stream().Write(b, Words{i}) : stream().Fill(b, i));
    ASSERT_OK(stream().Launch(client().kernel("add"), {}, a, b, 1));
    ASSERT_OK(stream().Launch(client().kernel("mix"), {}, b, 7));
    ASSERT_OK(stream().Copy(a, b));
    expected = (expected + i) * 31 + 7;
  }
  EXPECT_EQ(client().Download(a), Words{expected});
}

TEST_P(Streams, LaunchAndReadWhile5000LaunchesWaitBehindATwoSecondKernelInAnother) {
  const Stream busy = client().NewStream();
  const Buffer counter = client().Zeros(4), word = client().Zeros(4);
  Gate gate(client(), busy, 2s);
  for (int i = 0; i < 5000; ++i) ASSERT_OK(client().Increment(busy, counter));

  ASSERT_OK(client().Store(stream(), word, 42));
  EXPECT_EQ(client().Download(word), Words{42});
  EXPECT_EQ(client().Download(counter), Words{0});
  EXPECT_TRUE(gate.holding());

  gate.Open();
  ASSERT_OK(busy.Synchronize(kPatience));
  EXPECT_EQ(client().Download(counter), Words{5000});
}

TEST_P(Streams, ThatPauseLetTheProgramWorkInTheirOrder) {
  const Stream paused = client().NewStream();
  const Buffer word = client().Zeros(4);
  const Event reached = client().NewEvent();
  std::vector<outboard_position> pauses;
  for (uint32_t i = 0; i < 3; ++i) {
    ASSERT_OK(client().Increment(paused, word));
    if (i == 0) {
      ASSERT_OK(paused.Record(reached));
    }
    pauses.push_back(Must(paused.Pause()));
  }
  ASSERT_OK(reached.Synchronize(kPatience));
  for (uint32_t passed = 1; passed <= 3; ++passed) {
    EXPECT_ERROR(paused.Synchronize(50ms), Code::kDeadlineExceeded);
    EXPECT_TRUE(Eventually([&] { return client().Download(word) == Words{passed}; }));
    for (int again = 0; again < 2; ++again) ASSERT_OK(paused.Resume(pauses[passed - 1]));
  }
  EXPECT_ERROR(paused.Resume({pauses[2].epoch, pauses[2].number + 1}), Code::kInvalidArgument);
  EXPECT_OK(paused.Synchronize(kPatience));
}

TEST_P(Streams, ThatAreReleasedWhilePausedFinishTheirWork) {
  const Buffer word = client().Zeros(4);
  {
    const Stream paused = client().NewStream();
    ASSERT_OK(paused.Pause());
    ASSERT_OK(client().Store(paused, word, 7));
  }
  ASSERT_OK(session().Synchronize(kPatience));
  EXPECT_EQ(client().Download(word), Words{7});

  // The id's next user owes nothing to that.
  const Stream next = client().NewStream();
  ASSERT_OK(next.Pause());
  EXPECT_ERROR(next.Synchronize(50ms), Code::kDeadlineExceeded);
}

TEST_P(Streams, ThatWerePausedAtALossRunAfterItAndCanPauseAgain) {
  const Client own = NewClient();
  const Buffer word = own.Zeros(4);
  const Stream paused = own.NewStream();
  for (int i = 0; i < 10; ++i) ASSERT_OK(own.Store(paused, word, 0));
  const outboard_position old = Must(paused.Pause());
  own.KillWorker();
  own.Recover();
  ASSERT_OK(own.Store(paused, word, 1));
  ASSERT_OK(paused.Synchronize(kPatience));

  const outboard_position pause = Must(paused.Pause());
  ASSERT_OK(own.Store(paused, word, 2));
  ASSERT_OK(paused.Resume(old));
  EXPECT_ERROR(paused.Synchronize(50ms), Code::kDeadlineExceeded);
  EXPECT_EQ(own.Download(word), Words{1});
  ASSERT_OK(paused.Resume(pause));
  ASSERT_OK(paused.Synchronize(kPatience));
  EXPECT_EQ(own.Download(word), Words{2});
}

TEST_P(Streams, ThatAreFullBlockTheirCallerUntilItsDeadlineAndLoseNothing) {
  const Stream busy = client().NewStream();
  const Buffer counter = client().Zeros(4);
  Gate gate(client(), busy);
  uint32_t accepted = 0;
  absl::Status status;
  while (accepted < 1'000'000 && (status = client().Increment(busy, counter, 500ms)).ok()) {
    ++accepted;
  }
  EXPECT_ERROR(status, Code::kDeadlineExceeded);
  EXPECT_GE(accepted, 5000U);

  std::jthread blocked([&] { EXPECT_OK(client().Increment(busy, counter)); });
  EXPECT_OK(client().Add());
  EXPECT_TRUE(gate.holding());
  gate.Open();
  blocked.join();
  ASSERT_OK(busy.Synchronize(kPatience));
  EXPECT_EQ(client().Download(counter), Words{accepted + 1});
}

TEST_P(Streams, ThatWaitForAnEventHoldUpNoOther) {
  const Stream busy = client().NewStream(), waiting = client().NewStream();
  const Buffer counter = client().Zeros(4);
  const Event event = client().NewEvent();
  Gate gate(client(), busy);
  // The record lies deeper than the driver's own queue, so the wait reaches the worker before it.
  for (int i = 0; i < 1500; ++i) ASSERT_OK(client().Increment(busy, counter));
  ASSERT_OK(busy.Record(event));
  ASSERT_OK(waiting.Wait(event));
  ASSERT_OK(waiting.Launch(client().kernel("mix"), {}, counter, 1));
  EXPECT_OK(client().Add());
  EXPECT_TRUE(gate.holding());
  gate.Open();
  ASSERT_OK(waiting.Synchronize(kPatience));
  EXPECT_EQ(client().Download(counter), Words{1500 * 31 + 1});
}

// The device has eight queues, and four for copies; the driver holds 56 blocking events in each.
TEST_P(Streams, AreNotHeldUpBySixOthersHoweverManyThereAre) {
  const Client fresh = NewClient();
  std::vector<Stream> streams(40);
  for (Stream& each : streams) each = fresh.NewStream();
  const Buffer counters = fresh.Zeros(4 * streams.size()), scratch = fresh.Zeros(8 << 20);
  const Buffer pinned = Must(fresh.session().AllocateHost(1 << 20));
  const Event event = fresh.NewEvent();
  const Bytes data = RandomBytes(1 << 20);
  Bytes back(data.size());

  std::deque<Gate> gates;
  for (size_t i = 0; i < 6; ++i) {
    const Stream& held = streams[i * 3];
    gates.emplace_back(fresh, held);
    ASSERT_OK(held.Copy(scratch.Slice((1 + i) << 20), pinned));
    for (int j = 0; j < 100; ++j) {
      ASSERT_OK(fresh.Increment(held, counters.Slice(i * 3 * 4, 4)));
      ASSERT_OK(held.Record(event));
    }
  }
  for (size_t i = 0; i < streams.size(); ++i) {
    if (i % 3 == 0 && i < 18) continue;
    ASSERT_OK(streams[i].Write(scratch, data));
    ASSERT_OK(fresh.Store(streams[i], counters.Slice(i * 4, 4), 100));
    ASSERT_OK(streams[i].Read(scratch, back, kPatience));
    ASSERT_TRUE(SameBytes(back, data));
  }
  EXPECT_OK(fresh.session().Allocate(16 << 20));
  for (Gate& gate : gates) {
    EXPECT_TRUE(gate.holding());
    gate.Open();
  }
  ASSERT_OK(fresh.session().Synchronize(kPatience));
  EXPECT_EQ(fresh.Download(counters), Words(streams.size(), 100));
}

TEST_P(Streams, ThatOutnumberTheDevicesQueuesTakeTurnsAndKeepTheirOrder) {
  constexpr uint32_t kRounds = 300;
  std::vector<Stream> streams(20);
  for (Stream& each : streams) each = client().NewStream();
  const Buffer words = client().Zeros(4 * streams.size());
  const Event start = client().NewEvent();
  Gate gate(client(), stream());
  ASSERT_OK(stream().Record(start));
  for (const Stream& each : streams) ASSERT_OK(each.Wait(start));
  uint32_t expected = 0;
  for (uint32_t round = 0; round < kRounds; ++round) {
    expected = expected * 31 + round;
    for (size_t i = 0; i < streams.size(); ++i) {
      ASSERT_OK(streams[i].Launch(client().kernel("mix"), {}, words.Slice(4 * i), round));
    }
  }
  // Waiting for an event is no reason to keep a queue from a stream that has work to do.

  const Stream free = client().NewStream();
  const Buffer word = Must(client().session().Allocate(4));
  ASSERT_OK(client().Store(free, word, 7));
  EXPECT_OK(free.Synchronize(kPatience));
  EXPECT_TRUE(gate.holding());
  gate.Open();
  ASSERT_OK(session().Synchronize(kPatience));
  EXPECT_EQ(client().Download(words), Words(streams.size(), expected));
}

TEST_P(Streams, ThatAllHaveWritesWaitingLeaveStagingMemoryForAnother) {
  const Client fresh = NewClient();
  const Bytes data = RandomBytes(2048);
  const Buffer buffer = fresh.Zeros(200 * data.size()), word = fresh.Upload(Words{7});
  const Stream busy = fresh.NewStream();
  const Event event = fresh.NewEvent();
  Gate gate(fresh, busy);
  ASSERT_OK(busy.Record(event));
  std::vector<Stream> streams(200);
  for (size_t i = 0; i < streams.size(); ++i) {
    streams[i] = fresh.NewStream();
    ASSERT_OK(streams[i].Wait(event));
    ASSERT_OK(streams[i].Write(buffer.Slice(i * data.size()), data, kPatience));
  }
  EXPECT_EQ(fresh.Download(word), Words{7});
  EXPECT_LT(fresh.Describe().host_bytes, 32U << 20);
  EXPECT_TRUE(gate.holding());
  gate.Open();
  ASSERT_OK(fresh.session().Synchronize(kPatience));
  EXPECT_TRUE(SameBytes(fresh.Download<uint8_t>(buffer.Slice(199 * data.size())), data));
}

TEST_P(Streams, GoOnWhileAnotherFillsHostMemory) {
  const Buffer large = Must(session().AllocateHost(256 << 20)), word = client().Upload(Words{7});
  const volatile uint8_t& first = large.As<uint8_t>().front();
  const volatile uint8_t& last = large.As<uint8_t>().back();
  const Stream filling = client().NewStream();
  // One read that starts and ends within a fill is proof, however the threads are scheduled.
  bool overtook = false;
  for (uint8_t round = 1; round < 100 && !overtook; ++round) {
    ASSERT_OK(filling.Fill(large, round));
    for (const auto end = Clock::now() + kPatience; first != round;) ASSERT_LT(Clock::now(), end);
    ASSERT_EQ(client().Download(word), Words{7});
    overtook = last != round;
    ASSERT_OK(filling.Synchronize(kPatience));
  }
  EXPECT_TRUE(overtook);
}

TEST_P(Streams, GiveUpWaitsAtTheirDeadlineAndNoSooner) {
  const Event event = client().NewEvent();
  Gate gate(client(), stream());
  ASSERT_OK(stream().Record(event));
  const Clock::time_point start = Clock::now();
  EXPECT_ERROR(stream().Synchronize(kMoment), Code::kDeadlineExceeded);
  EXPECT_ERROR(event.Synchronize(kMoment), Code::kDeadlineExceeded);
  EXPECT_ERROR(session().Synchronize(kMoment), Code::kDeadlineExceeded);
  EXPECT_GE(Clock::now() - start, 3 * kMoment);
  EXPECT_ERROR(stream().Synchronize(0s), Code::kDeadlineExceeded);
  EXPECT_ERROR(stream().Synchronize(start), Code::kDeadlineExceeded);
  gate.Open();
  EXPECT_OK(event.Synchronize(std::chrono::hours::max()));
}

TEST_P(Streams, AnswerQueriesWithoutWaiting) {
  const Stream stream = client().NewStream();
  EXPECT_TRUE(Must(stream.Query()));
  Gate gate(client(), stream);
  EXPECT_FALSE(Must(stream.Query()));
  gate.Open();
  EXPECT_TRUE(Eventually([&] { return Must(stream.Query()); }));
  EXPECT_FALSE(gate.holding());
}

TEST_P(Streams, WakeAnEventLoopThroughTheDescriptor) {
  const Client fresh = NewClient();
  const int descriptor = Must(fresh.session().Descriptor());
  const Event event = fresh.NewEvent();
  for (int round = 0; round < 6; ++round) {
    Gate gate(fresh, fresh.stream());
    ASSERT_OK(fresh.stream().Record(event));
    const auto done = [&] { return Must(round % 2 == 0 ? fresh.stream().Query() : event.Query()); };
    // It may wake for nothing, but it must come to rest.
    ASSERT_TRUE(Eventually([&] {
      Must(fresh.session().Acknowledge());
      return !done() && !Readable(descriptor, kMoment);
    }));
    gate.Open();
    do {
      ASSERT_TRUE(Readable(descriptor, kPatience)) << "in round " << round;
      ASSERT_OK(fresh.session().Acknowledge());
    } while (!done());
  }
}

TEST_P(Streams, ThatAreReleasedRunTheirWorkAndHoldUpNoSuccessor) {
  const Buffer word = client().Zeros(4);
  Stream released = client().NewStream();
  Gate gate(client(), released);
  ASSERT_OK(client().Store(released, word, 1));
  released = {};
  const Stream successor = client().NewStream();
  ASSERT_OK(client().Store(successor, word, 2));
  ASSERT_OK(successor.Synchronize(kPatience));
  EXPECT_TRUE(gate.holding());
  gate.Open();
  ASSERT_OK(session().Synchronize(kPatience));
  EXPECT_EQ(client().Download(word), Words{1});
}

TEST_P(Streams, CanBeSharedByManyThreads) {
  constexpr int kThreads = 8, kRounds = 200;
  const Buffer counter = client().Zeros(4);
  InThreads(kThreads, [&](int thread) {
    const Buffer own = Must(session().Allocate(8));
    for (uint32_t i = 0; i < kRounds; ++i) {
      Must(client().Increment(stream(), counter));
      const Words words = {static_cast<uint32_t>(thread), i};
      Must(stream().Write(own, words));
      if (i % 10 != 0) continue;
      ASSERT_EQ(client().Download(own), words);
    }
  });
  EXPECT_EQ(client().Download(counter), Words{kThreads * kRounds});
}

TEST_P(Streams, OfManyThreadsKeepTheirDataApart) {
  InThreads(8, [&](int thread) {
    const Kernel affine = Must(Load("formats").GetKernel("affine"));
    for (int round = 0; round < 8; ++round) {
      const Stream own = client().NewStream();
      const Event event = client().NewEvent();
      Bytes bytes = RandomBytes(uint64_t{200} << 2 * round, 10 * thread + round);
      const Buffer buffer = Must(session().Allocate(bytes.size()));
      Must(own.Write(buffer, bytes));
      Must(own.Fill(buffer.Slice(0, 4), thread));
      Must(own.Launch(affine, {}, buffer));
      Must(own.Record(event));
      Must(event.Synchronize(kPatience));
      bytes[0] = static_cast<uint8_t>(3 * thread + 1);
      bytes[1] = bytes[2] = bytes[3] = 0;
      Bytes read(bytes.size());
      Must(own.Read(buffer, read, kPatience));
      ASSERT_TRUE(SameBytes(read, bytes));
    }
  });
}

TEST_P(Streams, AreLimitedTo1024AtOnceButNotInAll) {
  const Client fresh = NewClient();
  const Buffer counter = fresh.Zeros(4);
  std::vector<Stream> streams(1023);  // The client has one.
  for (Stream& stream : streams) stream = fresh.NewStream();
  EXPECT_ERROR(fresh.session().CreateStream(), Code::kResourceExhausted, "1024");
  for (const Stream& stream : streams) ASSERT_OK(fresh.Increment(stream, counter));
  ASSERT_OK(fresh.session().Synchronize(kPatience));
  streams.clear();
  for (int i = 0; i < 2500; ++i) ASSERT_OK(fresh.Increment(fresh.NewStream(), counter));
  ASSERT_OK(fresh.session().Synchronize(kPatience));
  EXPECT_EQ(fresh.Download(counter), Words{1023 + 2500});
}

using Events = SessionTest;
OUTBOARD_ON_BOTH_TRANSPORTS(Events);

TEST_P(Events, StandForNoWorkBeforeTheirFirstRecord) {
  const Stream busy = client().NewStream();
  const Gate gate(client(), busy);
  ASSERT_OK(busy.Record(client().NewEvent()));  // The next event may get this one's number.
  const Event event = client().NewEvent();
  EXPECT_TRUE(Must(event.Query()));
  EXPECT_OK(event.Synchronize(kPatience));
  EXPECT_OK(stream().Wait(event));
  EXPECT_OK(client().Add());
  EXPECT_TRUE(gate.holding());
}

TEST_P(Events, StandForTheWorkBeforeTheirRecordAndNoLater) {
  const Event before = client().NewEvent(), after = client().NewEvent();
  ASSERT_OK(stream().Record(before));
  Gate gate(client(), stream());
  ASSERT_OK(stream().Record(after));
  EXPECT_OK(before.Synchronize(kPatience));
  EXPECT_TRUE(Must(before.Query()));
  EXPECT_FALSE(Must(after.Query()));
  gate.Open();
  EXPECT_TRUE(Eventually([&] { return Must(after.Query()); }));
}

TEST_P(Events, HoldAWaitToTheRecordThatCameBeforeIt) {
  const Stream producer = client().NewStream(), consumer = client().NewStream();
  const Buffer word = client().Zeros(4);
  Event event = client().NewEvent();
  Gate gate(client(), producer);
  ASSERT_OK(client().Store(producer, word, 1));
  ASSERT_OK(producer.Record(event));
  ASSERT_OK(consumer.Wait(event));
  ASSERT_OK(consumer.Launch(client().kernel("mix"), {}, word, 2));

  ASSERT_OK(stream().Record(event));
  EXPECT_OK(event.Synchronize(kPatience));
  event = {};
  EXPECT_ERROR(consumer.Synchronize(kMoment), Code::kDeadlineExceeded);
  gate.Open();
  ASSERT_OK(consumer.Synchronize(kPatience));
  EXPECT_EQ(client().Download(word), Words{33});
}

TEST_P(Events, DoNotHoldAWaitToARecordThatCameAfterIt) {
  const Stream first = client().NewStream(), second = client().NewStream();
  const Buffer counter = client().Zeros(4);
  const Event event = client().NewEvent();
  Gate early(client(), first);
  const Gate late(client(), second);
  // Deeper than the driver's queue, so that the worker sees the second record before the first.
  for (int i = 0; i < 1500; ++i) ASSERT_OK(client().Increment(first, counter));
  ASSERT_OK(first.Record(event));
  ASSERT_OK(stream().Wait(event));
  ASSERT_OK(second.Record(event));
  early.Open();
  EXPECT_EQ(client().Download(counter), Words{1500});
  EXPECT_FALSE(Must(event.Query()));
}

TEST_P(Events, OrderTwoStreamsThatTakeTurns) {
  const Stream streams[] = {client().NewStream(), client().NewStream()};
  const Buffer word = client().Zeros(4);
  const Event event = client().NewEvent();
  uint32_t expected = 0;
  for (uint32_t i = 0; i < 1000; ++i) {
    ASSERT_OK(streams[i % 2].Wait(event));
    ASSERT_OK(streams[i % 2].Launch(client().kernel("mix"), {}, word, i));
    ASSERT_OK(streams[i % 2].Record(event));
    expected = expected * 31 + i;
  }
  ASSERT_OK(stream().Wait(event));
  EXPECT_EQ(client().Download(word), Words{expected});
}

TEST_P(Events, TimeTheWorkBetweenThem) {
  const Event start = client().NewEvent({.timing = true}),
              end = client().NewEvent({.timing = true});
  for (const std::chrono::milliseconds length : {200ms, 20ms}) {
    const Clock::time_point began = Clock::now();
    ASSERT_OK(stream().Record(start));
    Gate gate(client(), stream(), length);
    ASSERT_OK(stream().Record(end));
    EXPECT_ERROR(end.Since(start, 1ms), Code::kDeadlineExceeded);
    gate.Open();
    const std::chrono::nanoseconds elapsed = Must(end.Since(start, kPatience));
    // The margin is for the difference between the device's clocks and ours.
    EXPECT_GE(elapsed, length - 1ms);
    EXPECT_LE(elapsed, Clock::now() - began + 1ms);
  }
}

TEST_P(Events, GiveNoTimeWithoutTimingOrARecord) {
  const Event timed = client().NewEvent({.timing = true}), plain = client().NewEvent();
  ASSERT_OK(stream().Record(timed));
  ASSERT_OK(stream().Record(plain));
  EXPECT_ERROR(plain.Since(timed), Code::kFailedPrecondition, "timing");
  EXPECT_ERROR(client().NewEvent({.timing = true}).Since(timed), Code::kFailedPrecondition,
               "record");
}

TEST_P(Events, AreLimitedTo65536AtOnceButNotInAll) {
  std::vector<Event> events(65536);
  for (Event& event : events) event = client().NewEvent();
  EXPECT_ERROR(session().CreateEvent(), Code::kResourceExhausted, "65536");
  ASSERT_OK(stream().Record(events.back()));
  ASSERT_OK(events.back().Synchronize(kPatience));
  events.clear();
  for (int i = 0; i < 70'000; ++i) {
    const Event event = client().NewEvent({.timing = i % 3 == 0});
    if (i % 500 != 0) continue;
    ASSERT_OK(stream().Record(event));
    ASSERT_OK(event.Synchronize(kPatience));
  }
}

}  // namespace
}  // namespace outboard::test

// Writes, reads, copies and fills.

#include <sys/mman.h>

#include <algorithm>
#include <cstring>
#include <memory>

#include "tests/support/fixture.h"

namespace outboard::test {
namespace {

using Copies = SessionTest;
OUTBOARD_ON_BOTH_TRANSPORTS(Copies);

// The sizes lie around those at which a transfer changes its way: in the command, in one staged
// piece, in several, and with helper threads.
TEST_P(Copies, OfAnySizeAndAlignmentMoveTheirBytesAndNoOthers) {
  const Bytes source = RandomBytes(41 * kMiB);
  for (const uint64_t size :
       {uint64_t{1}, uint64_t{7}, kKiB - 1, kKiB, kKiB + 1, 4 * kKiB + 1, 64 * kKiB + 1,
        2 * kMiB - 1, 2 * kMiB, 2 * kMiB + 1, 4 * kMiB + 3, 40 * kMiB + 12345}) {
    SCOPED_TRACE(size);
    const std::span data = std::span(source).subspan(size % 1001, size);
    const Buffer buffer = client().Zeros(size + 6);
    ASSERT_OK(stream().Write(buffer.Slice(3), data));
    Bytes expected(size + 6);
    std::memcpy(&expected[3], data.data(), size);
    EXPECT_TRUE(SameBytes(client().Download<uint8_t>(buffer), expected));

    Bytes read(size + 6);
    ASSERT_OK(stream().Read(buffer.Slice(3), std::span(read).subspan(3, size)));
    EXPECT_TRUE(SameBytes(read, expected));
  }
}

TEST_P(Copies, Of3Point3GigabytesWorkInOneCall) {
  constexpr uint64_t kSize = 3'300'000'000;
  if (session().device().memory_bytes < kSize + 512 * kMiB) GTEST_SKIP() << "the device is small";
  // Its length is prime, so a piece in a wrong place shows.
  const Bytes tile = RandomBytes(1'000'003);
  const auto memory = std::make_unique_for_overwrite<uint8_t[]>(kSize);
  const std::span all(memory.get(), kSize);
  // Otherwise most of the time goes into page faults.
  madvise(all.data() + (-reinterpret_cast<uintptr_t>(all.data()) % (2 * kMiB)), kSize - 2 * kMiB,
          MADV_HUGEPAGE);
  const auto piece = [&](uint64_t at) {
    return all.subspan(at, std::min(tile.size(), kSize - at));
  };
  for (uint64_t at = 0; at < kSize; at += tile.size()) {
    std::memcpy(&all[at], tile.data(), piece(at).size());
  }
  const Buffer buffer = Must(session().Allocate(kSize));
  ASSERT_OK(stream().Write(buffer, all));
  EXPECT_TRUE(SameBytes(client().Download<uint8_t>(buffer.Slice(kSize - 100)), all.last(100)));

  std::memset(all.data(), 0, kSize);
  ASSERT_OK(stream().Read(buffer, all));
  for (uint64_t at = 0; at < kSize; at += tile.size()) {
    ASSERT_TRUE(SameBytes(piece(at), std::span(tile).first(piece(at).size()))) << "at " << at;
  }
}

TEST_P(Copies, LeaveTheSourceOfAWriteFreeForReuse) {
  for (const uint64_t size : {uint64_t{16}, 100 * kKiB, 3 * kMiB}) {
    const Buffer buffer = client().Zeros(size);
    Bytes source = RandomBytes(size);
    Gate gate(client(), stream());
    ASSERT_OK(stream().Write(buffer, source, kPatience));
    std::ranges::fill(source, 0);
    gate.Open();
    EXPECT_TRUE(SameBytes(client().Download<uint8_t>(buffer), RandomBytes(size)));
  }
}

TEST_P(Copies, NeverTouchTheDestinationOfAReadThatTimedOut) {
  for (const uint64_t size : {uint64_t{4}, 100 * kKiB, 9 * kMiB}) {
    const Bytes contents = RandomBytes(size);
    const Buffer buffer = client().Upload(contents);
    Bytes destination(size);
    Gate gate(client(), stream());
    EXPECT_ERROR(stream().Read(buffer, destination, kMoment), Code::kDeadlineExceeded);
    gate.Open();
    EXPECT_TRUE(SameBytes(client().Download<uint8_t>(buffer), contents));
    EXPECT_TRUE(SameBytes(destination, Bytes(size)));
  }
}

TEST_P(Copies, GoOnAfterMoreReadsTimedOutThanThereIsRoomToKeep) {
  const Bytes contents = RandomBytes(8 * kMiB);
  const Buffer buffer = client().Upload(contents);
  Bytes destination(contents.size());
  Gate gate(client(), stream());
  for (int i = 0; i < 150; ++i) {
    ASSERT_TRUE(HasStatus(stream().Read(buffer, destination, 2ms), Code::kDeadlineExceeded));
  }
  gate.Open();
  EXPECT_TRUE(SameBytes(client().Download<uint8_t>(buffer), contents));
}

TEST_P(Copies, PiledUpOnAHeldStreamLeaveRoomForThoseOfOthers) {
  const Bytes contents = RandomBytes(8 * kMiB);
  const Buffer held = client().Zeros(contents.size());
  const Stream busy = client().NewStream();
  const Gate gate(client(), busy);
  absl::Status status;
  for (int i = 0; i < 64 && status.ok(); ++i) status = busy.Write(held, contents, 4 * kMoment);
  EXPECT_ERROR(status, Code::kDeadlineExceeded);
  EXPECT_TRUE(SameBytes(client().Download<uint8_t>(client().Upload(contents)), contents));
  EXPECT_TRUE(gate.holding());
}

TEST_P(Copies, GoBetweenAllKindsOfBuffer) {
  const Bytes contents = RandomBytes(3 * kMiB + 1);
  const uint64_t size = contents.size();
  const Buffer in = Must(session().AllocateHost(size)), out = Must(session().AllocateHost(size));
  const Buffer last = Must(session().AllocateHost(size));
  const Buffer first = client().Zeros(size), second = client().Zeros(size + 1);
  std::ranges::copy(contents, in.As<uint8_t>().begin());
  ASSERT_OK(stream().Copy(first, in));
  ASSERT_OK(stream().Copy(second.Slice(1), first));
  ASSERT_OK(stream().Copy(out, second.Slice(1)));
  ASSERT_OK(stream().Copy(last, out));
  ASSERT_OK(stream().Synchronize(kPatience));
  EXPECT_TRUE(SameBytes(last.As<uint8_t>(), contents));
}

TEST_P(Copies, BetweenHostBuffersKeepTheStreamsOrderAndHoldUpNoOther) {
  const Buffer from = Must(session().AllocateHost(8)), to = Must(session().AllocateHost(8));
  const Stream busy = client().NewStream();
  Gate gate(client(), busy);
  ASSERT_OK(client().Store(busy, from, 5));
  ASSERT_OK(busy.Write(from.Slice(4), Words{6}));
  ASSERT_OK(busy.Copy(to, from));
  ASSERT_OK(client().Add());
  EXPECT_TRUE(gate.holding());
  EXPECT_EQ(client().Download(from), (Words{0, 0}));
  gate.Open();
  Words words(2);
  ASSERT_OK(busy.Read(to, words, kPatience));
  EXPECT_EQ(words, (Words{5, 6}));
}

TEST_P(Copies, ThatOverlapOrDoNotFitAreRefused) {
  const Buffer buffer = client().Upload(Words{1, 2, 3, 4});
  EXPECT_ERROR(stream().Copy(buffer.Slice(7), buffer.Slice(0, 8)), Code::kInvalidArgument,
               "overlap");
  EXPECT_ERROR(stream().Copy(buffer, buffer.Slice(7, 8)), Code::kInvalidArgument, "overlap");
  EXPECT_ERROR(stream().Write(buffer, Words(5)), Code::kInvalidArgument, "20", "16");
  EXPECT_ERROR(stream().Read(buffer, Words(5)), Code::kInvalidArgument, "20", "16");
  EXPECT_OK(stream().Copy(buffer.Slice(8), buffer.Slice(0, 8)));
  EXPECT_EQ(client().Download(buffer), (Words{1, 2, 1, 2}));
}

TEST_P(Copies, WithPitchesMoveABoxAndLeaveItsGapsAlone) {
  const Bytes source = RandomBytes(20'000), background = RandomBytes(20'000, 2);
  const Buffer from = client().Upload(source), host = Must(session().AllocateHost(20'000));
  const Buffer device = client().Zeros(20'000);
  for (const Extent extent : {Extent{33, 7, 1}, Extent{33, 7, 5}, Extent{50, 1, 3}, Extent{0, 7, 5},
                              Extent{33, 0, 5}, Extent{33, 7, 0}}) {
    Bytes expected = background;
    for (uint64_t slice = 0; slice < extent.slices; ++slice) {
      for (uint64_t row = 0; row < extent.rows; ++row) {
        std::copy_n(&source[5 + (slice * 11 + row) * 101], extent.row_bytes,
                    &expected[3 + (slice * 8 + row) * 50]);
      }
    }
    const bool flat = extent.slices == 1;  // Then the rows of a slice need not be given.
    for (const Span to : {Span(device), Span(host)}) {
      ASSERT_OK(stream().Write(to, background));
      ASSERT_OK(stream().Copy({to.Slice(3), 50, flat ? 0U : 8U},
                              {from.Slice(5), 101, flat ? 0U : 11U}, extent));
      EXPECT_TRUE(SameBytes(client().Download<uint8_t>(to), expected));
    }
  }
}

TEST_P(Copies, WithPitchesMayEndWithTheirLastRowAndNoLater) {
  const Buffer from = client().Upload(Bytes(30, 1)), to = client().Zeros(210);
  const auto copy = [&](const Pitched& target, const Extent& extent) {
    return stream().Copy(target, {from, 10, 1}, extent);
  };
  EXPECT_ERROR(copy({to.Slice(1), 100}, {10, 3}), Code::kInvalidArgument);
  EXPECT_ERROR(copy({to, 9}, {10, 3}), Code::kInvalidArgument, "pitch");
  EXPECT_ERROR(copy({to, 10, 0}, {10, 1, 2}), Code::kInvalidArgument, "rows");
  // Each of these wraps to a small extent.
  EXPECT_ERROR(copy({to, uint64_t{1} << 63}, {10, 3}), Code::kInvalidArgument);
  EXPECT_ERROR(copy({to, 16, uint64_t{1} << 60}, {10, 1, 2}), Code::kInvalidArgument);
  EXPECT_ERROR(copy({to, 16}, {10, (uint64_t{1} << 63) + 1}), Code::kInvalidArgument);
  EXPECT_EQ(client().Download<uint8_t>(to), Bytes(210));
  ASSERT_OK(copy({to, 100}, {10, 3}));
  EXPECT_EQ(client().Download<uint8_t>(to.Slice(199, 3)), (Bytes{0, 1, 1}));
}

using Fills = SessionTest;
OUTBOARD_ON_BOTH_TRANSPORTS(Fills);

TEST_P(Fills, RepeatPatternsOfOneTwoAndFourBytes) {
  for (const Buffer& buffer : {client().Zeros(20), Must(session().AllocateHost(20))}) {
    ASSERT_OK(stream().Fill(buffer.Slice(1, 3), uint8_t{9}));
    ASSERT_OK(stream().Fill(buffer.Slice(6, 4), uint16_t{0x0201}));
    ASSERT_OK(stream().Fill(buffer.Slice(12, 8), uint32_t{0x06050403}));
    EXPECT_EQ(client().Download<uint8_t>(buffer),
              (Bytes{0, 9, 9, 9, 0, 0, 1, 2, 1, 2, 0, 0, 3, 4, 5, 6, 3, 4, 5, 6}));
  }
}

TEST_P(Fills, RefuseAPatternThatDoesNotDivideAddressAndSize) {
  const Buffer buffer = client().Zeros(16);
  EXPECT_ERROR(stream().Fill(buffer.Slice(2, 8), 1.0F), Code::kInvalidArgument, "4");
  EXPECT_ERROR(stream().Fill(buffer.Slice(0, 7), uint16_t{1}), Code::kInvalidArgument, "2");
  const uint64_t pattern = 1;
  for (const size_t size : {0, 3, 8}) {
    EXPECT_EQ(outboard_stream_fill(stream().get(), buffer.address(), 8, &pattern, size, 0),
              OUTBOARD_INVALID_ARGUMENT);
  }
  EXPECT_EQ(client().Download<uint8_t>(buffer), Bytes(16));
}

}  // namespace
}  // namespace outboard::test

// Buffers: their ranges, the pool, and when memory is reused and comes back.

#include <algorithm>
#include <random>

#include "tests/support/fixture.h"

namespace outboard::test {
namespace {

// Sizes that the pool serves, and that it does not.
constexpr uint64_t kPooled = 1000;
constexpr uint64_t kUnpooled = 96 * kMiB + 1000;

bool Overlap(Span a, Span b) {
  return a.address < b.address + b.size && b.address < a.address + a.size;
}

class Memory : public SessionTest {
 protected:
  // Tries every call that takes a range.
  static void ExpectRefused(Span range) {
    SCOPED_TRACE(testing::Message() << range.size << " bytes at " << std::hex << range.address);
    const Buffer good = client().Zeros(16);
    EXPECT_ERROR(stream().Fill(range, uint8_t{0xee}), Code::kInvalidArgument);
    // The C API, as C++ compares sizes first. Each call must refuse before it touches `bytes`.
    Bytes bytes(16, 0xee);
    outboard_stream* const c = stream().get();
    const auto [address, size] = range;
    for (const outboard_code code :
         {outboard_stream_write(c, address, bytes.data(), size, OUTBOARD_FOREVER),
          outboard_stream_read(c, bytes.data(), address, size, OUTBOARD_FOREVER),
          outboard_stream_copy(c, address, good.address(), size, OUTBOARD_FOREVER),
          outboard_stream_copy(c, good.address(), address, size, OUTBOARD_FOREVER)}) {
      EXPECT_EQ(code, OUTBOARD_INVALID_ARGUMENT);
    }
    EXPECT_EQ(bytes, Bytes(16, 0xee));
    EXPECT_EQ(client().Download<uint8_t>(good), Bytes(16));
  }
};
OUTBOARD_ON_BOTH_TRANSPORTS(Memory);

TEST_P(Memory, OfSizeZeroSucceedsAndDoesNothing) {
  const Buffer buffer = client().Upload(Words{1});
  const Buffer device = Must(session().Allocate(0)), host = Must(session().AllocateHost(0));
  EXPECT_EQ(device.address(), 0U);
  EXPECT_EQ(host.address(), 0U);
  EXPECT_TRUE(host.As<char>().empty());
  for (const Span empty : {Span(device), Span(host), buffer.Slice(0, 0), buffer.Slice(4)}) {
    EXPECT_OK(stream().Write(empty, Bytes()));
    EXPECT_OK(stream().Read(empty, Bytes()));
    EXPECT_OK(stream().Copy(buffer, empty));
    EXPECT_OK(stream().Fill(empty, 0));
  }
  EXPECT_EQ(client().Download(buffer), Words{1});
}

TEST_P(Memory, RefusesRangesThatEndOneByteLateOrWrap) {
  for (const Buffer& buffer :
       {Must(session().Allocate(kPooled)), Must(session().Allocate(kUnpooled)),
        Must(session().AllocateHost(kPooled))}) {
    const Span last = buffer.Slice(buffer.size() - 8);
    ASSERT_OK(stream().Write(last, Words{1, 2}));
    ExpectRefused(last.Slice(0, 9));
    ExpectRefused(last.Slice(8, 1));
    ExpectRefused(last.Slice(0, UINT64_MAX));
    ExpectRefused(last.Slice(0, 4 - last.address));  // It ends at address 4.
    ExpectRefused(buffer.Slice(UINT64_MAX - 3, 8));
    ExpectRefused(buffer.Slice(buffer.size() + 1));
    EXPECT_EQ(client().Download(last), (Words{1, 2}));
  }
}

TEST_P(Memory, RefusesARangeThatSpansTwoBuffers) {
  std::vector<Buffer> buffers(64);
  for (Buffer& buffer : buffers) buffer = Must(session().Allocate(256));
  const auto first = std::ranges::adjacent_find(
      buffers, [](const Buffer& a, const Buffer& b) { return a.address() + 256 == b.address(); });
  ExpectRefused((first == buffers.end() ? buffers[0] : *first).Slice(252, 8));
}

TEST_P(Memory, RefusesFreedAddresses) {
  for (const auto& [size, host] :
       {std::pair{kPooled, false}, {kUnpooled, false}, {kPooled, true}}) {
    const Span freed = Must(host ? session().AllocateHost(size) : session().Allocate(size));
    Words word(1);
    EXPECT_ERROR(stream().Read(freed, word), Code::kInvalidArgument);
    EXPECT_ERROR(stream().Write(freed, word), Code::kInvalidArgument);
    EXPECT_ERROR(stream().Fill(freed, 0), Code::kInvalidArgument);
    EXPECT_ERROR(client().Increment(stream(), freed), Code::kInvalidArgument);
  }
}

TEST_P(Memory, RefusesNullAndThisProcesssOwnAddresses) {
  uint32_t local = 0;
  const Span own{reinterpret_cast<uintptr_t>(&local), sizeof local};
  ExpectRefused({0, 4});
  ExpectRefused(own);
  EXPECT_ERROR(client().Increment(stream(), own), Code::kInvalidArgument);
}

TEST_P(Memory, IsAlignedAndNeverOverlapsThroughRandomUse) {
  std::mt19937 random(2);
  std::vector<Buffer> live(100);
  Bytes marks(live.size());
  for (int step = 0; step < 1500; ++step) {
    const size_t slot = random() % live.size();
    live[slot] = {};
    Buffer buffer = Must(session().Allocate(1 + random() % (1U << random() % 21)));
    ASSERT_EQ(buffer.address() % 256, 0U);
    for (const Buffer& other : live) ASSERT_FALSE(Overlap(buffer, other));
    marks[slot] = static_cast<uint8_t>(step);
    ASSERT_OK(stream().Fill(buffer, marks[slot]));
    live[slot] = std::move(buffer);
  }
  for (size_t slot = 0; slot < live.size(); ++slot) {
    EXPECT_TRUE(
        SameBytes(client().Download<uint8_t>(live[slot]), Bytes(live[slot].size(), marks[slot])));
  }
}

TEST_P(Memory, ThatIsReleasedUnderQueuedWorkServesItAndNobodyElse) {
  for (const auto& [size, host] :
       {std::pair{kPooled, false}, {kUnpooled, false}, {kPooled, true}}) {
    const auto allocate = [&, size = size, host = host] {
      return Must(host ? session().AllocateHost(size) : session().Allocate(size));
    };
    const Stream busy = client().NewStream();
    const Buffer result = client().Zeros(4);
    Buffer released = allocate();
    const Span range = released;
    ASSERT_OK(busy.Write(range, Words{41}));
    Gate gate(client(), busy);
    ASSERT_OK(client().Increment(busy, range));
    ASSERT_OK(busy.Copy(result, range.Slice(0, 4)));
    released = {};

    std::vector<Buffer> later(4);
    for (Buffer& buffer : later) {
      buffer = allocate();
      EXPECT_FALSE(Overlap(buffer, range));
      ASSERT_OK(client().Store(stream(), buffer, 0));
    }
    ASSERT_OK(stream().Synchronize(kPatience));
    gate.Open();
    ASSERT_OK(busy.Synchronize(kPatience));
    EXPECT_EQ(client().Download(result), Words{42});
  }
}

TEST_P(Memory, ThatOneStreamStillUsesIsTakenOverInThatStreamsOrder) {
  constexpr uint32_t kRounds = 200;
  const Client fresh = NewClient();
  const Stream& stream = fresh.stream();
  const Buffer results = fresh.Zeros(kRounds * sizeof(uint32_t));
  Gate gate(fresh, stream);
  const uint64_t before = fresh.Describe().device_bytes;
  Words expected;
  for (uint32_t i = 0; i < kRounds; ++i) {
    const Buffer scratch = Must(fresh.session().Allocate(kMiB, stream));
    ASSERT_OK(fresh.Store(stream, scratch, i));
    ASSERT_OK(stream.Copy(results.Slice(i * sizeof(uint32_t)), scratch.Slice(0, 4)));
    expected.push_back(i);
  }
  EXPECT_LT(fresh.Describe().device_bytes - before, kRounds / 4 * kMiB);
  gate.Open();
  EXPECT_EQ(fresh.Download(results), expected);
}

TEST_P(Memory, ComesBackWhenItsWorkIsDoneAndNoSooner) {
  const Client fresh = NewClient();
  const auto held = [&] { return fresh.Describe().device_bytes; };
  Gate gate(fresh, fresh.stream());
  const SessionInfo before = fresh.Describe();
  {
    const Buffer device = Must(fresh.session().Allocate(kUnpooled));
    const Buffer host = Must(fresh.session().AllocateHost(8 * kMiB));
    ASSERT_OK(fresh.stream().Copy(device, host));
  }
  EXPECT_GE(held(), before.device_bytes + kUnpooled);
  EXPECT_GE(fresh.Describe().host_bytes, before.host_bytes + 8 * kMiB);
  gate.Open();  // Nobody waits for the stream.
  EXPECT_TRUE(Eventually([&] { return held() == before.device_bytes; }));
  EXPECT_TRUE(Eventually([&] { return fresh.Describe().host_bytes == before.host_bytes; }));
}

TEST_P(Memory, ForSmallBuffersIsSharedOutOfSlabsThatComeBack) {
  const auto held = [] { return client().Describe().device_bytes; };
  const uint64_t before = held();
  std::vector<Buffer> buffers(1024);
  for (Buffer& buffer : buffers) buffer = Must(session().Allocate(512 * kKiB));
  EXPECT_GE(held(), 512 * kMiB);
  EXPECT_LT(held(), before + 1024 * kMiB);  // A page each would take 2 GiB.
  buffers.clear();
  EXPECT_TRUE(Eventually([&] { return held() <= before + 128 * kMiB; })) << held();
}

TEST_P(Memory, BeyondTheDevicesIsRefusedAndTheSessionGoesOn) {
  const Buffer kept = client().Upload(Words{3});
  for (const uint64_t size : {session().device().memory_bytes + 1, uint64_t{1} << 60,
                              UINT64_MAX - kMiB, uint64_t{UINT64_MAX}}) {
    EXPECT_ERROR(session().Allocate(size), Code::kResourceExhausted);
  }
  EXPECT_ERROR(session().AllocateHost(uint64_t{1} << 60), Code::kResourceExhausted);
  EXPECT_ERROR(session().AllocateHost(UINT64_MAX), Code::kResourceExhausted);
  EXPECT_EQ(client().Download(kept), Words{3});
  EXPECT_OK(client().Add());
}

TEST_P(Memory, ThatRunsOutIsRefusedAndServesAgainOnceSomeIsReleased) {
  if (!OnGpu()) GTEST_SKIP() << "it would fill the host's memory; the wrapper driver stands in";
  const Client fresh = NewClient();
  const Buffer kept = fresh.Upload(Words{3});
  const uint64_t size = fresh.session().device().memory_bytes / 16;
  std::vector<Buffer> buffers;
  absl::Status status;
  while (status.ok() && buffers.size() <= 16) {
    absl::StatusOr<Buffer> buffer = fresh.session().Allocate(size, kPatience);
    status = buffer.status();
    if (status.ok()) buffers.push_back(*std::move(buffer));
  }
  EXPECT_ERROR(status, Code::kResourceExhausted, std::to_string(size));
  EXPECT_EQ(fresh.Download(kept), Words{3});
  ASSERT_FALSE(buffers.empty());
  ASSERT_OK(fresh.stream().Fill(buffers.back(), 1));
  buffers.pop_back();
  const Buffer again = Must(fresh.session().Allocate(size, kPatience));
  EXPECT_EQ(fresh.Download(again.Slice(0, 4)), Words{0});
}

TEST_P(Memory, OnTheHostIsZeroedAndHasOneAddressForKernelsAndThisProcess) {
  const Buffer host = Must(session().AllocateHost(3 * sizeof(uint32_t)));
  const std::span<uint32_t> words = host.As<uint32_t>();
  EXPECT_EQ(reinterpret_cast<uintptr_t>(words.data()), host.address());
  EXPECT_EQ(Words(words.begin(), words.end()), (Words{0, 0, 0}));
  words[1] = 9;
  ASSERT_OK(client().Increment(stream(), host.Slice(4)));
  ASSERT_OK(stream().Synchronize(kPatience));
  EXPECT_EQ(Words(words.begin(), words.end()), (Words{0, 10, 0}));
  EXPECT_TRUE(client().Zeros(4).As<uint32_t>().empty());
}

TEST_P(Memory, ThatIsReleasedHoldsUpNoStreamWhileAKernelRuns) {
  Buffer host = Must(session().AllocateHost(kMiB)), device = Must(session().Allocate(kUnpooled));
  const Stream busy = client().NewStream();
  const Gate gate(client(), busy);
  host = {};
  device = {};
  for (int i = 0; i < 20; ++i) ASSERT_OK(client().Add());
  EXPECT_TRUE(gate.holding());
}

}  // namespace
}  // namespace outboard::test

// Launches: their arguments, shapes and limits.

#include <algorithm>
#include <array>

#include "tests/support/fixture.h"

namespace outboard::test {
namespace {

// As in arguments.cu.
struct Padded {
  char tag;
  double weight;
  int16_t count;
};
struct Float4 {
  float x, y, z, w;
};
constexpr uint32_t kStaticSharedBytes = 4096;

class Launches : public SessionTest {
 protected:
  static Kernel Get(const std::string& name) { return Must(Load("arguments").GetKernel(name)); }

  template <size_t kSize>
  static void ExpectArrivesIntact(const Kernel& kernel, int launches) {
    const Buffer out = client().Zeros(launches * kSize);
    const Bytes bytes = RandomBytes(launches * kSize);
    std::array<uint8_t, kSize> blob;
    for (int i = 0; i < launches; ++i) {
      std::copy_n(&bytes[i * kSize], kSize, blob.begin());
      ASSERT_OK(stream().Launch(kernel, {}, out.Slice(i * kSize), blob));
    }
    EXPECT_TRUE(SameBytes(client().Download<uint8_t>(out), bytes));
  }
};
OUTBOARD_ON_BOTH_TRANSPORTS(Launches);

TEST_P(Launches, KnowTheLayoutOfTheirParameters) {
  const Kernel kernel = Get("mixed");
  Words offsets, sizes;
  for (const outboard_parameter& parameter :
       std::span(kernel.info().parameters, kernel.info().parameter_count)) {
    offsets.push_back(parameter.offset);
    sizes.push_back(parameter.size);
  }
  EXPECT_EQ(offsets, (Words{0, 8, 32, 48, 64, 72}));
  EXPECT_EQ(sizes, (Words{1, 24, 2, 16, 4, 8}));
}

TEST_P(Launches, CarryPaddedStructsAndVectorsIntact) {
  const Buffer out = client().Zeros(10 * sizeof(double));
  ASSERT_OK(stream().Launch(Get("mixed"), {}, 'a', Padded{'b', 0.1, -3}, int16_t{-4},
                            Float4{5, 6, 7, 8}, 9.5F, out));
  EXPECT_EQ(client().Download<double>(out),
            (std::vector<double>{'a', 'b', 0.1, -3, -4, 5, 6, 7, 8, 9.5}));
}

// Enough of them to go round the ring several times.
TEST_P(Launches, Carry8000BytesOfArgumentsIntact) { ExpectArrivesIntact<8000>(Get("large"), 300); }

TEST_P(Launches, CarryTheMostArgumentBytesThatAKernelCanTake) {
  ExpectArrivesIntact<32764 - 8>(Get("largest"), 3);
}

TEST_P(Launches, NeedNoArguments) {
  const Kernel nothing = Get("nothing");
  EXPECT_OK(stream().Launch(nothing, {}));
  EXPECT_OK(stream().Synchronize(kPatience));
  EXPECT_ERROR(stream().Launch(nothing, {}, 1), Code::kInvalidArgument, "nothing");
}

TEST_P(Launches, WithWrongArgumentsFailAtTheCallWithTheLayout) {
  const Kernel& add = client().kernel("add");
  const Buffer x = client().Upload(Words{1}), y = client().Upload(Words{2});
  for (const absl::Status& status :
       {stream().Launch(add, {}), stream().Launch(add, {}, x, y),
        stream().Launch(add, {}, x, y, 1, 1), stream().Launch(add, {}, x, y, uint64_t{1}),
        stream().Launch(add, {}, x, 1, y)}) {
    EXPECT_ERROR(status, Code::kInvalidArgument, "\"add\"", "8, 8, 4");
  }
  EXPECT_EQ(client().Download(y), Words{2});
}

TEST_P(Launches, PassSlicesAndEmptyBuffersAsPointers) {
  const Kernel remember = Get("remember");
  const Buffer out = client().Zeros(24), buffer = client().Zeros(100);
  ASSERT_OK(stream().Launch(remember, {}, buffer.Slice(33), out));
  ASSERT_OK(stream().Launch(remember, {}, Must(session().Allocate(0)), out.Slice(8)));
  // As the end of a range, such a pointer is ordinary C++.
  ASSERT_OK(stream().Launch(remember, {}, buffer.Slice(100), out.Slice(16)));
  EXPECT_EQ(client().Download<uint64_t>(out),
            (std::vector<uint64_t>{buffer.address() + 33, 0, buffer.address() + 100}));
}

TEST_P(Launches, RunEveryThreadOfThreeDimensionsOnce) {
  Words expected;
  for (uint32_t block = 0; block < 2 * 3 * 4; ++block) {
    for (uint32_t thread = 0; thread < 7 * 5 * 3; ++thread) {
      expected.push_back(1'000'000 + block / 6 * 100'000 + block / 2 % 3 * 10'000 +
                         block % 2 * 1000 + thread / 35 * 100 + thread / 7 % 5 * 10 + thread % 7);
    }
  }
  const Buffer out = client().Zeros(expected.size() * 4);
  ASSERT_OK(stream().Launch(Get("places"), {.grid = {2, 3, 4}, .block = {7, 5, 3}}, out));
  EXPECT_EQ(client().Download(out), expected);
}

TEST_P(Launches, OfAnEmptyGridSucceedAndDoNothing) {
  const Buffer counter = client().Zeros(4);
  for (const Dim3 grid : {Dim3(0), Dim3(4, 0), Dim3(4, 4, 0)}) {
    EXPECT_OK(stream().Launch(client().kernel("increment"), {.grid = grid}, counter));
  }
  EXPECT_EQ(client().Download(counter), Words{0});
}

TEST_P(Launches, WorkAtTheLimitsOfShapeAndFailAtTheCallBeyondThem) {
  const Buffer counter = client().Zeros(4);
  const auto launch = [&](Dim3 grid, Dim3 block) {
    return stream().Launch(client().kernel("increment"), {.grid = grid, .block = block}, counter);
  };
  EXPECT_ERROR(launch(1, 0), Code::kInvalidArgument, "block");
  EXPECT_ERROR(launch(1, 1025), Code::kInvalidArgument, "1025", "1024");
  EXPECT_ERROR(launch(1, {32, 33}), Code::kInvalidArgument, "1024");
  EXPECT_ERROR(launch(1, {1, 1, 65}), Code::kInvalidArgument, "65", "64");
  EXPECT_ERROR(launch(1, {65536, 65536}), Code::kInvalidArgument, "1024");
  EXPECT_ERROR(launch({1, 65536}, 1), Code::kInvalidArgument, "65536", "65535");
  EXPECT_ERROR(launch(UINT32_MAX, 1), Code::kInvalidArgument, "2147483647");
  EXPECT_OK(launch(1, 1024));
  EXPECT_OK(launch(1, {1, 1, 64}));
  EXPECT_OK(launch({1, 65535}, 1));
  EXPECT_EQ(client().Download(counter), Words{1024 + 64 + 65535});
}

TEST_P(Launches, GetAnyDynamicSharedMemoryThatFitsBesideTheStatic) {
  const Kernel share = Get("share");
  const uint32_t most = share.info().max_dynamic_shared_bytes;
  EXPECT_EQ(share.info().static_shared_bytes, kStaticSharedBytes);
  EXPECT_EQ(most, session().device().max_shared_bytes - kStaticSharedBytes);
  // The opt-in is needed once both kinds together pass 48 KiB.
  for (const uint32_t bytes :
       {4U, 44U << 10, (44U << 10) + 4, 48U << 10, (48U << 10) + 4, most, 8U}) {
    const uint32_t words = bytes / 4;
    Words expected(words);
    for (uint32_t i = 0; i < words; ++i) expected[i] = words - 1 - i + ((i + 1) % 1024 << 20);
    const Buffer out = client().Zeros(bytes);
    ASSERT_OK(stream().Launch(share, {.block = 64, .shared_bytes = bytes}, out, words));
    EXPECT_TRUE(client().Download(out) == expected) << bytes << " bytes";
  }
}

TEST_P(Launches, WithTooMuchSharedMemoryNameTheLimit) {
  const Kernel share = Get("share");
  const uint32_t most = share.info().max_dynamic_shared_bytes;
  for (const uint32_t bytes : {most + 1, UINT32_MAX}) {
    EXPECT_ERROR(stream().Launch(share, {.shared_bytes = bytes}, Span{}, 0), Code::kInvalidArgument,
                 std::to_string(bytes), std::to_string(most));
  }
}

TEST_P(Launches, InClustersCountTheGridInBlocksOrAreRefusedWhereTheDeviceHasNone) {
  const Buffer out = client().Zeros(8 * sizeof(uint32_t));
  if (!session().device().clusters) {
    EXPECT_ERROR(stream().Launch(client().kernel("increment"), {.grid = 8, .cluster = 4}, out),
                 Code::kUnimplemented, "cluster");
    return;
  }
  const Kernel any = Get("any_cluster");
  ASSERT_OK(stream().Launch(any, {.grid = 8, .cluster = 4}, out));
  EXPECT_EQ(client().Download(out), (Words{400, 401, 402, 403, 400, 401, 402, 403}));
  ASSERT_OK(stream().Launch(Get("own_cluster"), {.grid = 6}, out));
  EXPECT_EQ(client().Download(out), (Words{200, 201, 200, 201, 200, 201, 402, 403}));
  EXPECT_ERROR(stream().Launch(any, {.grid = 6, .cluster = 4}, out), Code::kInvalidArgument,
               "cluster");
  EXPECT_ERROR(stream().Launch(any, {.grid = 8, .cluster = {4, 0, 1}}, out), Code::kInvalidArgument,
               "cluster");
}

TEST_P(Launches, ThatCooperateHaveAllBlocksResidentOrAreRefusedWhereTheDeviceCannot) {
  const uint32_t blocks = session().device().multiprocessors;
  const Buffer arrived = client().Zeros(4), seen = client().Zeros(blocks * sizeof(uint32_t));
  const absl::Status status =
      stream().Launch(Get("rendezvous"), {.grid = blocks, .cooperative = true}, arrived, seen);
  if (!session().device().cooperative) {
    EXPECT_ERROR(status, Code::kUnimplemented, "cooperative");
    return;
  }
  ASSERT_OK(status);
  EXPECT_EQ(client().Download(seen), Words(blocks, blocks));
}

// The worker makes a graph of a kernel that is often launched and waited for.
class RepeatedLaunches : public Launches {
 protected:
  static constexpr uint32_t kRounds = 24;
};
OUTBOARD_ON_BOTH_TRANSPORTS(RepeatedLaunches);

TEST_P(RepeatedLaunches, FollowEachChangeOfShapeSharedMemoryAndArguments) {
  const Kernel share = Get("share");
  const Buffer counter = client().Zeros(4), out = client().Zeros(128 * kKiB);
  for (uint32_t round = 1, threads = 0; round <= kRounds; ++round) {
    ASSERT_OK(stream().Launch(client().kernel("increment"),
                              {.grid = {round, 2}, .block = {3, round}}, counter));
    EXPECT_EQ(client().Download(counter), Words{threads += 6 * round * round});
    const uint32_t words = round * 1000;
    ASSERT_OK(stream().Launch(share, {.block = 32, .shared_bytes = 4 * words}, out, words));
    EXPECT_EQ(client().Download(out.Slice(0, 4)), Words{words - 1 + (1 << 20)});
  }
}

TEST_P(RepeatedLaunches, OfOneKernelInTwoStreamsDoNotWaitForEachOther) {
  const Stream held = client().NewStream();
  const Buffer scratch = client().Zeros(8);
  const auto repeat = [&](const Stream& stream) {
    for (uint32_t round = 0; round < kRounds; ++round) {
      Must(client().Linger(stream, scratch, {}));
      Must(stream.Synchronize(kPatience));
    }
  };
  repeat(held);
  const Gate gate(client(), held);
  repeat(client().NewStream());
  EXPECT_TRUE(gate.holding());
}

TEST_P(RepeatedLaunches, OutlastTheirModuleAndWorkWithItsSuccessor) {
  const Buffer out = client().Zeros(8), anything = client().Zeros(kRounds);
  for (int load = 0; load < 3; ++load) {
    {
      const Kernel remember = Get("remember");
      for (uint32_t round = 0; round < kRounds; ++round) {
        ASSERT_OK(stream().Synchronize(kPatience));
        ASSERT_OK(stream().Launch(remember, {}, anything.Slice(round), out));
      }
    }
    EXPECT_EQ(client().Download<uint64_t>(out), std::vector{anything.address() + kRounds - 1});
    ASSERT_OK(stream().Fill(out, uint8_t{0}));
  }
}

TEST_P(RepeatedLaunches, KeepTheirKernelsOwnClustersAndAreRefusedIfTheGridDoesNotFitThem) {
  if (!session().device().clusters) GTEST_SKIP() << "the device has no clusters";
  const Kernel own = Get("own_cluster");
  const Stream stream = client().NewStream();
  const Buffer out = client().Zeros(4 * sizeof(uint32_t));
  for (uint32_t round = 0; round < kRounds; ++round) {
    ASSERT_OK(stream.Fill(out, uint8_t{0}));
    ASSERT_OK(stream.Synchronize(kPatience));
    ASSERT_OK(stream.Launch(own, {.grid = 4}, out));
    ASSERT_OK(stream.Synchronize(kPatience));
  }
  EXPECT_EQ(client().Download(out), (Words{200, 201, 200, 201}));
  absl::Status status = stream.Launch(own, {.grid = 3}, out);
  status.Update(stream.Synchronize(kPatience));
  EXPECT_ERROR(status, Code::kInvalidArgument, "own_cluster");
}

}  // namespace
}  // namespace outboard::test

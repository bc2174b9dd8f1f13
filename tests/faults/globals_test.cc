// Modules' globals across recoveries.

#include <gmock/gmock.h>
#include <sys/personality.h>

#include <cstring>
#include <functional>
#include <random>

#include "outboard/globals.h"
#include "tests/support/fixture.h"

namespace outboard::test {
namespace {

using testing::FieldsAre;
using testing::UnorderedElementsAre;

Module LoadSurvivor(const Client& client, const std::string& name = "survivor") {
  return Must(client.session().LoadModuleFile(ModulePath("survivor"), {.name = name}, kPatience));
}

Recovery KillAndRecover(const Client& client) {
  Must(client.session().Synchronize(kPatience));
  client.KillWorker();
  return client.Recover();
}

using Globals = TransportTest;
OUTBOARD_ON_BOTH_TRANSPORTS(Globals);

TEST_P(Globals, KeepWhatWritesCopiesAndKernelsPutThere) {
  const Client client = NewClient();
  const Stream& stream = client.stream();
  const Module module = LoadSurvivor(client);
  const Kernel multiply = Must(module.GetKernel("multiply_table"));
  const Span table = Must(module.GetGlobal("table")), factor = Must(module.GetGlobal("factor"));
  ASSERT_OK(stream.Write(factor, Words{100}));
  ASSERT_OK(stream.Write(table.Slice(4), Words{7}));
  ASSERT_OK(stream.Launch(multiply, {.block = 4}));
  ASSERT_OK(stream.Copy(table.Slice(12), client.Upload(Words{9})));
  EXPECT_ERROR(stream.Write(table.Slice(12, 8), Words{5, 5}), Code::kInvalidArgument);
  ASSERT_EQ(client.Download(table), (Words{100, 700, 300, 9}));

  // The first work of the new epoch, on whichever stream, already finds them.
  KillAndRecover(client);
  const Stream other = client.NewStream();
  ASSERT_OK(other.Launch(multiply, {.block = 2}));
  ASSERT_OK(other.Synchronize(kPatience));
  EXPECT_EQ(client.Download(table), (Words{10000, 70000, 300, 9}));
}

TEST_P(Globals, MatchAModelOfOverlappingWritesAndFills) {
  const Client client = NewClient();
  const Stream& stream = client.stream();
  const Module module = LoadSurvivor(client);
  const Kernel smudge = Must(module.GetKernel("smudge_canvas"));
  const Span canvas = Must(module.GetGlobal("canvas"));
  Bytes model = {7, 8, 9};
  model.resize(canvas.size);

  std::mt19937 random(8);
  const auto fill = [&]<typename T>(uint64_t offset, uint64_t size, T value) {
    offset -= offset % sizeof value;
    size -= size % sizeof value;
    Must(stream.Fill(canvas.Slice(offset, size), value));
    for (uint64_t i = 0; i < size; i += sizeof value) {
      std::memcpy(&model[offset + i], &value, sizeof value);
    }
  };
  for (int round = 0; round < (OnGpu() ? 2 : 5); ++round) {
    for (int step = 0; step < 60; ++step) {
      // Most crowd into one corner, where they cut each other at every alignment.
      const uint64_t reach = step % 5 == 0 ? canvas.size / 2 : 1000;
      const uint64_t offset = 1 + random() % reach, size = random() % (reach / 4);
      const auto value = static_cast<uint32_t>(random());
      switch (random() % 5) {
        case 0:
          fill(offset, size, static_cast<uint8_t>(value));
          break;
        case 1:
          fill(offset, size, static_cast<uint16_t>(value));
          break;
        case 2:
          fill(offset, size, value);
          break;
        default: {
          const Bytes data = RandomBytes(size, value);
          Must(stream.Write(canvas.Slice(offset), data));
          std::ranges::copy(data, &model[offset]);
        }
      }
    }
    ASSERT_TRUE(SameBytes(client.Download<uint8_t>(canvas), model));
    ASSERT_OK(stream.Launch(smudge, {.block = 32}));
    for (uint8_t& byte : model) byte ^= 0x5a;
    KillAndRecover(client);
    ASSERT_TRUE(SameBytes(client.Download<uint8_t>(canvas), model)) << "in round " << round;
  }
}

TEST_P(Globals, KeepTheWriteThatTheDeviceMadeLastAfterAnyWait) {
  const Client client = NewClient();
  const Stream &early = client.stream(), late = client.NewStream();
  const Module module = LoadSurvivor(client);
  const Span table = Must(module.GetGlobal("table"));
  Event filled = client.NewEvent();
  Words word(1);
  const std::function<void()> waits[] = {
      [&] { Must(late.Synchronize(kPatience)); },
      [&] { Must(filled.Synchronize(kPatience)); },
      [&] { Must(client.session().Synchronize(kPatience)); },
      [&] { Must(late.Read(table, word, kPatience)); },
  };
  uint32_t value = 10;
  for (const auto& wait : waits) {
    const outboard_position pause = Must(late.Pause());
    ASSERT_OK(late.Fill(table.Slice(0, 12), ++value));
    ASSERT_OK(late.Record(filled));
    ASSERT_OK(early.Write(table.Slice(4), Words{6, 6, 6}));
    ASSERT_OK(early.Synchronize(kPatience));
    ASSERT_OK(late.Resume(pause));
    wait();
    client.KillWorker();
    client.Recover();
    EXPECT_EQ(client.Download(table), (Words{value, value, value, 6}));
  }
}

TEST_P(Globals, KeepTheLastWriteWhileAnotherPartIsStillToBeWritten) {
  const Client client = NewClient();
  const Stream &early = client.stream(), late = client.NewStream(), stuck = client.NewStream();
  const Module module = LoadSurvivor(client);
  const Span table = Must(module.GetGlobal("table"));
  Must(stuck.Pause());
  ASSERT_OK(stuck.Fill(table.Slice(12), 9));
  const outboard_position pause = Must(late.Pause());
  ASSERT_OK(late.Fill(table.Slice(0, 8), 5));
  ASSERT_OK(early.Fill(table.Slice(4, 8), 6));
  ASSERT_OK(early.Synchronize(kPatience));
  ASSERT_OK(late.Resume(pause));
  ASSERT_OK(late.Synchronize(kPatience));
  client.KillWorker();
  client.Recover();
  EXPECT_EQ(client.Download(table), (Words{5, 5, 6, 9}));
}

TEST_P(Globals, KeepWhatAKernelMadeOfAWriteWhileALaterWriteIsQueued) {
  const Client client = NewClient();
  const Stream& stream = client.stream();
  const Module module = LoadSurvivor(client);
  const Span table = Must(module.GetGlobal("table"));
  Event multiplied = client.NewEvent();
  Gate gate(client, stream);
  ASSERT_OK(stream.Fill(table, 6));
  ASSERT_OK(stream.Launch(Must(module.GetKernel("multiply_table")), {.block = 4}));
  ASSERT_OK(stream.Record(multiplied));
  Must(stream.Pause());
  ASSERT_OK(stream.Fill(table.Slice(12), 7));
  gate.Open();
  ASSERT_OK(multiplied.Synchronize(kPatience));
  client.KillWorker();
  client.Recover();
  EXPECT_EQ(client.Download(table), (Words{60, 60, 60, 7}));
}

TEST_P(Globals, KeepPitchedCopiesAndLeaveTheirGapsAlone) {
  const Client client = NewClient();
  const Module module = LoadSurvivor(client);
  const Span canvas = Must(module.GetGlobal("canvas"));
  const Buffer source = client.Upload(Words{0x04030201, 0x08070605});
  for (const uint64_t slice_rows : {2, 3}) {
    const outboard_pitched_copy copy{sizeof copy,
                                     canvas.address + 100 * slice_rows - 199,
                                     source.address(),
                                     2,
                                     2,
                                     2,
                                     4,
                                     2,
                                     slice_rows,
                                     2};
    ASSERT_EQ(outboard_stream_copy_pitched(client.stream().get(), &copy, OUTBOARD_FOREVER),
              OUTBOARD_OK);
  }
  const Bytes expected = client.Download<uint8_t>(canvas);
  ASSERT_EQ(expected[114], 6);
  KillAndRecover(client);
  EXPECT_TRUE(SameBytes(client.Download<uint8_t>(canvas), expected));
}

TEST_P(Globals, KeepTheCopiesThatRanAndNoneBehindAPause) {
  const Client client = NewClient();
  const Stream &running = client.stream(), paused = client.NewStream();
  const Module module = LoadSurvivor(client);
  const Span table = Must(module.GetGlobal("table"));
  const Buffer source = client.Upload(Words{8, 9});
  Must(paused.Pause());
  // Over gRPC, even a copy that waits for nothing needs time for its call.
  const int64_t timeout = GetParam() == Transport::kRing ? 0 : Deadline(kPatience).timeout_ns();
  ASSERT_EQ(outboard_stream_copy(paused.get(), table.address, source.address(), 8, timeout),
            OUTBOARD_OK);
  ASSERT_OK(running.Copy(table.Slice(8), source));
  ASSERT_OK(running.Synchronize(kPatience));
  client.KillWorker();
  client.Recover();
  EXPECT_EQ(client.Download(table), (Words{1, 2, 8, 9}));
}

TEST_P(Globals, KeepWhatASequenceOfAnyLengthCopied) {
  const Client client = NewClient();
  const Module module = LoadSurvivor(client);
  const Span table = Must(module.GetGlobal("table"));
  const Buffer source = client.Zeros(8), other = client.Zeros(4);
  for (const uint32_t length : {1, 4096}) {
    const Sequence sequence = Must(client.session().RecordSequence([&](const Stream& recorder) {
      absl::Status status = recorder.Copy(table.Slice(4, 8), source);
      for (uint32_t i = 1; i < length; ++i) status.Update(recorder.Fill(other, i));
      return status;
    }));
    for (const uint32_t value : {length + 10, length + 20}) {
      ASSERT_OK(client.stream().Fill(source, value));
      ASSERT_OK(client.stream().Replay(sequence));
      KillAndRecover(client);
      EXPECT_EQ(client.Download(table), (Words{1, value, value, 4}));
    }
  }
}

TEST_P(Globals, KeepWhatTheLibraryIsToldOfACopyThatNeverRan) {
  const Client client = NewClient();
  const Stream& stream = client.stream();
  const Module module = LoadSurvivor(client);
  const Span table = Must(module.GetGlobal("table"));
  const Words even = {10, 30};
  const Buffer source = client.Upload(Words{10, 20, 30, 40});
  const auto keep = [&](uint64_t rows, uint64_t size) {
    return outboard_stream_keep(stream.get(), table.address, 4, rows, 8, even.data(), size,
                                OUTBOARD_FOREVER);
  };
  Must(stream.Pause());
  ASSERT_OK(stream.Copy(table, source));
  ASSERT_EQ(keep(2, 8), OUTBOARD_OK);
  EXPECT_EQ(keep(3, 8), OUTBOARD_INVALID_ARGUMENT);
  EXPECT_EQ(keep(2, 0), OUTBOARD_INVALID_ARGUMENT);
  client.KillWorker();
  client.Recover();
  EXPECT_EQ(client.Download(table), (Words{10, 2, 30, 4}));
}

TEST_P(Globals, AreNamedByTheirModulesAndTakeTheirOldSpansInEveryCall) {
  const Client client = NewClient();
  const Stream& stream = client.stream();
  const Module one = LoadSurvivor(client, "one"), two = LoadSurvivor(client, "two");
  const Module unasked = LoadSurvivor(client, "unasked");
  const Span table = Must(one.GetGlobal("table")), twin = Must(two.GetGlobal("table"));
  Must(one.GetGlobal("factor"));
  const Buffer buffer = client.Zeros(16);
  const Recovery recovery = KillAndRecover(client);
  EXPECT_THAT(recovery.reset_modules,
              UnorderedElementsAre(FieldsAre(one.id(), "one", ""), FieldsAre(two.id(), "two", "")));
  EXPECT_TRUE(recovery.dropped_modules.empty());

  ASSERT_OK(stream.Write(table, Words{10}));
  ASSERT_OK(stream.Fill(table.Slice(4, 4), 20));
  ASSERT_OK(client.Increment(stream, table.Slice(8)));
  ASSERT_OK(stream.Copy(table.Slice(12), twin.Slice(4, 4)));
  ASSERT_OK(stream.Launch(Must(one.GetKernel("multiply_table")), {.block = 4}));
  ASSERT_OK(stream.Copy({buffer, 4}, {table, 8}, {.row_bytes = 4, .rows = 2}));
  EXPECT_EQ(client.Download(table), (Words{100, 200, 40, 20}));
  EXPECT_EQ(client.Download(buffer), (Words{100, 40, 0, 0}));
  EXPECT_EQ(client.Download(twin), (Words{1, 2, 3, 4}));

  // An address that travels as a plain number has to be resolved.
  const uint64_t plain = Must(client.session().Resolve(twin));
  ASSERT_OK(stream.Launch(client.kernel("increment"), {}, plain));
  EXPECT_EQ(client.Download(twin), (Words{2, 2, 3, 4}));
}

TEST_P(Globals, ThatMoveToEachOthersOldAddressesStayApart) {
  // A GPU's driver deals out the same addresses in each worker. This makes the loader do so too.
  const TestServer server({.before_exec = [] { personality(ADDR_NO_RANDOMIZE); }});
  const Client client = NewClient(server);
  std::vector<Module> modules;
  std::vector<Span> tables;
  const auto add = [&] {
    modules.push_back(LoadSurvivor(client));
    tables.push_back(Must(modules.back().GetGlobal("table")));
    Must(client.stream().Fill(tables.back(), static_cast<uint32_t>(tables.size())));
  };
  for (int i = 0; i < 4; ++i) add();
  modules[0] = {};
  KillAndRecover(client);
  for (int i = 0; i < 4; ++i) add();

  for (uint32_t i = 1; i < modules.size(); ++i) {
    const Span fresh = Must(modules[i].GetGlobal("table"));
    ASSERT_OK(client.Increment(client.stream(), tables[i]));
    ASSERT_OK(client.Increment(client.stream(), fresh));
    ASSERT_OK(client.stream().Launch(client.kernel("increment"), {},
                                     Must(client.session().Resolve(fresh))));
  }
  for (uint32_t i = 1; i < modules.size(); ++i) {
    EXPECT_EQ(client.Download(tables[i]), (Words{i + 4, i + 1, i + 1, i + 1}));
  }
}

}  // namespace
}  // namespace outboard::test

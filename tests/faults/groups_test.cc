// What the members of a group share and what they do not, and how long their worker lives.

#include <sys/resource.h>

#include <cstdlib>
#include <set>
#include <sstream>
#include <thread>

#include "tests/faults/chaos/census.h"
#include "tests/faults/group.h"
#include "tests/faults/wrapper.h"

namespace outboard::test {
namespace {

using Groups = GroupTest;
OUTBOARD_ON_BOTH_TRANSPORTS(Groups);

TEST_P(Groups, ShareOneWorkerAmongThoseWithTheSameName) {
  const Client first = NewMember(), second = NewMember();
  const Client stranger = NewMember("Team"), loner = NewClient(server());
  EXPECT_EQ(WorkerOf(second), WorkerOf(first));
  EXPECT_EQ(std::set({WorkerOf(first), WorkerOf(stranger), WorkerOf(loner)}).size(), 3U);
  EXPECT_NE(second.Describe().id, first.Describe().id);
  EXPECT_EQ(second.Describe().group, "team");
  EXPECT_EQ(loner.Describe().group, "");
  for (const Client* client : {&first, &second, &stranger, &loner}) EXPECT_OK(client->Add());
}

TEST_P(Groups, AreJoinedThroughTheEnvironmentUnlessTheOptionIsSet) {
  const Client member = NewMember();
  const pid_t worker = WorkerOf(member);
  InChild([&] {
    setenv("OUTBOARD_GROUP", "team", 1);
    const Client joined = NewClient(server());
    EXPECT_EQ(WorkerOf(joined), worker);
    EXPECT_OK(joined.Add());
    EXPECT_NE(WorkerOf(NewMember("")), worker);
    setenv("OUTBOARD_GROUP", "elsewhere", 1);
    EXPECT_EQ(WorkerOf(NewMember()), worker);
  });
}

TEST_P(Groups, HaveNamesOfUpTo128BytesOfPrintableText) {
  const Server connection = server().Connect();
  for (const std::string& name :
       {std::string(129, 'x'), std::string("a\nb"), std::string("\xff")}) {
    EXPECT_ERROR(Session::Open(connection, In(name), kPatience), Code::kInvalidArgument, "group");
  }
  std::string name = "é %s ";
  name.resize(128, 'x');
  EXPECT_EQ(NewMember(name).Describe().group, name);
}

// The library refuses these. test_grpc_groups.py goes round it, to the worker's own check.
TEST_P(Groups, KeepEachMembersCopiesFromAnothersMemory) {
  const Client owner = NewMember(), other = NewMember();
  const Buffer device = owner.Upload(Words{7, 8});
  const Buffer host = Must(owner.session().AllocateHost(8));
  Must(owner.stream().Copy(host, device));
  Must(owner.stream().Synchronize(kPatience));

  const Buffer own = other.Upload(Words{1, 2});
  const Stream& stream = other.stream();
  for (const Span theirs : {Span(device), Span(host)}) {
    Words words(2);
    EXPECT_ERROR(stream.Read(theirs, words, kPatience), Code::kInvalidArgument);
    EXPECT_EQ(words, Words(2));
    EXPECT_ERROR(stream.Write(theirs, words), Code::kInvalidArgument);
    EXPECT_ERROR(stream.Fill(theirs, 0), Code::kInvalidArgument);
    EXPECT_ERROR(stream.Copy(theirs, own), Code::kInvalidArgument);
    EXPECT_ERROR(stream.Copy(own, theirs), Code::kInvalidArgument);
    EXPECT_EQ(owner.Download(theirs), (Words{7, 8}));
  }
  EXPECT_EQ(other.Download(own), (Words{1, 2}));
}

// Such launches go as graphs that write their own fence.
TEST_P(Groups, ShowEachResultOfARepeatedLaunchWhileAnotherMemberIsBusy) {
  const Client member = NewMember(), busy = NewMember();
  const Buffer word = Must(member.session().AllocateHost(4));
  std::optional<Gate> gate;
  for (uint32_t value = 1; value <= 300; ++value) {
    // It takes the hardware queue that the graph last ran on.
    if (value == 100) gate.emplace(busy, busy.stream());
    ASSERT_OK(member.Store(member.stream(), word, value));
    ASSERT_OK(member.stream().Synchronize(kPatience));
    ASSERT_EQ(word.As<uint32_t>()[0], value);
  }
  // Nor does the making of a graph wait.
  const Stream other = member.NewStream();
  for (uint32_t value = 1; value <= 20; ++value) {
    ASSERT_OK(member.Store(other, word, value));
    ASSERT_OK(other.Synchronize(kPatience));
  }
  EXPECT_TRUE(gate->holding());
}

TEST(GroupGraphs, NeedNeitherAPlainLaunchNorAStreamWrite) {
  if (OnGpu()) GTEST_SKIP() << "this needs the wrapper driver";
  const Wrapper wrapper;
  const TestServer server({.driver = wrapper.path(), .flags = {"--spare-workers", "0"}});
  const Client member(server.Connect(), SessionOptions{.group = "team"});
  const Buffer counter = Must(member.session().AllocateHost(4));
  for (uint32_t round = 1; round <= 30; ++round) {
    if (round == 20) wrapper.SetRules({Crash("cuLaunchKernelEx"), Crash("cuStreamWriteValue64")});
    ASSERT_OK(member.Increment(member.stream(), counter));
    ASSERT_OK(member.stream().Synchronize(kPatience));
    ASSERT_EQ(counter.As<uint32_t>()[0], round);
  }
  wrapper.Mend();
}

TEST_P(Groups, GiveEachMemberItsOwnGlobals) {
  const Client first = NewMember(), second = NewMember();
  const auto load = [](const Client& client) {
    return Must(client.session().LoadModuleFile(ModulePath("survivor"), {}, kPatience));
  };
  const Module firsts = load(first), seconds = load(second);
  Must(first.stream().Launch(Must(firsts.GetKernel("multiply_table")), {.block = 4}));
  EXPECT_EQ(first.Download(Must(firsts.GetGlobal("table"))), (Words{10, 20, 30, 40}));
  EXPECT_EQ(second.Download(Must(seconds.GetGlobal("table"))), (Words{1, 2, 3, 4}));
}

TEST_P(Groups, LimitKernelsToThirtySecondsUnlessAMemberAsksOtherwise) {
  EXPECT_EQ(NewMember().Describe().kernel_time_limit, 30s);
  SessionOptions options = In("team");
  for (const auto limit : {2s, 90s}) {
    options.kernel_time_limit = limit;
    EXPECT_EQ(Client(server().Connect(), options).Describe().kernel_time_limit, limit);
  }
}

TEST_P(Groups, LetNoMemberChangeTheContextsLimits) {
  const Client member = NewMember();
  EXPECT_ERROR(member.session().SetLimit(ContextLimit::kStack, 2 * kKiB, kPatience),
               Code::kFailedPrecondition, "group");
  EXPECT_OK(member.Add());
}

TEST_P(Groups, ServeMembersOfEachPriority) {
  SessionOptions options = In("team");
  for (const Priority priority : {Priority::kLow, Priority::kNormal, Priority::kHigh}) {
    options.priority = priority;
    const Client member(server().Connect(), options);
    EXPECT_EQ(member.Describe().priority, priority);
    EXPECT_OK(member.Add());
  }
}

TEST_P(Groups, LetAMemberOfHighPriorityOvertakeOneOfLow) {
  if (!OnGpu()) GTEST_SKIP() << "on the CPU driver no kernel waits for another stream's";
  SessionOptions options = In("team");
  options.priority = Priority::kLow;
  const Client low(server().Connect(), options);
  options.priority = Priority::kHigh;
  const Client high(server().Connect(), options);
  const Buffer low_flags = low.Zeros(8), high_flags = high.Zeros(8);
  // A multiprocessor holds two such blocks at most, so the device is full for the whole time.
  const auto fill_device = [](const Client& client, Span flags, std::chrono::milliseconds time) {
    constexpr int64_t kNanosecondsPerBlock = 1'000'000;
    const uint32_t blocks = 2 * client.session().device().multiprocessors * time.count();
    Must(client.stream().Launch(client.kernel("hold"), {.grid = blocks, .block = 1024}, flags,
                                kNanosecondsPerBlock, kNanosecondsPerBlock));
  };

  for (const bool as_graphs : {false, true}) {
    for (int round = 0; as_graphs && round < 20; ++round) {
      const Client& client = round % 2 == 0 ? low : high;
      ASSERT_OK(client.Linger(client.stream(), round % 2 == 0 ? low_flags : high_flags, {}));
      ASSERT_OK(client.stream().Synchronize(kPatience));
    }
    fill_device(low, low_flags, 1000ms);
    EXPECT_FALSE(Must(low.stream().Query()));
    std::this_thread::sleep_for(2 * kMoment);  // A read might have to wait for a multiprocessor.
    // In the order of their launches, this would end a tenth of a second after the other.
    fill_device(high, high_flags, 100ms);
    ASSERT_OK(high.stream().Synchronize(kPatience));
    EXPECT_FALSE(Eventually([&] { return Must(low.stream().Query()); }, kMoment));
    EXPECT_OK(low.stream().Synchronize(kPatience));
  }
}

// All that a worker holds in number.
struct Holdings {
  explicit Holdings(pid_t worker)
      : threads(CountProcEntries(worker, "task")), descriptors(CountProcEntries(worker, "fd")) {
    std::istringstream maps(ReadFile("/proc/" + std::to_string(worker) + "/maps"));
    for (std::string line; std::getline(maps, line);) {
      shared_mappings += line.find("/memfd:") != std::string::npos;
    }
  }
  bool operator==(const Holdings&) const = default;

  int threads;
  int descriptors;
  int shared_mappings = 0;  // Rings, host memory, and the CPU driver's memory and modules.
};

void PrintTo(const Holdings& holdings, std::ostream* out) {
  *out << holdings.threads << " threads, " << holdings.descriptors << " descriptors and "
       << holdings.shared_mappings << " shared mappings";
}

TEST_P(Groups, KeepNothingOfMembersThatHaveLeft) {
  // With no spares, nothing else changes the GPU's memory meanwhile.
  const TestServer quiet({.flags = {"--spare-workers", "0"}});
  const Client resident = NewMember("team", quiet);
  const pid_t worker = WorkerOf(resident);
  // It leaves with work queued, and with a grid for which the CPU driver starts its helpers.
  const auto visit = [&] {
    const Client guest = NewMember("team", quiet);
    const Buffer device = guest.Zeros(32 * kMiB);
    const Buffer host = Must(guest.session().AllocateHost(kMiB, kPatience));
    EXPECT_OK(guest.Add());
    Must(guest.Linger(guest.stream(), device, 10ms));
    Must(guest.stream().Copy(host, device.Slice(0, kMiB)));
    Must(guest.stream().Fill(host, 1));
  };

  // Drivers make some things on first use, and keep them.
  const int mappings = Holdings(worker).shared_mappings;
  visit();
  ASSERT_TRUE(Eventually([&] { return Holdings(worker).shared_mappings == mappings; }));
  Holdings before(worker);
  ASSERT_TRUE(Eventually([&] {
    std::this_thread::sleep_for(2 * kMoment);
    return std::exchange(before, Holdings(worker)) == Holdings(worker);
  }));
  const int64_t gpu_before = OnGpu() ? chaos::GpuMemoryMiB() : 0;

  for (int i = 0; i < 12; ++i) visit();
  EXPECT_TRUE(Eventually([&] { return Holdings(worker) == before; }))
      << testing::PrintToString(before) << " became " << testing::PrintToString(Holdings(worker));
  EXPECT_TRUE(!OnGpu() || Eventually([&] { return chaos::GpuMemoryMiB() <= gpu_before + 16; }));
  EXPECT_EQ(WorkerOf(resident), worker);
  EXPECT_OK(resident.Add());
}

TEST_P(Groups, KeepTheirWorkerForTheNextMember) {
  const pid_t worker = WorkerOf(NewMember());
  ASSERT_TRUE(Eventually([&] { return Must(server().Connect().ListSessions()).empty(); }));
  std::this_thread::sleep_for(kMoment);
  const Client next = NewMember();
  EXPECT_EQ(WorkerOf(next), worker);
  EXPECT_OK(next.Add());
}

TEST_P(Groups, EndTheirWorkerOnceItHasHadNoMemberForAWhile) {
  const TestServer brief({.flags = {"--spare-workers", "0", "--group-linger", "0.2"}});
  pid_t worker = 0;
  {
    const Client stayer = NewMember("team", brief);
    worker = WorkerOf(NewMember("team", brief));
    EXPECT_FALSE(Eventually([&] { return !IsRunning(worker); }, 500ms));
    EXPECT_OK(stayer.Add());
  }
  EXPECT_TRUE(Eventually([&] { return !Exists(worker); }));
  EXPECT_OK(NewMember("team", brief).Add());
}

// Opens so many sessions, on alternating transports, has all of them work at once, and returns how
// many workers they have.
size_t WorkersOfACrowd(const TestServer& server, uint32_t count, const std::string& group) {
  rlimit limit{};
  getrlimit(RLIMIT_NOFILE, &limit);
  limit.rlim_cur = limit.rlim_max;
  setrlimit(RLIMIT_NOFILE, &limit);

  constexpr int kThreads = 4;
  constexpr uint32_t kRounds = 10;
  std::vector<std::optional<Client>> crowd(count);
  std::vector<Buffer> counters(count);
  InThreads(kThreads, [&](int thread) {
    for (uint32_t i = thread; i < count; i += kThreads) {
      const Transport transport = i % 2 == 0 ? Transport::kRing : Transport::kGrpc;
      crowd[i].emplace(server.Connect(), SessionOptions{.transport = transport, .group = group});
      counters[i] = crowd[i]->Upload(Words{1000 * i});
    }
  });
  EXPECT_EQ(Must(server.Connect().ListSessions(kPatience)).size(), count);
  for (uint32_t n = 0; n < kRounds * count; ++n) {
    const Client& client = *crowd[n % count];
    Must(client.Increment(client.stream(), counters[n % count]));
  }
  std::set<pid_t> workers;
  for (uint32_t i = 0; i < count; ++i) {
    EXPECT_EQ(crowd[i]->Download(counters[i]), Words{1000 * i + kRounds});
    workers.insert(crowd[i]->Describe().worker_pid);
  }
  return workers.size();
}

TEST(Crowds, OfTwoHundredSessionsWorkAtOnce) {
  if (OnGpu()) GTEST_SKIP() << "a GPU has no room for so many contexts";
  const TestServer server;
  EXPECT_EQ(WorkersOfACrowd(server, 200, ""), 200U);
}

TEST(Crowds, OfSixtyFourWorkInOneGroup) {
  const TestServer server;
  EXPECT_EQ(WorkersOfACrowd(server, 64, "crowd"), 1U);
}

}  // namespace
}  // namespace outboard::test

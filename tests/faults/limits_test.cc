// The server's limits on what a session and a user hold. users_test.cc has them between users.

#include <gmock/gmock.h>
#include <sys/resource.h>

#include <array>
#include <filesystem>

#include "tests/faults/users.h"
#include "tests/faults/wrapper.h"

namespace outboard::test {
namespace {

using std::to_string;
using testing::HasSubstr;

constexpr Code kRefused = Code::kResourceExhausted;
constexpr char kNoDevice[] = "the device plays no part in this";

// With no spares, no context is made while a module's memory is measured.
ServerOptions With(const std::string& flag, uint64_t value) {
  return {.flags = {"--spare-workers", "0", flag, to_string(value)}};
}

std::string Has(uint64_t use) { return "has " + to_string(use) + " "; }
std::string LimitIs(uint64_t limit) { return "limit is " + to_string(limit); }
std::string ThisUser() { return "user " + to_string(geteuid()); }

uint64_t ResidentThreads(const Session& session) {
  const DeviceInfo device = session.device();
  return uint64_t{device.multiprocessors} *
         device.attributes.at(CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR);
}

using Limits = TransportTest;
OUTBOARD_ON_BOTH_TRANSPORTS(Limits);

TEST_P(Limits, OnASessionsDeviceMemoryCountItsContextAndWholePages) {
  ASSERT_GT(ContextBytes(), OnGpu() ? 100 * kMiB : 0);
  const uint64_t limit = ContextBytes() + 4 * kDevicePage;
  const TestServer server(With("--session-device-memory", limit));
  const Tenant tenant(server.Connect(), {.transport = GetParam()});
  EXPECT_EQ(tenant.session.device().memory_bytes, limit);
  EXPECT_EQ(tenant.Describe().device_memory_limit, limit);

  const Buffer kept = tenant.Filled(2 * kDevicePage + 4, 7);
  EXPECT_ERROR(tenant.session.AllocatePublishable(kDevicePage + 1), kRefused, "the session",
               Has(limit - kDevicePage), "device memory", LimitIs(limit));
  for (const uint64_t size : {limit + 1, UINT64_MAX - 1}) {
    EXPECT_ERROR(tenant.session.Allocate(size), kRefused, to_string(size), to_string(limit));
  }
  // The pool makes do with the last page, and then is refused too.
  const Buffer pooled = Must(tenant.session.Allocate(kDevicePage));
  EXPECT_ERROR(tenant.session.Allocate(1), kRefused, Has(limit), LimitIs(limit));
  EXPECT_EQ(tenant.FirstWord(kept), 7U);
  EXPECT_OK(Tenant(server.Connect()).session.AllocatePublishable(4 * kDevicePage));
}

TEST_P(Limits, GiveBackAtOnceWhatIsReleasedEvenWithWorkQueued) {
  constexpr uint64_t kSize = 3 * kDevicePage;
  const TestServer server(With("--user-device-memory", ContextBytes() + kSize));
  const Tenant tenant(server.Connect(), {.transport = GetParam()});
  for (uint32_t round = 0; round < 30; ++round) {
    // Every third leaves an idle slab in the pool, which has to go for the next.
    const Buffer buffer = Must(tenant.session.Allocate(round % 3 == 0 ? 4 : kSize, kPatience));
    ASSERT_OK(tenant.stream.Fill(buffer, round));
  }
}

TEST(DeviceLimits, OfAUserCoverAllSessionsAndTheirContexts) {
  const uint64_t limit = 2 * ContextBytes() + 4 * kDevicePage;
  const TestServer server(With("--user-device-memory", limit));
  const Server connection = server.Connect();
  const Tenant second(connection);
  EXPECT_EQ(second.session.device().memory_bytes, limit);
  {
    const Tenant first(connection);
    const Buffer most = first.Filled(3 * kDevicePage, 1);
    EXPECT_ERROR(second.session.AllocatePublishable(2 * kDevicePage), kRefused, ThisUser(),
                 Has(limit - kDevicePage), LimitIs(limit));
    const Buffer rest = second.Filled(kDevicePage, 2);
    EXPECT_ERROR(Session::Open(connection, {}, kPatience), kRefused, ThisUser(), Has(limit),
                 LimitIs(limit));
    EXPECT_EQ(Must(connection.ListSessions()).size(), 2U);
    EXPECT_EQ(second.FirstWord(rest), 2U);
  }
  const Tenant third(connection);
  EXPECT_OK(third.session.AllocatePublishable(4 * kDevicePage, kPatience));
}

TEST(DeviceLimits, CountAGroupsContextOnceAndLetAFullSessionRecover) {
  const uint64_t limit = ContextBytes() + 4 * kDevicePage;
  const TestServer server(With("--user-device-memory", limit));
  const Server connection = server.Connect();
  for (const char* group : {"", "team"}) {
    SCOPED_TRACE(group);
    const Tenant tenant(connection, {.group = group});
    const Buffer all = tenant.Filled(4 * kDevicePage, 5);
    ASSERT_OK(tenant.session.Cancel(kPatience));
    ASSERT_OK(tenant.session.Recover(kPatience));
    EXPECT_EQ(tenant.FirstWord(all), 5U);
    if (*group == '\0') continue;
    const Tenant member(connection, {.group = group});
    EXPECT_ERROR(member.session.Allocate(1), kRefused, ThisUser(), Has(limit));
  }
}

TEST(DeviceLimits, CanBeLoweredByASessionButNotRaised) {
  const uint64_t limit = ContextBytes() + 4 * kDevicePage;
  const TestServer server(With("--session-device-memory", limit));
  const Server connection = server.Connect();
  const Tenant modest(connection, {.device_memory_limit = limit - kDevicePage});
  EXPECT_EQ(modest.session.device().memory_bytes, limit - kDevicePage);
  EXPECT_ERROR(modest.session.Allocate(4 * kDevicePage), kRefused, to_string(limit - kDevicePage));
  const Tenant greedy(connection, {.device_memory_limit = 2 * limit});
  EXPECT_EQ(greedy.session.device().memory_bytes, limit);
  EXPECT_ERROR(greedy.session.Allocate(5 * kDevicePage), kRefused, to_string(limit));
  EXPECT_ERROR(Session::Open(connection, {.device_memory_limit = 1000}), kRefused, LimitIs(1000));
}

TEST(DeviceLimits, HoldWhenThreadsRace) {
  if (OnGpu()) GTEST_SKIP() << kNoDevice;
  const TestServer server(With("--user-device-memory", 4 * ContextBytes() + 10 * kDevicePage));
  std::vector<Tenant> tenants;
  while (tenants.size() < 4) tenants.emplace_back(server.Connect());
  std::array<std::vector<Buffer>, 8> hoards;
  InThreads(hoards.size(), [&](int i) {
    const auto take = [&] { return tenants[i / 2].session.AllocatePublishable(1, kPatience); };
    EXPECT_ERROR(Hoard(hoards[i], 11, take), kRefused);
  });
  size_t pages = 0;
  for (const std::vector<Buffer>& hoard : hoards) pages += hoard.size();
  EXPECT_EQ(pages, 10U);
}

TEST(DeviceLimits, BoundTheStackTheHeapAndThePrintfBuffer) {
  const TestServer server(With("--session-device-memory", 2 * ContextBytes() + 100 * kMiB));
  const Tenant tenant(server.Connect());
  const Session& session = tenant.session;
  const auto overhead = [&] { return tenant.Describe().overhead_bytes; };
  const std::string limit = LimitIs(session.device().memory_bytes);

  EXPECT_ERROR(session.SetLimit(ContextLimit::kStack, 256 * kKiB), kRefused, limit);
  EXPECT_ERROR(session.SetLimit(ContextLimit::kHeap, 4096 * kMiB), kRefused, limit);
  EXPECT_ERROR(session.SetLimit(ContextLimit::kPrintf, 4096 * kMiB), kRefused, limit);
  for (const auto which : {ContextLimit::kStack, ContextLimit::kHeap, ContextLimit::kPrintf}) {
    // Times the number of threads, the first is a multiple of 2^64.
    for (const uint64_t bytes : {(uint64_t{1} << 63) + kKiB, UINT64_MAX}) {
      EXPECT_ERROR(session.SetLimit(which, bytes), kRefused);
    }
  }
  EXPECT_ERROR(session.SetLimit(ContextLimit{}, kKiB), Code::kInvalidArgument, "limit");
  EXPECT_EQ(overhead(), ContextBytes());

  ASSERT_OK(session.SetLimit(ContextLimit::kStack, 2 * kKiB));
  EXPECT_EQ(overhead(), ContextBytes() + ResidentThreads(session) * kKiB);
  for (const auto which : {ContextLimit::kHeap, ContextLimit::kPrintf}) {
    const uint64_t before = overhead();
    ASSERT_OK(session.SetLimit(which, 32 * kMiB));
    EXPECT_GE(overhead(), before + 16 * kMiB);  // The default is part of the context.
  }
  const uint64_t room = session.device().memory_bytes - overhead();
  EXPECT_ERROR(session.Allocate(room + 1), kRefused, Has(overhead()), limit);
  EXPECT_OK(session.Allocate(room / kDevicePage * kDevicePage));
}

TEST(ContextLimits, OutlastARecoveryAndAreNotForGroups) {
  const Wrapper wrapper;
  const TestServer server(
      {.driver = OnGpu() ? "auto" : wrapper.path(), .flags = {"--spare-workers", "0"}});
  const Tenant tenant(server.Connect());
  ASSERT_OK(tenant.session.SetLimit(ContextLimit::kHeap, 64 * kMiB));
  const Module module = Must(tenant.session.LoadModuleFile(ModulePath("limits")));
  const Kernel try_malloc = Must(module.GetKernel("try_malloc"));
  const Buffer succeeded = tenant.Filled(4, 0);
  const uint64_t overhead = tenant.Describe().overhead_bytes;

  wrapper.SetRules({Fail("cuCtxSetLimit", CUDA_SUCCESS)});  // It only notes the call.
  ASSERT_OK(tenant.session.Cancel(kPatience));
  ASSERT_OK(tenant.session.Recover(kPatience));
  EXPECT_EQ(tenant.Describe().overhead_bytes, overhead);
  ASSERT_OK(tenant.stream.Launch(try_malloc, {}, succeeded, 32 * kMiB));  // The default is 8 MiB.
  EXPECT_EQ(tenant.FirstWord(succeeded), 1U);
  if (!OnGpu()) {  // There, malloc has no limit.
    EXPECT_THAT(wrapper.strikes(), testing::Contains(tenant.Describe().worker_pid));
  }
  const Tenant member(server.Connect(), {.group = "team"});
  EXPECT_ERROR(member.session.SetLimit(ContextLimit::kHeap, kMiB), Code::kFailedPrecondition,
               "group");
}

TEST(DeviceLimits, CountAModulesGlobalsAndAKernelsLocalMemory) {
  if (!OnGpu()) GTEST_SKIP() << "the CPU driver takes no device memory for these";
  const TestServer server(With("--session-device-memory", ContextBytes() + 2048 * kMiB));
  const uint64_t limit = ContextBytes() + 64 * kMiB;
  const Tenant roomy(server.Connect()), tight(server.Connect(), {.device_memory_limit = limit});
  const auto overhead = [&] { return roomy.Describe().overhead_bytes - ContextBytes(); };
  {
    const Module vast = Must(roomy.session.LoadModuleFile(ModulePath("limits_global")));
    EXPECT_GE(overhead(), 256 * kMiB);
  }
  EXPECT_TRUE(Eventually([&] { return overhead() == 0; }));
  const Kernel deep =
      Must(Must(roomy.session.LoadModuleFile(ModulePath("limits"))).GetKernel("deep"));
  ASSERT_GE(deep.info().local_bytes, 4 * kKiB);
  EXPECT_GE(overhead(), 3 * kKiB * ResidentThreads(roomy.session));
  const Buffer word = roomy.Filled(4, 41);
  ASSERT_OK(roomy.stream.Launch(deep, {}, word));
  EXPECT_EQ(roomy.FirstWord(word), 42U);

  const Module module = Must(tight.session.LoadModuleFile(ModulePath("limits")));
  EXPECT_ERROR(module.GetKernel("deep"), kRefused, LimitIs(limit));
  EXPECT_ERROR(tight.session.LoadModuleFile(ModulePath("limits_global")), kRefused, LimitIs(limit));
  EXPECT_EQ(tight.FirstWord(tight.Filled(32 * kMiB, 9)), 9U);
}

TEST_P(Limits, OnHostMemoryHoldForASessionAndForItsUser) {
  if (OnGpu()) GTEST_SKIP() << kNoDevice;
  const TestServer server({.flags = {"--session-host-memory", "4MiB", "--user-host-memory=6MiB"}});
  const Tenant first(server.Connect(), {.transport = GetParam()});
  const Tenant second(server.Connect(), {.transport = GetParam()});
  for (int round = 0; round < 10; ++round) {
    const Buffer most = Must(first.session.AllocateHost(4 * kMiB, kPatience));
    EXPECT_ERROR(first.session.AllocateHost(1), kRefused, "the session", Has(4 * kMiB),
                 "host memory", LimitIs(4 * kMiB));
    EXPECT_ERROR(second.session.AllocateHost(3 * kMiB), kRefused, ThisUser(), Has(4 * kMiB),
                 LimitIs(6 * kMiB));
    ASSERT_OK(first.stream.Fill(most, round));
  }
  const Buffer freed_by_the_other = Must(second.session.AllocateHost(4 * kMiB, kPatience));
  ASSERT_OK(second.stream.Fill(freed_by_the_other, 3));
  ASSERT_OK(second.stream.Synchronize(kPatience));
  EXPECT_EQ(freed_by_the_other.As<int>().back(), 3);
}

TEST_P(Limits, OnHostMemoryCountStagingAndStillLetLargeCopiesThrough) {
  if (OnGpu()) GTEST_SKIP() << kNoDevice;
  const TestServer server(With("--session-host-memory", 5 * kMiB));
  const Client client = NewClient(server);
  const Bytes contents = RandomBytes(20 * kMiB);
  const Buffer buffer = Must(client.session().Allocate(contents.size()));
  {
    const Buffer all = Must(client.session().AllocateHost(5 * kMiB));
    EXPECT_ERROR(client.stream().Write(buffer, contents, kPatience), kRefused, LimitIs(5 * kMiB));
  }
  ASSERT_OK(client.stream().Write(buffer, contents, kPatience));
  EXPECT_TRUE(SameBytes(client.Download<uint8_t>(buffer), contents));
  EXPECT_THAT(client.Describe().host_bytes, testing::AllOf(testing::Gt(0U), testing::Le(5 * kMiB)));
}

TEST(ModuleLimits, HoldForASessionAndForItsUser) {
  if (OnGpu()) GTEST_SKIP() << kNoDevice;
  const uint64_t size = std::filesystem::file_size(ModulePath("basic"));
  const TestServer server({.flags = {"--session-module-memory", to_string(2 * size),
                                     "--user-module-memory", to_string(3 * size)}});
  const Tenant first(server.Connect()), second(server.Connect());
  const auto load = [](const Tenant& tenant) {
    return tenant.session.LoadModuleFile(ModulePath("basic"), {}, kPatience);
  };
  // Images that fail to load leave nothing behind.
  for (int i = 0; i < 3; ++i) {
    EXPECT_ERROR(first.session.LoadModule(std::string(size, 'x')), Code::kInvalidArgument);
  }
  std::vector<Module> firsts, seconds;
  EXPECT_ERROR(Hoard(firsts, 3, [&] { return load(first); }), kRefused, "the session",
               Has(2 * size), "module", LimitIs(2 * size));
  EXPECT_ERROR(Hoard(seconds, 2, [&] { return load(second); }), kRefused, ThisUser(), Has(3 * size),
               LimitIs(3 * size));
  EXPECT_EQ(first.Describe().module_bytes, 2 * size);
  EXPECT_GE(first.Describe().overhead_bytes, ContextBytes() + 2 * size);

  firsts.pop_back();
  const Kernel store = Must(Must(load(second)).GetKernel("store"));
  const Buffer word = second.Filled(4, 0);
  ASSERT_OK(second.stream.Launch(store, {}, word, 8U));
  EXPECT_EQ(second.FirstWord(word), 8U);
}

TEST(SessionLimits, CountMembersAndLostSessionsAndHoldWhenThreadsRace) {
  if (OnGpu()) GTEST_SKIP() << kNoDevice;
  const TestServer server({.flags = {"--user-sessions", "3"}});
  const Server connection = server.Connect();
  const Tenant member(connection, {.group = "team"}), lost(connection);
  ASSERT_OK(lost.session.Cancel(kPatience));
  {
    std::array<absl::StatusOr<Session>, 4> racers;
    InThreads(racers.size(), [&](int i) { racers[i] = Session::Open(connection, {}, kPatience); });
    EXPECT_EQ(std::ranges::count_if(racers, [](const auto& racer) { return racer.ok(); }), 1);
    EXPECT_ERROR(Session::Open(connection, {.group = "team"}), kRefused, ThisUser(), Has(3),
                 "sessions", LimitIs(3));
    EXPECT_OK(lost.session.Recover(kPatience));
  }
  for (int i = 0; i < 5; ++i) EXPECT_OK(Session::Open(connection, {}, kPatience));
}

TEST(DescriptorLimits, KeepOneSessionFromShuttingOutItsUsersOthers) {
  if (OnGpu()) GTEST_SKIP() << kNoDevice;
  constexpr rlimit kLimit{300, 300};
  const TestServer server({.before_exec = [&] { setrlimit(RLIMIT_NOFILE, &kLimit); }});
  const Tenant greedy(server.Connect());
  std::vector<Buffer> hoard;
  EXPECT_ERROR(Hoard(hoard, 101, [&] { return greedy.session.AllocateHost(1); }), kRefused,
               "the session", LimitIs(100), "ulimit -n");
  EXPECT_ERROR(greedy.session.AllocatePublishable(1), kRefused, LimitIs(100));
  EXPECT_ERROR(greedy.session.LoadModuleFile(ModulePath("basic")), kRefused, LimitIs(100));
  EXPECT_OK(Client(server.Connect(), Transport::kRing).Add());
  hoard.pop_back();
  EXPECT_OK(greedy.session.AllocateHost(1));
}

TEST(LimitFlags, TakeUnitsAndSharesOfTheDevice) {
  if (OnGpu()) GTEST_SKIP() << kNoDevice;
  for (const auto& [text, bytes] : {std::pair{"3GiB", 3072 * kMiB},
                                    {"512M", 512 * kMiB},
                                    {"1.5 GB", uint64_t{1'500'000'000}},
                                    {"25%", 2048 * kMiB},
                                    {"9 GiB", 8192 * kMiB}}) {  // The device has no more.
    const TestServer server({.flags = {"--session-device-memory", text}});
    EXPECT_EQ(Tenant(server.Connect()).session.device().memory_bytes, bytes) << text;
  }
}

TEST(LimitFlags, ThatMakeNoSenseAreRefusedByName) {
  for (const auto& [flag, value] : {std::array{"--user-device-memory", "lots"},
                                    {"--user-device-memory", "-1"},
                                    {"--session-device-memory", "8 parsecs"},
                                    {"--session-device-memory", "101%"},
                                    {"--user-host-memory", "nan%"},
                                    {"--user-host-memory", "-5%"},
                                    {"--session-host-memory", "%"},
                                    {"--user-module-memory", "99999999999999999999"},
                                    {"--session-module-memory", "99999999999TiB"},
                                    {"--user-sessions", "-1"},
                                    {"--user-sessions", "many"},
                                    {"--allow-devices", "0,1"},
                                    {"--allow-devices", "*=first"},
                                    {"--allow-devices", "*=-1"},
                                    {"--allow-devices", "no-such-user=0"}}) {
    SCOPED_TRACE(std::string(flag) + " " + value);
    TestServer server({.driver = "cpu", .flags = {flag, value}, .await_ready = false});
    EXPECT_TRUE(Eventually(
        [&] { return server.process().Poll() || std::filesystem::exists(server.socket()); }));
    EXPECT_EQ(server.process().Poll(), 2);
    EXPECT_THAT(server.log(), HasSubstr(flag));
  }
}

}  // namespace
}  // namespace outboard::test

// Servers, devices and sessions, as a client sees them.

#include <gmock/gmock.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <optional>

#include "tests/support/fixture.h"

// After Outboard's headers here, and before them in library_test.cc: neither order may clash.
#include <cuda.h>

namespace outboard::test {
namespace {

using Devices = SessionTest;
OUTBOARD_ON_BOTH_TRANSPORTS(Devices);

TEST_P(Devices, AreOfTheKindUnderTestAndNeverPretend) {
  const DeviceInfo device = session().device();
  if (OnGpu()) {
    const int major = device.attributes.at(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR);
    const int minor = device.attributes.at(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR);
    EXPECT_GE(major, 7);
    EXPECT_EQ(device.architecture, "sm_" + std::to_string(10 * major + minor));
  } else {
    EXPECT_EQ(device.architecture, "cpu");
    EXPECT_THAT(device.name, testing::HasSubstr("CPU"));
  }
  EXPECT_THAT(device.uuid, testing::MatchesRegex("GPU-[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}"));
  EXPECT_GE(device.memory_bytes, 256 * kMiB);
}

TEST_P(Devices, HaveLimitsThatAgreeWithTheirAttributes) {
  const DeviceInfo device = session().device();
  const auto attribute = [&](CUdevice_attribute which) {
    return static_cast<uint32_t>(device.attributes.at(which));
  };
  EXPECT_EQ(device.max_threads_per_block, 1024U);
  EXPECT_EQ(device.max_threads_per_block, attribute(CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK));
  EXPECT_GE(device.multiprocessors, 1U);
  EXPECT_EQ(device.multiprocessors, attribute(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT));
  EXPECT_GT(device.max_shared_bytes, 48 * kKiB);
  EXPECT_EQ(device.max_shared_bytes,
            attribute(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN));
  EXPECT_EQ(device.cooperative, attribute(CU_DEVICE_ATTRIBUTE_COOPERATIVE_LAUNCH) != 0);
  EXPECT_EQ(device.clusters, attribute(CU_DEVICE_ATTRIBUTE_CLUSTER_LAUNCH) != 0);
}

TEST_P(Devices, AreListedAsSessionsSeeThem) {
  const std::vector<DeviceInfo> devices = Must(SharedServer().Connect().ListDevices());
  ASSERT_FALSE(devices.empty());
  for (size_t i = 0; i < devices.size(); ++i) EXPECT_EQ(devices[i].index, i);
  EXPECT_EQ(devices[0].uuid, session().device().uuid);
  EXPECT_EQ(devices[0].name, session().device().name);
  EXPECT_EQ(devices[0].attributes, session().device().attributes);
}

TEST_P(Devices, ThatDoNotExistAreRefused) {
  EXPECT_ERROR(Session::Open(SharedServer().Connect(), {.device = 99, .transport = GetParam()}),
               Code::kNotFound, "99");
}

using Sessions = SessionTest;
OUTBOARD_ON_BOTH_TRANSPORTS(Sessions);

TEST_P(Sessions, RunAVectorAddOnTheTransportAskedFor) {
  EXPECT_EQ(session().transport(), GetParam());
  EXPECT_OK(client().Add());
  EXPECT_EQ(session().loss().cause, Loss::Cause::kNone);
}

TEST_P(Sessions, AreListedWithTheirClientAndAWorkerOfTheirOwn) {
  const SessionInfo info = client().Describe();
  EXPECT_EQ(info.pid, getpid());
  EXPECT_EQ(info.user, geteuid());
  EXPECT_GE(info.id.size(), 16U);
  EXPECT_TRUE(IsRunning(info.worker_pid));
  EXPECT_NE(info.worker_pid, SharedServer().process().pid());

  const std::vector<SessionInfo> all = Must(SharedServer().Connect().ListSessions());
  EXPECT_EQ(std::ranges::count(all, info.id, &SessionInfo::id), 1);
  EXPECT_EQ(std::ranges::count(all, info.worker_pid, &SessionInfo::worker_pid), 1);
}

TEST_P(Sessions, LastUntilTheirLastHandleIsReleased) {
  std::optional<Client> client = NewClient();
  const SessionInfo info = client->Describe();
  {
    const Stream stream = client->NewStream();
    const Buffer buffer = client->Upload(Words{7, 8});
    client.reset();
    Words words(2);
    ASSERT_OK(stream.Read(buffer, words, kPatience));
    EXPECT_EQ(words, (Words{7, 8}));
  }
  const Server server = SharedServer().Connect();
  EXPECT_TRUE(Eventually([&] {
    return std::ranges::count(Must(server.ListSessions()), info.id, &SessionInfo::id) == 0;
  }));
  EXPECT_TRUE(Eventually([&] { return !IsRunning(info.worker_pid); }));
}

TEST_P(Sessions, RefuseEachOthersHandlesAndAddresses) {
  const Client other = NewClient();
  const Buffer theirs = other.Upload(Words{5});
  const Buffer ours = client().Upload(Words{6});
  const Event their_event = other.NewEvent();
  Words word(1);
  EXPECT_ERROR(stream().Read(theirs, word), Code::kInvalidArgument);
  EXPECT_ERROR(stream().Write(theirs, word), Code::kInvalidArgument);
  EXPECT_ERROR(stream().Copy(ours, theirs), Code::kInvalidArgument);
  EXPECT_ERROR(stream().Fill(theirs, 0), Code::kInvalidArgument);
  EXPECT_ERROR(client().Increment(stream(), theirs), Code::kInvalidArgument);
  EXPECT_ERROR(other.Increment(stream(), ours), Code::kInvalidArgument, "session");
  EXPECT_ERROR(stream().Record(their_event), Code::kInvalidArgument, "session");
  EXPECT_ERROR(stream().Wait(their_event), Code::kInvalidArgument, "session");
  EXPECT_ERROR(session().Allocate(4, other.stream()), Code::kInvalidArgument, "session");
  EXPECT_EQ(other.Download(theirs), Words{5});
  EXPECT_EQ(client().Download(ours), Words{6});
}

TEST_P(Sessions, NeverSeeWhatAnotherLeftInMemory) {
  constexpr uint64_t kSize = 64 * kMiB;
  for (const uint64_t size : {kKiB, kSize}) {
    ASSERT_OK(stream().Fill(Must(session().Allocate(size)), 0xdeadbeef));
  }
  ASSERT_OK(stream().Synchronize(kPatience));
  const Client fresh = NewClient();
  for (const uint64_t size : {kKiB, kSize}) {
    const Buffer buffer = Must(fresh.session().Allocate(size));
    EXPECT_TRUE(SameBytes(fresh.Download<uint8_t>(buffer), Bytes(size)));
  }
}

TEST_P(Sessions, TakeTheirServerAndTransportFromTheEnvironment) {
  InChild([] {
    setenv("OUTBOARD_SERVER", SharedServer().socket().c_str(), 1);
    setenv("OUTBOARD_TRANSPORT", GetParam() == Transport::kRing ? "ring" : "grpc", 1);
    EXPECT_EQ(Must(Session::Open()).transport(), GetParam());
    setenv("OUTBOARD_TRANSPORT", "pigeon", 1);
    EXPECT_ERROR(Session::Open(), Code::kInvalidArgument, "pigeon", "ring", "grpc");
  });
}

TEST(Servers, DescribeThemselvesAndTheirDriver) {
  const Server server = SharedServer().Connect();
  const ServerInfo info = Must(server.Describe());
  EXPECT_EQ(server.address(), SharedServer().socket());
  EXPECT_GE(server.token().size(), 16U);
  EXPECT_EQ(info.version, outboard_version());
  EXPECT_EQ(info.pid, SharedServer().process().pid());
  EXPECT_EQ(info.built_driver_version, uint32_t{CUDA_VERSION});
  EXPECT_EQ(info.oldest_driver_version, 12040U);
  EXPECT_GE(info.driver_version, 12040U);
  EXPECT_THAT(info.driver_path, testing::HasSubstr(OnGpu() ? "libcuda" : "cpu_driver"));
  ASSERT_FALSE(info.attempts.empty());
  EXPECT_EQ(info.attempts.back().problem, "");
}

TEST(Servers, NeverLoadTheDriverThemselves) {
  const Client client(SharedServer().Connect(), Transport::kRing);
  const auto maps = [](pid_t pid) { return ReadFile("/proc/" + std::to_string(pid) + "/maps"); };
  const auto has_driver = testing::HasSubstr(OnGpu() ? "libcuda.so" : "cpu_driver.so");
  EXPECT_THAT(maps(client.Describe().worker_pid), has_driver);
  EXPECT_THAT(maps(SharedServer().process().pid()), testing::Not(has_driver));
}

TEST(Servers, ThatAreAbsentAreUnavailableAndNamed) {
  const TempFolder folder;
  EXPECT_ERROR(Server::Connect(folder / "none"), Code::kUnavailable, folder / "none");
  WriteFile(folder / "file", "no socket");
  EXPECT_ERROR(Server::Connect(folder / "file"), Code::kUnavailable, folder / "file");
}

}  // namespace
}  // namespace outboard::test

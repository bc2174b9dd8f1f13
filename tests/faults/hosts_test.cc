// Hosts as users have them: sockets, permissions, limits, containers and several devices.

#include <gmock/gmock.h>
#include <grp.h>
#include <sys/resource.h>
#include <unistd.h>

#include <filesystem>
#include <set>

#include "tests/faults/sandbox.h"
#include "tests/faults/wrapper.h"
#include "tests/support/fixture.h"

namespace outboard::test {
namespace {

using testing::HasSubstr;

// Expects a server not to start, and returns what it said.
std::string FailureToStart(ServerOptions options) {
  options.await_ready = false;
  TestServer server(options);
  EXPECT_EQ(server.process().Wait(), 1);
  return server.log();
}

void LimitDescriptors(rlim_t soft, rlim_t hard) {
  const rlimit limit{soft, hard};
  if (setrlimit(RLIMIT_NOFILE, &limit) != 0) Abandon("cannot limit descriptors");
}

TEST(Sockets, ThatAreLiveAreRefusedToASecondServer) {
  const Client client(SharedServer().Connect(), Transport::kRing);
  // Twice, in case the first attempt did away with the lock.
  for (int i = 0; i < 2; ++i) {
    EXPECT_THAT(FailureToStart({.socket = SharedServer().socket()}),
                HasSubstr(SharedServer().socket()));
  }
  EXPECT_OK(client.Add());
  EXPECT_EQ(Must(SharedServer().Connect().Describe()).pid, SharedServer().process().pid());
}

TEST(Sockets, NeverReplaceAnOrdinaryFile) {
  const TempFolder folder;
  WriteFile(folder / "thesis", "years of work");
  EXPECT_THAT(FailureToStart({.socket = folder / "thesis"}), HasSubstr(folder / "thesis"));
  EXPECT_EQ(ReadFile(folder / "thesis"), "years of work");
}

TEST(Sockets, HavePathsOfUpTo107Bytes) {
  const TempFolder folder;
  std::string path = folder / "é: %41 ";
  path.resize(107, 'x');
  const TestServer server({.driver = "cpu", .socket = path});
  for (const Transport transport : {Transport::kRing, Transport::kGrpc}) {
    EXPECT_OK(Session::Open(server.Connect(), {.transport = transport}));
  }
  path += 'x';  // Cut to fit, it would name the live socket.
  EXPECT_ERROR(Server::Connect(path), Code::kInvalidArgument, "108", "107");
  EXPECT_THAT(FailureToStart({.socket = path}), HasSubstr("107"));
}

class OtherUsers : public testing::Test {
 protected:
  static constexpr uid_t kNobody = 65534;
  static constexpr gid_t kGroup = 1;

  void SetUp() override {
    if (!Allowed([] { return BecomeNobody(true); })) GTEST_SKIP() << "this needs root";
    const group* entry = getgrgid(kGroup);
    if (entry == nullptr) GTEST_SKIP() << "this machine has no group 1";
    group_ = entry->gr_name;
  }

  static bool BecomeNobody(bool in_group) {
    return setgroups(in_group ? 1 : 0, &kGroup) == 0 && setgid(kNobody) == 0 &&
           setuid(kNobody) == 0;
  }

  const std::string& group_name() const { return group_; }
  ServerOptions ForTheGroup(const std::string& driver) const {
    return {.driver = driver, .flags = {"--socket-group", group_}};
  }

 private:
  std::string group_;
};

TEST_F(OtherUsers, WithNoPermissionLearnWhichGroupToJoin) {
  const TestServer server(ForTheGroup("cpu"));
  InChild([&] {
    ASSERT_TRUE(BecomeNobody(false));
    EXPECT_ERROR(Server::Connect(server.socket()), Code::kPermissionDenied, server.socket(),
                 "group", group_name());
  });
}

TEST_F(OtherUsers, AreRefusedByTheCpuDriver) {
  const TestServer server(ForTheGroup("cpu"));
  InChild([&] {
    ASSERT_TRUE(BecomeNobody(true));
    const absl::StatusOr<Server> connection = Server::Connect(server.socket());
    EXPECT_ERROR(connection.ok() ? Session::Open(*connection).status() : connection.status(),
                 Code::kPermissionDenied, "CPU");
  });
}

TEST_F(OtherUsers, OfTheGroupAreServedAndSeeTheirOwnSessionsAlone) {
  const Wrapper wrapper;
  const TestServer server(ForTheGroup(OnGpu() ? "auto" : wrapper.path()));
  const Client roots(server.Connect(), Transport::kRing);
  const std::string roots_token = server.Connect().token();
  InChild([&] {
    ASSERT_TRUE(BecomeNobody(true));
    const Server connection = server.Connect();
    EXPECT_NE(connection.token(), roots_token);
    const Session session = Must(Session::Open(connection));
    const Stream stream = Must(session.CreateStream());
    const Buffer host = Must(session.AllocateHost(4));
    ASSERT_OK(stream.Fill(host, 77));
    ASSERT_OK(stream.Synchronize(kPatience));
    EXPECT_EQ(host.As<int>()[0], 77);
    const std::vector<SessionInfo> sessions = Must(connection.ListSessions());
    ASSERT_EQ(sessions.size(), 1U);
    EXPECT_EQ(sessions[0].user, kNobody);
  });
}

TEST(SocketGroups, ThatDoNotExistKeepTheServerFromStarting) {
  EXPECT_THAT(FailureToStart({.flags = {"--socket-group", "no-such-group"}}),
              HasSubstr("no-such-group"));
}

using Hosts = TransportTest;
OUTBOARD_ON_BOTH_TRANSPORTS(Hosts);

TEST_P(Hosts, WithAServerOutOfDescriptorsRefuseCleanlyAndGoOn) {
  TestServer server({.before_exec = [] { LimitDescriptors(160, 160); }});
  const Client client = NewClient(server);
  const Buffer small = client.Zeros(4);  // It keeps a slab in the pool for Add().
  ASSERT_OK(client.Add());
  const uint64_t before = client.Describe().host_bytes;
  std::vector<Buffer> buffers;
  for (const bool host : {true, false}) {
    absl::Status status;
    while (status.ok() && buffers.size() < 160) {
      auto buffer = host ? client.session().AllocateHost(4) : client.session().Allocate(100 * kMiB);
      status = buffer.status();
      if (status.ok()) buffers.push_back(*std::move(buffer));
    }
    EXPECT_ERROR(status, Code::kResourceExhausted, "ulimit -n");
  }
  // That was only the session's share. Newcomers use up the rest, and the last is turned away, but
  // is not left waiting.
  std::vector<Session> newcomers;
  absl::Status opened;
  while (opened.ok() && newcomers.size() < 160) {
    const absl::StatusOr<Server> late = Server::Connect(server.socket(), kPatience);
    auto session = late.ok() ? Session::Open(*late, {}, kPatience) : late.status();
    opened = session.status();
    if (opened.ok()) newcomers.push_back(*std::move(session));
  }
  EXPECT_ERROR(opened, Code::kResourceExhausted);
  EXPECT_OK(client.Add());

  newcomers.clear();
  buffers.clear();
  EXPECT_TRUE(Eventually([&] { return client.Describe().host_bytes == before; }));
  EXPECT_TRUE(Eventually([&] { return ChildrenOf(server.process().pid()).size() <= 2; }));
  EXPECT_OK(NewClient(server).Add());
}

TEST_P(Hosts, WithAClientOutOfDescriptorsRefuseCleanlyAtEachStep) {
  const TestServer server({.driver = "cpu"});  // It opens sessions quickly.
  InChild([&] {
    const auto attempt = [&]() -> absl::Status {
      const absl::StatusOr<Server> connection = Server::Connect(server.socket(), kPatience);
      if (!connection.ok()) return connection.status();
      const auto session = Session::Open(*connection, {.transport = GetParam()}, kPatience);
      if (!session.ok()) return session.status();
      absl::Status status = session->AllocateHost(4, kPatience).status();
      status.Update(session->Descriptor(kPatience).status());
      status.Update(session->LoadModuleFile(DataPath("basic.cpu.so"), {}, kPatience).status());
      return status;
    };
    constexpr rlim_t kPlenty = 256;
    const int open = CountProcEntries(getpid(), "fd");
    absl::Status status = absl::UnknownError("not tried");
    for (rlim_t limit = 3; limit < kPlenty && !status.ok(); ++limit) {
      LimitDescriptors(limit, kPlenty);
      status = attempt();
      LimitDescriptors(kPlenty, kPlenty);
      EXPECT_TRUE(status.ok() || absl::IsResourceExhausted(status)) << limit << ": " << status;
      ASSERT_EQ(CountProcEntries(getpid(), "fd"), open) << "with " << limit;
    }
    EXPECT_OK(status);
    EXPECT_TRUE(Eventually([&] { return Must(server.Connect().ListSessions()).empty(); }));
  });
}

TEST_P(Hosts, WithAnyLowDescriptorLimitForTheServerWorkOrSayWhyNot) {
  const auto attempt = [](TestServer& server) {
    absl::StatusOr<Server> connection;
    const bool settled = Eventually([&] {
      connection = Server::Connect(server.socket(), kPatience);
      return !absl::IsUnavailable(connection.status()) || server.process().Poll();
    });
    if (!settled || !connection.ok()) return connection.status();
    return Session::Open(*connection, {.transport = GetParam()}, kPatience).status();
  };
  absl::Status status = absl::UnknownError("not tried");
  for (rlim_t limit = 6; limit < 100 && !status.ok(); ++limit) {
    SCOPED_TRACE(limit);
    TestServer server({.driver = "cpu",
                       .before_exec = [&] { LimitDescriptors(limit, limit); },
                       .await_ready = false});
    status = attempt(server);
    if (server.process().Poll()) {
      ASSERT_EQ(server.process().Wait(), 1);
      ASSERT_THAT(server.log(), HasSubstr("ulimit -n"));
    } else if (!status.ok()) {
      ASSERT_THAT(status.ToString(), HasSubstr("ulimit -n"));
    }
  }
  EXPECT_OK(status);
}

TEST_P(Hosts, WithContainersAndATinyDevShmNeedShareOnlyTheSocketsFolder) {
  const TempFolder shared;
  const std::string inside = "/dev/shm/run";  // Any place that the server does not know.
  const auto confine_server = [] { return PrivateMounts() && Cover("/dev/shm"); };
  const auto confine_client = [&] {
    return PrivateMounts(CLONE_NEWPID | CLONE_NEWIPC | CLONE_NEWNET) && Cover("/dev/shm") &&
           std::filesystem::create_directory(inside) &&
           mount(shared.path().c_str(), inside.c_str(), nullptr, MS_BIND, nullptr) == 0;
  };
  if (!Allowed(confine_client)) GTEST_SKIP() << "this needs namespaces";
  const TestServer server({.socket = shared / "socket", .before_exec = confine_server});
  InChild([&] {
    ASSERT_TRUE(confine_client());
    InChild([&] {
      ASSERT_EQ(getpid(), 1);
      const Client client(Must(Server::Connect(inside + "/socket")), GetParam());
      ASSERT_TRUE(Cover(shared.path()));
      ASSERT_TRUE(Cover("/tmp"));
      EXPECT_OK(client.Add());
      const Bytes contents = RandomBytes(20 * kMiB);
      const Buffer host = Must(client.session().AllocateHost(contents.size()));
      ASSERT_OK(client.stream().Copy(host, client.Upload(contents)));
      ASSERT_OK(client.stream().Synchronize(kPatience));
      EXPECT_TRUE(SameBytes(host.As<uint8_t>(), contents));
      EXPECT_GT(client.Describe().pid, 1);
    });
  });
  EXPECT_TRUE(Eventually([&] { return Must(server.Connect().ListSessions()).empty(); }));
}

TEST_P(Hosts, WithSeveralDevicesLetASessionChoose) {
  if (OnGpu()) GTEST_SKIP() << "the devices are the CPU driver's";
  const TestServer server({.environment = {{"OUTBOARD_CPU_DEVICES", "3"}}});
  const Server connection = server.Connect();
  const std::vector<DeviceInfo> devices = Must(connection.ListDevices());
  std::set<std::string> uuids;
  for (const DeviceInfo& device : devices) {
    const Client client(connection, GetParam(), device.index);
    EXPECT_EQ(client.session().device().uuid, device.uuid);
    EXPECT_EQ(client.Describe().device, device.index);
    EXPECT_OK(client.Add());
    uuids.insert(device.uuid);
  }
  EXPECT_EQ(uuids.size(), 3U);
  EXPECT_ERROR(Session::Open(connection, {.device = 3}), Code::kNotFound, "3");
}

}  // namespace
}  // namespace outboard::test

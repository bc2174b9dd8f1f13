// Clients and servers that fork, stop, die and are interrupted.

#include <sys/time.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <filesystem>
#include <optional>
#include <random>
#include <thread>

#include "tests/support/fixture.h"

namespace outboard::test {
namespace {

// A fact that one process tells others.
class Note {
 public:
  void Post(const std::string& text = "done") const {
    WriteFile(folder_ / "draft", text);
    std::filesystem::rename(folder_ / "draft", folder_ / "note");
  }
  bool posted() const { return std::filesystem::exists(folder_ / "note"); }
  std::string Await() const {
    if (!Eventually([this] { return posted(); })) Abandon("the other process is silent");
    return ReadFile(folder_ / "note");
  }

 private:
  TempFolder folder_;
};

// A turn of most kinds of call.
void Work(const Client& client) {
  static const Bytes contents = RandomBytes(5 * kMiB);
  Must(client.Add());
  Must(client.session().AllocateHost(kKiB));
  Must(client.session().LoadModuleFile(ModulePath("basic")));
  ASSERT_TRUE(SameBytes(client.Download<uint8_t>(client.Upload(contents)), contents));
}

using Forks = SessionTest;
OUTBOARD_ON_BOTH_TRANSPORTS(Forks);

TEST_P(Forks, GiveTheChildErrorsOnInheritedHandlesAndLeaveTheParentAlone) {
  std::optional<Server> server = SharedServer().Connect();
  std::optional<Client> parent(std::in_place, *server, GetParam());
  Buffer device = parent->Upload(Words{1}), host = Must(parent->session().AllocateHost(4));
  Event event = parent->NewEvent();
  InChild([&] {
    Words words(1);
    for (const absl::Status& status :
         {parent->Increment(parent->stream(), device), parent->stream().Write(device, words),
          parent->stream().Read(device, words), parent->stream().Synchronize(),
          parent->stream().Record(event), event.Query().status(),
          parent->session().Allocate(4).status(), parent->session().CreateStream().status(),
          parent->session().Describe().status(), parent->session().Acknowledge(),
          parent->session().Cancel(), parent->session().Recover().status(),
          parent->session().ReadOutput().status(), server->ListDevices().status(),
          Session::Open(*server).status()}) {
      EXPECT_ERROR(status, Code::kFailedPrecondition, "fork");
    }
    // The child's own descriptors and mappings may take the places of the parent's.
    const Client own = NewClient();
    const Buffer own_host = Must(own.session().AllocateHost(4));
    device = {};
    host = {};
    event = {};
    parent.reset();
    server.reset();
    own_host.As<uint32_t>()[0] = 1;
    Work(own);
  });
  ASSERT_OK(parent->Increment(parent->stream(), device));
  ASSERT_OK(parent->stream().Copy(host, device));
  ASSERT_OK(parent->stream().Synchronize(kPatience));
  EXPECT_EQ(host.As<uint32_t>()[0], 2U);
  EXPECT_OK(server->ListDevices());
}

TEST_P(Forks, WhileAnotherThreadIsInACallLeaveNoLockHeldInTheChild) {
  const Buffer buffer = client().Upload(Words{9});
  Gate gate(client(), stream());
  std::jthread reader([&] { EXPECT_EQ(client().Download(buffer), Words{9}); });
  std::this_thread::sleep_for(4 * kMoment);  // Most likely it now waits; the test holds either way.
  InChild([&] {
    EXPECT_ERROR(stream().Synchronize(), Code::kFailedPrecondition);
    EXPECT_OK(NewClient().Add());
  });
  gate.Open();
}

TEST_P(Forks, DoNotKeepADeadParentsSessionAlive) {
  const Note worker, child_runs, finished;
  Process parent([&] {
    const Client client = NewClient();
    worker.Post(std::to_string(client.Describe().worker_pid));
    if (fork() == 0) {  // Not a Process, which would die with its parent.
      child_runs.Post(std::to_string(getpid()));
      _exit(Eventually([&] { return finished.posted(); }, 2 * kPatience) ? 0 : 1);
    }
    pause();
  });
  const pid_t worker_pid = std::stoi(worker.Await()), child = std::stoi(child_runs.Await());
  parent.Signal(SIGKILL);
  EXPECT_TRUE(Eventually([&] { return !IsRunning(worker_pid); }));
  EXPECT_TRUE(IsRunning(child));
  finished.Post();
  EXPECT_TRUE(Eventually([&] { return !IsRunning(child); }));
}

using Clients = SessionTest;
OUTBOARD_ON_BOTH_TRANSPORTS(Clients);

TEST_P(Clients, KilledAtAnyMomentLeaveNothingBehind) {
  TestServer server({.flags = {"--spare-workers", "0"}});
  const pid_t server_pid = server.process().pid();
  Work(NewClient(server));
  ASSERT_TRUE(Eventually([&] { return ChildrenOf(server_pid).empty(); }));
  const int descriptors = CountProcEntries(server_pid, "fd");
  std::optional<Client> neighbour = NewClient(server);

  std::mt19937 random(3);
  for (int round = 0; round < (OnGpu() ? 3 : 16); ++round) {
    const Note opened;
    Process victim([&] {
      const Client client = NewClient(server);
      const Buffer held = client.Zeros(100 * kMiB);
      const Stream busy = client.NewStream();
      std::optional<Gate> gate;  // A gate would hold Work()'s loads up for good.
      if (round % 4 == 1) gate.emplace(client, busy);
      opened.Post();
      for (;;) gate ? Must(client.Add()) : Work(client);
    });
    if (round % 4 != 0) opened.Await();  // The others die while they connect or open.
    std::this_thread::sleep_for(std::chrono::microseconds(random() % 30'000));
    victim.Signal(SIGKILL);
    EXPECT_EQ(victim.Wait(), -SIGKILL);
    EXPECT_OK(neighbour->Add());
  }
  neighbour.reset();
  EXPECT_TRUE(Eventually([&] { return Must(server.Connect().ListSessions()).empty(); }));
  // Device memory lasts as long as a worker or a descriptor holds it.
  EXPECT_TRUE(Eventually([&] { return ChildrenOf(server_pid).empty(); }));
  EXPECT_TRUE(Eventually([&] { return CountProcEntries(server_pid, "fd") <= descriptors; }));
}

TEST_P(Clients, StoppedAtAnyMomentHoldUpNobodyAndGoOnAfterwards) {
  const Note opened, finished;
  Process sleeper([&] {
    const Client client = NewClient();
    opened.Post();
    while (!finished.posted()) Work(client);
    Work(client);
  });
  opened.Await();
  std::mt19937 random(4);
  for (int round = 0; round < 10; ++round) {
    std::this_thread::sleep_for(std::chrono::microseconds(random() % 10'000));
    sleeper.Signal(SIGSTOP);
    Work(client());
    EXPECT_OK(SharedServer().Connect().ListSessions(kPatience));
    sleeper.Signal(SIGCONT);
  }
  finished.Post();
  EXPECT_EQ(sleeper.Wait(), 0);
}

TEST_P(Clients, NoticeNothingOfSignalsThatInterruptSystemCalls) {
  InChild([] {
    static volatile sig_atomic_t interrupted = 0;
    struct sigaction action {};  // Without SA_RESTART.
    action.sa_handler = [](int) { interrupted = 1; };
    ASSERT_EQ(sigaction(SIGALRM, &action, nullptr), 0);
    const itimerval often{{0, 500}, {0, 500}};
    ASSERT_EQ(setitimer(ITIMER_REAL, &often, nullptr), 0);

    const Client client = NewClient();
    for (int i = 0; i < 5; ++i) Work(client);
    Gate gate(client, client.stream(), 4 * kMoment);
    const Clock::time_point start = Clock::now();
    EXPECT_ERROR(client.stream().Synchronize(kMoment), Code::kDeadlineExceeded);
    EXPECT_GE(Clock::now() - start, kMoment);
    gate.Open();
    EXPECT_OK(client.stream().Synchronize());
    EXPECT_FALSE(gate.holding());
    EXPECT_TRUE(interrupted);
  });
}

class Servers : public TransportTest {
 protected:
  // Ends a server under a busy client, and returns how it ended.
  static int EndUnderAClient(TestServer& server, int signal) {
    const Server connection = server.Connect();
    const Client client(connection, GetParam()), idle(connection, GetParam());
    const Buffer host = Must(client.session().AllocateHost(kMiB));
    const std::vector<pid_t> workers = ChildrenOf(server.process().pid());
    EXPECT_GE(workers.size(), 2U);
    const Gate gate(client, client.stream());
    std::jthread waiter(
        [&] { EXPECT_ERROR(client.stream().Synchronize(kPatience), Code::kUnavailable); });
    std::this_thread::sleep_for(kMoment);  // Most likely it now sleeps; it must wake either way.
    server.process().Signal(signal);
    const int result = server.process().Wait();
    waiter.join();
    EXPECT_TRUE(Eventually([&] { return std::ranges::none_of(workers, IsRunning); }));

    // SIGPIPE or SIGBUS would end this program.
    std::ranges::fill(host.As<uint8_t>(), 1);
    for (int i = 0; i < 3; ++i) {
      EXPECT_ERROR(client.Add(), Code::kUnavailable);
      EXPECT_ERROR(idle.Add(), Code::kUnavailable);
      EXPECT_ERROR(client.session().AllocateHost(4), Code::kUnavailable);
      EXPECT_ERROR(client.session().Recover(kPatience), Code::kUnavailable);
      EXPECT_ERROR(connection.ListDevices(), Code::kUnavailable);
    }
    return result;
  }
};
OUTBOARD_ON_BOTH_TRANSPORTS(Servers);

TEST_P(Servers, ThatAreKilledTakeTheirWorkersAndCanBeStartedOverTheStaleSocket) {
  TestServer server;
  EXPECT_EQ(EndUnderAClient(server, SIGKILL), -SIGKILL);
  ASSERT_TRUE(std::filesystem::is_socket(server.socket()));
  EXPECT_ERROR(Server::Connect(server.socket()), Code::kUnavailable, server.socket());
  const TestServer successor({.socket = server.socket()});
  EXPECT_OK(NewClient(successor).Add());
}

TEST_P(Servers, EndCleanlyUnderRunningWork) {
  TestServer server({.flags = {"--drain-time", "50ms"}});
  EXPECT_EQ(EndUnderAClient(server, GetParam() == Transport::kRing ? SIGTERM : SIGINT), 0);
  EXPECT_FALSE(std::filesystem::exists(server.socket()));
}

TEST_P(Servers, ThatAreStoppedLetDeadlinesPassAndGoOnAfterwards) {
  const Client client = NewClient();
  Process& server = SharedServer().process();
  server.Signal(SIGSTOP);
  EXPECT_TRUE(Eventually([&] { return IsStopped(server.pid()); }));
  EXPECT_ERROR(Server::Connect(SharedServer().socket(), kMoment), Code::kDeadlineExceeded);
  EXPECT_ERROR(client.session().Describe(kMoment), Code::kDeadlineExceeded);
  EXPECT_ERROR(client.session().AllocateHost(4, kMoment), Code::kDeadlineExceeded);
  const std::string image = ReadFile(ModulePath("basic")) + std::string(16 * kMiB, '\0');
  EXPECT_ERROR(client.session().LoadModule(image, {}, kMoment), Code::kDeadlineExceeded);
  server.Signal(SIGCONT);
  Work(client);
}

// Each test runs in a child, as it sets variables.
class PrivateServers : public TransportTest {
 protected:
  static Server Start() {
    setenv("OUTBOARD_DRIVER", DriverUnderTest().c_str(), 1);
    return Must(Server::Connect("private", kPatience));
  }
};
OUTBOARD_ON_BOTH_TRANSPORTS(PrivateServers);

TEST_P(PrivateServers, RunSideBySideAndGoWithTheirLastSession) {
  InChild([] {
    std::vector<Client> clients;
    std::vector<Buffer> hosts;
    std::vector<pid_t> pids;
    std::vector<std::string> sockets;
    for (uint32_t i = 0; i < 2; ++i) {
      // Neither the thread that started a server nor its handle needs to stay.
      InThreads(1, [&](int) {
        const Server server = Start();
        pids.push_back(Must(server.Describe()).pid);
        sockets.push_back(server.address());
        clients.emplace_back(server, GetParam());
      });
      hosts.push_back(Must(clients.at(i).session().AllocateHost(4)));
    }
    EXPECT_NE(pids[0], pids[1]);
    for (uint32_t i = 0; i < 2; ++i) {
      Must(clients[i].Store(clients[i].stream(), hosts[i], 10 + i));
      Work(clients[i]);
      pids.push_back(clients[i].Describe().worker_pid);
    }
    EXPECT_EQ(hosts[0].As<uint32_t>()[0], 10U);
    EXPECT_EQ(hosts[1].As<uint32_t>()[0], 11U);

    hosts.clear();
    clients.clear();
    EXPECT_TRUE(Eventually([&] { return std::ranges::none_of(pids, IsRunning); }));
    EXPECT_TRUE(ChildrenOf(getpid()).empty());  // Not even one that is yet to be reaped.
    for (const std::string& socket : sockets) EXPECT_FALSE(std::filesystem::exists(socket));
  });
}

TEST_P(PrivateServers, GoWithAClientThatIsKilled) {
  const Note server_pid, worker_pid, socket;
  Process owner([&] {
    const Server server = Start();
    const Client client(server, GetParam());
    server_pid.Post(std::to_string(Must(server.Describe()).pid));
    socket.Post(server.address());
    worker_pid.Post(std::to_string(client.Describe().worker_pid));
    pause();
  });
  const pid_t pids[] = {std::stoi(server_pid.Await()), std::stoi(worker_pid.Await())};
  EXPECT_TRUE(std::ranges::all_of(pids, IsRunning));
  owner.Signal(SIGKILL);
  EXPECT_TRUE(Eventually([&] { return std::ranges::none_of(pids, IsRunning); }));
  EXPECT_FALSE(std::filesystem::exists(socket.Await()));
}

TEST_P(PrivateServers, WorkForAProgramThatIgnoresAndBlocksSignalsAndForks) {
  InChild([] {
    sigset_t all;
    sigfillset(&all);
    sigprocmask(SIG_BLOCK, &all, nullptr);
    signal(SIGTERM, SIG_IGN);
    signal(SIGCHLD, SIG_IGN);
    std::optional<Client> client(std::in_place, Start(), GetParam());
    const pid_t child = fork();
    if (child == 0) {
      client.reset();
      _exit(0);
    }
    ASSERT_TRUE(Eventually([&] { return !IsRunning(child); }));
    EXPECT_OK(client->Add());
    kill(client->Describe().worker_pid, SIGKILL);
    EXPECT_TRUE(Eventually([&] { return IsLoss(client->Add()); }));
    EXPECT_EQ(client->session().loss().signal, SIGKILL);
    client.reset();
    EXPECT_TRUE(Eventually([] { return ChildrenOf(getpid()).empty(); }));
  });
}

TEST_P(PrivateServers, AreKnownAsSuchEvenFromAList) {
  InChild([] {
    setenv("OUTBOARD_DRIVER", DriverUnderTest().c_str(), 1);
    const Server server = Must(Server::Connect("/nonexistent/outboard.sock,private", kPatience));
    EXPECT_TRUE(server.is_private());
    EXPECT_FALSE(Must(Server::Connect(server.address(), kPatience)).is_private());
  });
}

TEST_P(PrivateServers, WithNoDriverAreUnavailableAndSayWhy) {
  InChild([] {
    setenv("OUTBOARD_SERVER", "private", 1);
    setenv("OUTBOARD_DRIVER", "/nonexistent/libcuda.so.1", 1);
    EXPECT_ERROR(Session::Open({.transport = GetParam()}), Code::kUnavailable,
                 "/nonexistent/libcuda.so.1");
    EXPECT_TRUE(Eventually([] { return ChildrenOf(getpid()).empty(); }));
  });
}

}  // namespace
}  // namespace outboard::test

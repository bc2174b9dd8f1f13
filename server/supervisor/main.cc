// outboard-server: the supervisor. It holds all that must last, and never loads the driver.

#include <fcntl.h>
#include <sys/resource.h>
#include <sys/signalfd.h>
#include <unistd.h>

#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <filesystem>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/str_format.h"
#include "absl/synchronization/mutex.h"
#include "outboard/wire/side.pb.h"
#include "proto/base/text.h"
#include "proto/ipc/message_socket.h"
#include "proto/ipc/socket_path.h"
#include "proto/ipc/spawn.h"
#include "proto/rules/error.h"
#include "server/supervisor/flags.h"
#include "server/supervisor/grpc_server.h"
#include "server/supervisor/listener.h"
#include "server/supervisor/log.h"
#include "server/supervisor/side_service.h"

namespace outboard::supervisor {
namespace {

namespace fs = std::filesystem;

constexpr rlim_t kFewestDescriptors = 32;

// Call it before any thread starts. The descriptor turns readable when it is time to stop.
absl::StatusOr<ipc::UniqueFd> PrepareProcess() {
  // No socket of ours may take the place of a closed standard stream.
  for (ipc::UniqueFd null; (null = ipc::UniqueFd(open("/dev/null", O_RDWR)));) {
    if (null.get() > STDERR_FILENO) break;
    null.Release();
  }
  // Each buffer and module is a descriptor.
  if (rlimit limit; getrlimit(RLIMIT_NOFILE, &limit) == 0) {
    limit.rlim_cur = limit.rlim_max;
    setrlimit(RLIMIT_NOFILE, &limit);
    // gRPC aborts if it cannot make its own.
    if (limit.rlim_cur < kFewestDescriptors) {
      return absl::ResourceExhaustedError(absl::StrFormat(
          "the limit on descriptors is %d, and the server needs at least %d; raise it (ulimit -n)",
          limit.rlim_cur, kFewestDescriptors));
    }
  }
  // Distributions build Abseil with this costly aid switched on, and gRPC uses its locks.
  absl::SetMutexDeadlockDetectionMode(absl::OnDeadlockCycle::kIgnore);

  std::signal(SIGPIPE, SIG_IGN);
  std::signal(SIGXFSZ, SIG_IGN);  // Shared memory counts as a file.
  std::signal(SIGCHLD, SIG_DFL);  // If our parent ignored it, workers' statuses would be lost.
  sigset_t signals;
  sigemptyset(&signals);
  sigaddset(&signals, SIGTERM);
  sigaddset(&signals, SIGINT);
  sigprocmask(SIG_BLOCK, &signals, nullptr);
  return ipc::Own(signalfd(-1, &signals, SFD_CLOEXEC), "cannot wait for signals");
}

// A new folder that only our user can enter, with a path short enough for a socket.
absl::StatusOr<fs::path> MakePrivateFolder() {
  for (const char* base : {secure_getenv("XDG_RUNTIME_DIR"), secure_getenv("TMPDIR")}) {
    if (base == nullptr || base[0] != '/') continue;
    std::string folder = std::string(base) + "/outboard-XXXXXX";
    if (ipc::SocketAddress(folder + "/socket").ok() && mkdtemp(folder.data())) return folder;
  }
  char folder[] = "/tmp/outboard-XXXXXX";
  if (mkdtemp(folder) == nullptr) return SystemError(errno, "cannot make a folder in /tmp");
  return folder;
}

void TellParent(const absl::Status& status, const std::string& socket_path) {
  wire::PrivateServerStarted message;
  rules::SetError(message, status);
  message.set_socket_path(socket_path);
  ipc::SendMessage(ipc::kInheritedSocket, message, {}, kAtOnce).IgnoreError();
}

// Its threads run until the process ends, so it is never destroyed.
struct Supervisor {
  explicit Supervisor(const Options& options)
      : commons(options),
        devices(commons),
        sessions(commons, devices),
        side(commons, tokens, sessions,
             UsesCpuDriver(options) ? std::optional(geteuid()) : std::nullopt) {}

  Commons commons;
  Tokens tokens;
  Devices devices;
  Sessions sessions;
  SideService side;
  std::unique_ptr<GrpcServer> grpc;
};

absl::Status Serve(const Options& options, const std::string& socket_path, int stop_signal) {
  ASSIGN_OR_RETURN(auto listener, Listener::Bind(socket_path, options.socket_group));
  static Supervisor server(options);
  ASSIGN_OR_RETURN(server.grpc, GrpcServer::Start(server.commons, server.tokens, server.devices,
                                                  server.sessions));
  server.devices.Start([](bool healthy) { server.grpc->SetHealthy(healthy); });
  listener->Start({[](ipc::UniqueFd connection) { server.grpc->Serve(std::move(connection)); },
                   [](int connection) { server.side.Serve(connection); },
                   [](int connection) { return server.side.Admit(connection); },
                   SideService::Refuse});
  LogInfo("listening on " + socket_path);
  if (options.is_private) TellParent(absl::OkStatus(), socket_path);

  pollfd stop[] = {{stop_signal, POLLIN, 0},
                   {options.is_private ? ipc::kInheritedSocket : -1, POLLIN, 0}};
  ipc::Poll(stop, kNever);

  LogInfo("shutting down");
  listener.reset();
  server.sessions.Shutdown();
  server.devices.Shutdown();
  server.commons.launcher.departures().Await(In(std::chrono::seconds(5)));
  return absl::OkStatus();
}

absl::Status Run(const Options& options) {
  ASSIGN_OR_RETURN(const ipc::UniqueFd stop_signal, PrepareProcess());
  std::error_code ignored;
  if (options.is_private) {
    SilenceLog();
    ASSIGN_OR_RETURN(const fs::path folder, MakePrivateFolder());
    const absl::Cleanup remove = [&] { fs::remove_all(folder, ignored); };
    return Serve(options, folder / "socket", stop_signal.get());
  }
  if (!options.socket.empty()) return Serve(options, options.socket, stop_signal.get());
  const fs::path path = ipc::DefaultSocketPaths().front();
  fs::create_directory(path.parent_path(), ignored);
  return Serve(options, path, stop_signal.get());
}

}  // namespace
}  // namespace outboard::supervisor

int main(int argc, char** argv) {
  using namespace outboard::supervisor;  // NOLINT(google-build-using-namespace)
  const Options options = ParseFlags(argc, argv);
  const absl::Status status = Run(options);
  if (!status.ok() && options.is_private) {
    TellParent(status, "");
  } else if (!status.ok()) {
    std::fprintf(stderr, "outboard-server: %s\n", std::string(status.message()).c_str());
  }
  // Calls that are still open end with their connections, and a worker that is still starting dies
  // with us.
  std::quick_exit(status.ok() ? 0 : 1);
}

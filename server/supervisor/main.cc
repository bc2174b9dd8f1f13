// outboard-server: the supervisor. It holds all that must last, and never loads the driver.

#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/resource.h>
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
#include "server/supervisor/log.h"
#include "server/supervisor/supervisor.h"

namespace outboard::supervisor {
namespace {

namespace fs = std::filesystem;

constexpr rlim_t kFewestDescriptors = 32;

// Call it before any thread starts. The descriptor has the signals that we act on.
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
  return WatchSignals({SIGHUP, SIGINT, SIGTERM});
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

absl::Status Serve(const Given& given, const Options& options, int signals,
                   systemd::Heritage heritage) {
  static Supervisor server(given, options, signals,
                           options.is_private ? ipc::kInheritedSocket : -1);
  RETURN_IF_ERROR(server.Start(std::move(heritage)));
  if (options.is_private) TellParent(absl::OkStatus(), options.socket.path);
  server.ServeUntilStopped();
  return absl::OkStatus();
}

absl::Status Run(const Given& given, Options options) {
  if (options.logs_json) LogAsJson();
  if (!options.debuggable) prctl(PR_SET_DUMPABLE, 0);  // Or a worker could trace us.
  ASSIGN_OR_RETURN(const ipc::UniqueFd signals, PrepareProcess());
  if (!options.is_private) {
    ASSIGN_OR_RETURN(systemd::Heritage heritage, systemd::ConnectToManager());
    return Serve(given, options, signals.get(), std::move(heritage));
  }
  // Any manager that its environment names is its parent's.
  SilenceLog();
  ASSIGN_OR_RETURN(const fs::path folder, MakePrivateFolder());
  const absl::Cleanup remove = [&] {
    std::error_code ignored;
    fs::remove_all(folder, ignored);
  };
  options.socket.path = folder / "socket";
  return Serve(given, options, signals.get(), {});
}

}  // namespace
}  // namespace outboard::supervisor

int main(int argc, char** argv) {
  using namespace outboard::supervisor;  // NOLINT(google-build-using-namespace)
  const Given given = ParseFlags(argc, argv);
  const absl::StatusOr<Options> options = ReadOptions(given);
  const absl::Status status = !options.ok()      ? options.status()
                              : given.check_only ? CheckUnexpired(options->tls)
                                                 : Run(given, *options);
  if (!status.ok() && given.is_private) {
    TellParent(status, "");
  } else if (!status.ok()) {
    std::fprintf(stderr, "outboard-server: %s\n", std::string(status.message()).c_str());
  }
  // Calls that are still open end with their connections, and a worker that is still starting dies
  // with us.
  std::quick_exit(status.ok() ? 0 : options.ok() && !given.check_only ? 1 : 2);
}

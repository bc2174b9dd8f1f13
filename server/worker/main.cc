// outboard-worker: the process that loads the driver. Only outboard-server starts it.

#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <cstdio>
#include <optional>
#include <string_view>

#include "proto/os/spawn.h"
#include "server/worker/driver/printed_bytes.h"
#include "server/worker/memory/address_space.h"
#include "server/worker/requests/worker.h"
#include "server/worker/sandbox/privileges.h"
#include "server/worker/sandbox/sandbox.h"

int main(int argc, char** argv) {
  const auto has = [&](std::string_view flag) {
    return std::count(argv + 1, argv + argc, flag) > 0;
  };
  struct stat control;
  if (fstat(outboard::ipc::kInheritedSocket, &control) != 0 || !S_ISSOCK(control.st_mode)) {
    std::fputs("outboard-worker is started by outboard-server, not by hand\n", stderr);
    return 2;
  }
  outboard::worker::RestartWithUsualLayout(argv);
  prctl(PR_SET_NAME, "outboard-worker");  // After an upgrade, it is started by a descriptor's path.
  // Threads inherit these, so they come first. A probe serves no client, and the first cuInit after
  // a boot may need NVIDIA's setuid helper to make the device's files.
  outboard::worker::GiveUpTracing();
  outboard::worker::GiveUpOomShield();
  if (!has("--probe")) prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);
  if (!has("--debuggable")) prctl(PR_SET_DUMPABLE, 0);
  // If the supervisor has died before this call, the socket is closed, and Serve returns at once.
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  std::signal(SIGXFSZ, SIG_IGN);  // Shared memory counts as a file.
  // Once a process has threads, Linux takes tens of milliseconds to grow its table of descriptors.
  constexpr int kHighDescriptor = 1023;
  close(fcntl(outboard::ipc::kInheritedSocket, F_DUPFD_CLOEXEC, kHighDescriptor));
  if (!outboard::worker::CountPrintedBytes()) return 1;

  std::optional<outboard::worker::Sandbox> sandbox;
  if (has("--sandbox")) {
    auto entered = outboard::worker::Sandbox::Enter(outboard::ipc::kInheritedSocket);
    if (!entered.ok()) {
      std::fprintf(stderr, "cannot enter the sandbox: %s\n",
                   std::string(entered.status().message()).c_str());
      return 1;
    }
    sandbox = *std::move(entered);
  }

  outboard::worker::Worker worker(outboard::ipc::kInheritedSocket, std::move(sandbox));
  worker.Serve();
  _exit(0);  // Other threads may be anywhere in the driver.
}

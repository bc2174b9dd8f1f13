// outboard-worker: the process that loads the driver. Only outboard-server starts it.

#include <sys/prctl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <csignal>
#include <cstdio>

#include "proto/ipc/spawn.h"
#include "server/worker/worker.h"

int main() {
  struct stat control;
  if (fstat(outboard::ipc::kInheritedSocket, &control) != 0 || !S_ISSOCK(control.st_mode)) {
    std::fputs("outboard-worker is started by outboard-server, not by hand\n", stderr);
    return 2;
  }
  // If the supervisor has died before this call, the socket is closed, and Serve returns at once.
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  std::signal(SIGXFSZ, SIG_IGN);  // Shared memory counts as a file.
  // Kernels print here, and the worker may be killed at any moment.
  std::setvbuf(stdout, nullptr, _IOLBF, 0);

  outboard::worker::Worker worker(outboard::ipc::kInheritedSocket);
  worker.Serve();
  _exit(0);  // Other threads may be anywhere in the driver.
}

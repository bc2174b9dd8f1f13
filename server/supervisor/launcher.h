// Starts worker processes.

#ifndef OUTBOARD_SERVER_SUPERVISOR_LAUNCHER_H_
#define OUTBOARD_SERVER_SUPERVISOR_LAUNCHER_H_

#include <sys/types.h>

#include <condition_variable>
#include <deque>
#include <future>
#include <mutex>
#include <string>

#include "proto/base/status.h"
#include "server/supervisor/departures.h"

namespace outboard::supervisor {

// A worker dies with its parent, and to Linux the parent is the thread that started it. So one
// thread starts them all, and it lasts as long as the process. Safe from many threads.
class Launcher {
 public:
  Launcher();

  // `driver` is what the worker will be told to load. With `queues` 0, it has the usual number.
  absl::StatusOr<pid_t> Launch(const std::string& driver, uint32_t queues, int control_socket,
                               int output);

  // Of all the workers that it has started.
  Departures& departures() { return departures_; }

 private:
  [[noreturn]] void Run();

  const std::string program_;
  Departures departures_;
  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<std::packaged_task<absl::StatusOr<pid_t>()>> launches_;
};

}  // namespace outboard::supervisor

#endif  // OUTBOARD_SERVER_SUPERVISOR_LAUNCHER_H_

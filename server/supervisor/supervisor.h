// The server's life: it starts or takes over, serves, reloads, drains, and hands over or ends.

#ifndef OUTBOARD_SERVER_SUPERVISOR_SUPERVISOR_H_
#define OUTBOARD_SERVER_SUPERVISOR_SUPERVISOR_H_

#include <memory>
#include <mutex>
#include <optional>

#include "server/supervisor/entrances.h"
#include "server/supervisor/settings.h"
#include "server/supervisor/systemd.h"

namespace outboard::supervisor {

// Blocks them for this thread and later ones, and returns a signalfd.
absl::StatusOr<ipc::UniqueFd> WatchSignals(std::initializer_list<int> numbers);

// For the main thread. Its other threads run until the process ends, so it is never destroyed.
class Supervisor {
 public:
  // `signals` is a signalfd for SIGHUP, SIGINT and SIGTERM. With `parent`, it ends when that socket
  // turns readable.
  Supervisor(Given given, Options options, int signals, int parent);

  // When it has succeeded, clients are served.
  absl::Status Start(systemd::Heritage heritage);
  void ServeUntilStopped();

 private:
  enum class Event { kNone, kStop, kStopAtOnce, kSuccessor };

  absl::Status OpenEntrances();
  absl::Status AcceptSuccessor(ipc::UniqueFd& connection, uint32_t version);
  Event Await(Time deadline);
  void Reload();
  Event Drain(int successor);
  absl::Status HandOver(int successor);
  void Resume();

  const Given given_;
  const Options options_;
  const int signals_, parent_;
  Duration watchdog_ = Duration::max();
  Time next_sign_of_life_;

  Commons commons_{options_};
  Tokens tokens_;
  Certificates certificates_;
  Devices devices_{commons_};
  Sessions sessions_{commons_, devices_};
  SideService side_;
  std::unique_ptr<GrpcServer> grpc_;
  std::optional<RemoteService> remote_;
  std::optional<Entrances> entrances_;

  ipc::UniqueFd successor_has_come_;
  std::mutex mutex_;
  ipc::UniqueFd successor_;
};

}  // namespace outboard::supervisor

#endif  // OUTBOARD_SERVER_SUPERVISOR_SUPERVISOR_H_

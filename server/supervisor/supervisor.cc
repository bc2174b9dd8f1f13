#include "server/supervisor/supervisor.h"

#include <sys/eventfd.h>
#include <sys/signalfd.h>

#include <csignal>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "proto/base/text.h"
#include "server/supervisor/hand_over.h"
#include "server/supervisor/log.h"

namespace outboard::supervisor {
namespace {

constexpr Duration kTimeForWorkersToEnd = std::chrono::seconds(5);

}  // namespace

absl::StatusOr<ipc::UniqueFd> WatchSignals(std::initializer_list<int> numbers) {
  sigset_t signals;
  sigemptyset(&signals);
  for (const int each : numbers) sigaddset(&signals, each);
  pthread_sigmask(SIG_BLOCK, &signals, nullptr);
  return ipc::Own(signalfd(-1, &signals, SFD_CLOEXEC), "cannot wait for signals");
}

Supervisor::Supervisor(Given given, Options options, int signals, int parent)
    : given_(std::move(given)),
      options_(std::move(options)),
      signals_(signals),
      parent_(parent),
      side_(commons_, tokens_, sessions_, [this](ipc::UniqueFd& connection, uint32_t version) {
        return AcceptSuccessor(connection, version);
      }) {
  commons_.metrics->SetSource([this] {
    sessions_.CountWork();
    return Metrics::Present{commons_.accounts.Uses(), devices_.DescribeAll(),
                            commons_.publications.List(User{0})};
  });
}

absl::Status Supervisor::Start(systemd::Heritage heritage) {
  watchdog_ = heritage.watchdog;
  ASSIGN_OR_RETURN(successor_has_come_,
                   ipc::Own(eventfd(0, EFD_CLOEXEC), "cannot make an eventfd"));
  Stored stored = ReadStore(std::move(heritage.stored));
  RETURN_IF_ERROR(commons_.publications.Inherit(std::move(stored.buffers), stored.last_serial));
  ASSIGN_OR_RETURN(grpc_, GrpcServer::Start(commons_, tokens_, certificates_, devices_, sessions_));
  remote_.emplace(commons_, certificates_, *grpc_);
  entrances_.emplace(commons_, *grpc_, side_, *remote_);
  absl::Status status = OpenEntrances();
  if (status.ok()) {
    devices_.Start([this](bool healthy) { grpc_->SetHealthy(healthy); });
    status = entrances_->Start();
  }
  if (!status.ok()) {
    entrances_->Close();
    return status;
  }
  // No reason to fail, which would cost local clients their buffers.
  if (const absl::Status tls = CheckUnexpired(options_.tls); !tls.ok())
    LogWarning(std::string(tls.message()));
  LogInfo(absl::StrCat("listening on ", options_.socket.path,
                       options_.listen.empty() ? "" : " and ", options_.listen));
  systemd::Notify("READY=1");
  return absl::OkStatus();
}

absl::Status Supervisor::OpenEntrances() {
  if (!options_.take_over) return entrances_->Open();
  const absl::StatusOr<ipc::UniqueFd> running = ConnectToListener(options_.socket.path);
  if (absl::IsNotFound(running.status())) return entrances_->Open();
  const auto take_over = [&] {
    RETURN_IF_ERROR(running.status());
    RETURN_IF_ERROR(entrances_->CheckNames());
    ASSIGN_OR_RETURN(const ipc::UniqueFd stop, WatchSignals({SIGINT, SIGTERM}));
    ASSIGN_OR_RETURN(std::vector<Heirloom> buffers, AskForBuffers(running->get(), stop.get()));
    RETURN_IF_ERROR(entrances_->Open());
    RETURN_IF_ERROR(commons_.publications.Inherit(std::move(buffers), std::nullopt));
    // If it has died meanwhile, we have the only copy.
    ConfirmTakeOver(running->get()).IgnoreError();
    return absl::OkStatus();
  };
  return WithContext(take_over(), "cannot take over from the running server");
}

// On the connection's thread.
absl::Status Supervisor::AcceptSuccessor(ipc::UniqueFd& connection, uint32_t version) {
  if (options_.is_private) return absl::FailedPreconditionError("it is a private server");
  if (version < kHandOverVersion) {
    return absl::FailedPreconditionError(
        absl::StrFormat("its records have version %d, and the new server reads only up to %d",
                        kHandOverVersion, version));
  }
  const std::lock_guard lock(mutex_);
  if (successor_) return absl::UnavailableError("another server is taking over");
  successor_ = std::move(connection);
  eventfd_write(successor_has_come_.get(), 1);
  return absl::OkStatus();
}

// It also does what the main thread owes meanwhile.
Supervisor::Event Supervisor::Await(Time deadline) {
  if (watchdog_ != Duration::max() && HasPassed(next_sign_of_life_)) {
    // This takes the lock that every call needs.
    systemd::Notify(absl::StrCat("WATCHDOG=1\nSTATUS=", sessions_.count(), " sessions"));
    next_sign_of_life_ = In(watchdog_ / 3);
  }
  pollfd entries[] = {
      {signals_, POLLIN, 0}, {parent_, POLLIN, 0}, {successor_has_come_.get(), POLLIN, 0}};
  ipc::Poll(entries,
            watchdog_ != Duration::max() ? std::min(deadline, next_sign_of_life_) : deadline);
  if (entries[1].revents != 0) return Event::kStopAtOnce;
  if (signalfd_siginfo signal;
      entries[0].revents != 0 && read(signals_, &signal, sizeof signal) > 0) {
    if (signal.ssi_signo == SIGHUP) Reload();
    if (signal.ssi_signo == SIGTERM && !options_.is_private) return Event::kStop;
    if (signal.ssi_signo != SIGHUP) return Event::kStopAtOnce;
  }
  eventfd_t count = 0;
  return entries[2].revents != 0 && eventfd_read(successor_has_come_.get(), &count) == 0
             ? Event::kSuccessor
             : Event::kNone;
}

void Supervisor::Reload() {
  absl::StatusOr<Options> fresh = ReadOptions(given_);
  if (!fresh.ok())
    return LogWarning(absl::StrCat("the limits stay as they are: ", fresh.status().message()));
  if (const absl::Status tls = CheckUnexpired(fresh->tls); !tls.ok()) {
    LogWarning(absl::StrCat("the certificate stays as it is: ", tls.message()));
    fresh->tls = nullptr;
  }
  commons_.accounts.SetPolicy(fresh->first_policy);
  remote_->Reload(fresh->tls);
  // So that it has every key.
  for (const auto& [key, values] : options_.fixed) fresh->fixed.try_emplace(key);
  for (const auto& [key, values] : fresh->fixed) {
    if (!options_.fixed.contains(key) || options_.fixed.at(key) != values)
      LogWarning("a change of " + key + " needs a restart");
  }
  LogInfo("reloaded the limits");
}

// Takes no new session, and waits for the others to end. It returns any signal that cut that short.
Supervisor::Event Supervisor::Drain(int successor) {
  sessions_.SetState(Sessions::State::kDraining);
  grpc_->SetDraining(true);
  if (const size_t count = sessions_.count(); count > 0 && options_.drain_time > Duration::zero()) {
    LogInfo(absl::StrFormat("waiting up to %g s for %d sessions to end",
                            Seconds(options_.drain_time), count));
  }
  for (const Time end = In(options_.drain_time); sessions_.count() > 0 && !HasPassed(end);) {
    const Event event = Await(In(std::chrono::milliseconds(20)));
    if (event == Event::kStop || event == Event::kStopAtOnce) return event;
    if (ipc::Poll(successor, POLLRDHUP, kAtOnce)) break;
  }
  return Event::kNone;
}

absl::Status Supervisor::HandOver(int successor) {
  if (ipc::Poll(successor, POLLRDHUP, kAtOnce)) return absl::UnavailableError("it has gone");
  entrances_->Close();
  sessions_.SetState(Sessions::State::kClosed);
  // Their kernels could still write to the buffers.
  commons_.launcher.departures().Await(In(kTimeForWorkersToEnd));
  return commons_.publications.HandOver(successor);
}

void Supervisor::Resume() {
  {
    const std::lock_guard lock(mutex_);
    successor_ = ipc::UniqueFd();
  }
  sessions_.SetState(Sessions::State::kServing);
  grpc_->SetDraining(false);
}

void Supervisor::ServeUntilStopped() {
  bool is_replaced = false, is_stopped = false;
  while (!is_replaced && !is_stopped) {
    // A successor that has failed may hold on to a socket for a moment.
    if (!entrances_->is_open() && entrances_->Open().ok() && !entrances_->Start().ok())
      entrances_->Close();
    const Event event = Await(entrances_->is_open() ? kNever : In(std::chrono::milliseconds(100)));
    if (event == Event::kNone) continue;
    is_stopped = event != Event::kSuccessor;
    LogInfo(is_stopped ? "shutting down" : "another server asks to take over");
    if (is_stopped) systemd::Notify("STOPPING=1");
    if (event != Event::kStopAtOnce)
      is_stopped |= Drain(is_stopped ? -1 : successor_.get()) != Event::kNone;

    // One that has come during a shutdown gets the buffers too.
    std::unique_lock lock(mutex_);
    const int successor = successor_.get();
    lock.unlock();
    if (successor < 0) continue;
    const absl::Status status = HandOver(successor);
    is_replaced = status.ok();
    is_replaced
        ? LogInfo("another server has taken over")
        : LogWarning(absl::StrCat("the other server has not taken over: ", status.message()));
    if (!is_replaced && !is_stopped) Resume();
  }

  entrances_->Close();
  sessions_.SetState(Sessions::State::kClosed);
  devices_.Shutdown();
  commons_.launcher.departures().Await(In(kTimeForWorkersToEnd));
  while (options_.await_stop && !is_stopped) {
    const Event event = Await(kNever);
    is_stopped = event == Event::kStop || event == Event::kStopAtOnce;
  }
}

}  // namespace outboard::supervisor

#include "server/supervisor/workers/worker.h"

#include <fcntl.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include <csignal>
#include <cstring>
#include <thread>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "proto/base/text.h"
#include "proto/channel/doorbell.h"
#include "proto/os/message_socket.h"
#include "proto/rules/error.h"
#include "proto/rules/protocol.h"
#include "proto/rules/requests.h"
#include "server/supervisor/workers/exit_status.h"
#include "server/supervisor/workers/longest_kernel.h"
#include "server/supervisor/workers/output_buffer.h"
#include "server/supervisor/workers/reply_bounds.h"
#include "server/supervisor/workers/watchdog.h"

namespace outboard::supervisor {
namespace {

// How much of a worker's output goes into its loss, which must fit a gRPC status.
constexpr size_t kOutputKept = 1500;

// However short the driver's timeout, tearing a context down takes a while.
constexpr Duration kShortestReapTime = std::chrono::seconds(2);

v1::Loss MakeLoss(v1::Loss::Cause cause, const std::string& message) {
  v1::Loss loss;
  loss.set_cause(cause);
  loss.set_message(message);
  return loss;
}

}  // namespace

absl::StatusOr<std::shared_ptr<Worker>> Worker::Start(Launcher& launcher,
                                                      DyingWorkers& dying_workers,
                                                      const Launcher::Job& job, Timeouts timeouts) {
  ASSIGN_OR_RETURN(auto control, ipc::SocketPair());
  ASSIGN_OR_RETURN(auto output, ipc::SocketPair());
  ASSIGN_OR_RETURN(const pid_t pid,
                   launcher.Launch(job, control.second.get(), output.second.get()));
  const auto worker = std::make_shared<Worker>(dying_workers, timeouts, pid,
                                               std::move(control.first), std::move(output.first));
  const std::shared_ptr<Worker> handle(worker.get(), [worker](Worker*) {
    worker->End(v1::Loss::CAUSE_CANCELLED, "it is no longer needed");
  });
  try {
    std::thread([worker] { worker->Monitor(); }).detach();
  } catch (const std::system_error& error) {
    worker->End(v1::Loss::CAUSE_CANCELLED, "");
    worker->Monitor();
    return SystemError(error.code().value(), "the server cannot start a thread");
  }
  return handle;
}

Worker::Worker(DyingWorkers& dying_workers, Timeouts timeouts, pid_t pid, ipc::UniqueFd control,
               ipc::UniqueFd output)
    : dying_workers_(dying_workers),
      timeouts_(timeouts),
      pid_(pid),
      control_(std::move(control)),
      output_(std::move(output)) {}

void Worker::Monitor() {
  ServeUntilLost();
  // Only this thread reaps, so the process id is still the worker's.
  kill(pid_, SIGKILL);
  ReadOutput();
  while (waitpid(pid_, nullptr, 0) < 0 && errno == EINTR) continue;

  MutexLock lock(mutex_);
  reaped_ = true;
  library_charge_ = Charge();
  const Time due = reap_due_;
  auto held = std::exchange(held_, {});
  changed_.NotifyAll();
  lock.unlock();
  held.clear();
  dying_workers_.Remove({pid_, due});
}

void Worker::ServeUntilLost() {
  ipc::MessageReader reader(control_.get(), ipc::kMaxMessageSize);
  Watchdog watchdog(timeouts_);
  wire::WorkerRequest take_pulse;
  take_pulse.mutable_take_pulse();
  uint64_t pulses_due = 0;
  bool has_spoken = false;

  for (Time tick = In(watchdog.interval()); !loss().has_value();) {
    pollfd entries[] = {{control_.get(), POLLIN, 0},
                        {output_.get(), POLLIN, 0},
                        {refused_calls_.listener(), POLLIN, 0}};
    ipc::Poll(entries, tick);
    if (entries[1].revents != 0) ReadOutput();
    if (entries[2].revents != 0) refused_calls_.Answer(entries[2].revents, pid_);

    watchdog.set_shortest_kernel_limit(kernel_limit_);
    tick = std::min(tick, In(watchdog.interval()));
    std::optional<v1::Loss> verdict;
    Reply reply;
    const absl::Status received = reader.Receive(reply.message, &reply.descriptors, kAtOnce);
    const Time now = Clock::now();
    watchdog.NoteAwake(now);
    reply.message.DiscardUnknownFields();  // Or they would take memory wherever it is kept.
    Bound(reply.message, now);
    // The first message comes before any code but ours has run in the worker.
    const bool is_first = received.ok() && !std::exchange(has_spoken, true);
    if (!received.ok()) {
      if (!absl::IsDeadlineExceeded(received) && !loss()) LoseWithOutput(AwaitExit());
    } else if (reply.message.has_loss()) {
      LoseWithOutput(reply.message.loss());
    } else if (reply.message.has_confined()) {
      if (is_first && !reply.descriptors.empty())
        refused_calls_.Listen(std::move(reply.descriptors[0]));
    } else if (reply.message.has_pulse() && pulses_due > 0) {
      --pulses_due;
      verdict = watchdog.Judge(reply.message.pulse(), now);
      ChargeLibraries();
      const MutexLock lock(mutex_);
      for (const auto& [id, hooks] : members_)
        hooks.longest_kernel->Note(reply.message.pulse(), pid_, id, now);
    } else {
      if (reply.message.has_flushed()) ReadOutput();
      Deliver(std::move(reply));
    }

    if (!verdict && HasPassed(tick)) {
      tick = In(watchdog.interval());
      verdict = watchdog.Tick();
      // This thread alone reads replies, so it must not wait to send. A busy socket skips a pulse.
      if (send_mutex_.try_lock()) {
        const MutexLock lock(send_mutex_, std::adopt_lock);
        if (ipc::SendMessage(control_.get(), take_pulse, {}, kAtOnce).ok()) ++pulses_due;
      }
    }
    if (verdict) LoseWithOutput(*verdict);
  }
}

v1::Loss Worker::AwaitExit() const {
  for (const Time deadline = In(std::max(timeouts_.call, kShortestReapTime));
       !HasPassed(deadline) && !lost();) {
    if (std::optional<v1::Loss> loss = ExplainExit(pid_)) return *loss;
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
  return MakeLoss(v1::Loss::CAUSE_CRASH, "it broke off");
}

void Worker::Deliver(Reply reply) {
  decltype(held_)::node_type released;  // Closing device memory can block, so not under the lock.
  const MutexLock lock(mutex_);
  const uint64_t id = reply.message.id();
  if (reply.message.has_released()) {
    released = held_.extract(id);
  } else if (const auto awaited = replies_.find(id); awaited != replies_.end()) {
    awaited->second = std::move(reply);
    ++delivered_;
    changed_.NotifyAll();
  }
}

// Reads what there is, but not without end.
void Worker::ReadOutput() {
  char text[16 * 1024];
  for (int round = 0; round < 64; ++round) {
    const ssize_t size = recv(output_.get(), text, sizeof text, MSG_DONTWAIT);
    if (size == 0) output_ = ipc::UniqueFd();
    if (size <= 0) return;
    {
      const MutexLock lock(mutex_);
      for (const auto& [id, hooks] : members_)
        hooks.output->Append({text, static_cast<size_t>(size)});
    }
    last_output_.append(text, size);
    if (last_output_.size() <= kOutputKept) continue;
    last_output_.erase(0, last_output_.size() - kOutputKept);
    const size_t line_end = last_output_.find('\n');
    if (line_end < last_output_.size() - 1) last_output_.erase(0, line_end + 1);
  }
}

void Worker::LoseWithOutput(v1::Loss loss) {
  if (const std::string refused = refused_calls_.Names(); !refused.empty())
    absl::StrAppend(loss.mutable_message(), "; its sandbox had refused ", refused);
  if (const MutexLock lock(mutex_); !loading_.empty()) {
    absl::StrAppend(loss.mutable_message(), "; it was loading ", loading_.begin()->second,
                    loading_.size() > 1 ? " and others" : "");
  }
  ReadOutput();
  const std::string output(absl::StripAsciiWhitespace(last_output_));
  if (!output.empty()) absl::StrAppend(loss.mutable_message(), "\n", Printable(output));
  Lose(loss);
}

void Worker::End(v1::Loss::Cause cause, const std::string& reason) {
  Lose(MakeLoss(cause, reason));
}

void Worker::Lose(const v1::Loss& loss) {
  MutexLock lock(mutex_);
  if (loss_.has_value()) return;
  loss_ = loss;
  lost_at_ = Clock::now();
  lost_ = true;
  library_charge_.MarkReturning();
  reap_due_ = In(std::max(timeouts_.call, kShortestReapTime));
  dying_workers_.Add({pid_, reap_due_});
  const auto members = members_;
  changed_.NotifyAll();
  lock.unlock();
  for (const auto& [id, hooks] : members) hooks.on_loss(loss);
  shutdown(control_.get(), SHUT_RDWR);  // Wakes the monitor, and any sender.
}

std::optional<v1::Loss> Worker::loss() const {
  const MutexLock lock(mutex_);
  return loss_;
}

uint64_t Worker::AddMember(MemberHooks hooks) {
  const auto on_loss = hooks.on_loss;
  MutexLock lock(mutex_);
  const uint64_t id = ++last_id_;
  members_.emplace(id, std::move(hooks));
  NoteKernelLimits();
  const std::optional<v1::Loss> loss = loss_;
  lock.unlock();
  if (loss) on_loss(*loss);
  return id;
}

void Worker::ChargeLibraries() {
  const MutexLock lock(mutex_);
  if (lost_ || members_.empty()) return;
  // A member that is just joining has no figure yet.
  uint64_t bytes = 0;
  for (const auto& [id, hooks] : members_) bytes = std::max(bytes, hooks.library_bytes());
  if (std::exchange(library_bytes_, bytes) == bytes) return;
  library_charge_ = Charge();
  library_charge_ = Charge::Force(members_.begin()->second.library_quotas, bytes);
}

void Worker::RemoveMember(uint64_t id) {
  ChargeLibraries();
  const MutexLock lock(mutex_);
  members_.erase(id);
  // The member's kernels may still run and must be timed, so `kernel_limit_` stays until the next
  // member is added.
}

void Worker::NoteKernelLimits() {
  Duration shortest = Duration::max();
  for (const auto& [id, hooks] : members_) {
    if (hooks.kernel_limit != Duration::zero()) shortest = std::min(shortest, hooks.kernel_limit);
  }
  kernel_limit_ = shortest == Duration::max() ? Duration::zero() : shortest;
}

void Worker::Post(const wire::WorkerRequest& request) {
  const absl::Status sent = Send(request, {});
  if (!sent.ok())
    End(v1::Loss::CAUSE_CRASH, absl::StrCat("it cannot be reached: ", sent.message()));
}

absl::Status Worker::Send(const wire::WorkerRequest& request, std::span<const int> descriptors) {
  const MutexLock lock(send_mutex_);
  absl::Status sent = ipc::SendMessage(control_.get(), request, descriptors, In(timeouts_.call));
  if (absl::IsDeadlineExceeded(sent)) End(v1::Loss::CAUSE_HANG, "it stopped reading requests");
  // If the worker has gone, the monitor is about to say why.
  return absl::IsDeadlineExceeded(sent) || absl::IsUnavailable(sent) ? absl::OkStatus() : sent;
}

absl::StatusOr<Worker::Reply> Worker::Exchange(wire::WorkerRequest request,
                                               std::span<const int> descriptors,
                                               std::shared_ptr<void> until_released,
                                               Time deadline) {
  decltype(held_)::node_type refused;
  MutexLock lock(mutex_);
  const uint64_t id = ++last_id_;
  if (until_released != nullptr && !reaped_) held_[id] = std::move(until_released);
  const std::optional<Reply>& reply = replies_[id];
  if (request.has_load_module()) loading_[id] = request.load_module().name();
  lock.unlock();

  request.set_id(id);
  const uint64_t delivered = delivered_;
  const absl::Status sent = Send(request, descriptors);
  for (ipc::Spinner spinner(ipc::kCallSpin, deadline);
       delivered_ == delivered && !lost_ && spinner.Pause();) {
  }

  lock.lock();
  const auto is_over = [&]() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    return !sent.ok() || reply.has_value() || loss_.has_value();
  };
  const std::chrono::milliseconds drain_time(request.park().longest_ms());
  if (rules::TraitsOf(request).moves_session &&
      !changed_.WaitUntil(mutex_, In(timeouts_.load + drain_time), is_over)) {
    lock.unlock();
    End(v1::Loss::CAUSE_HANG,
        absl::StrFormat("it hung for %g s while moving its session", Seconds(timeouts_.load)));
    lock.lock();
  }
  changed_.WaitUntil(mutex_, deadline, is_over);
  loading_.erase(id);
  if (reply && reply->message.has_error()) refused = held_.extract(id);
  auto entry = replies_.extract(id);
  if (entry.mapped().has_value()) return *std::move(entry.mapped());
  if (loss_.has_value()) return rules::LossStatus(*loss_);
  return sent.ok() ? absl::DeadlineExceededError("the worker has not answered") : sent;
}

absl::StatusOr<Worker::Reply> Worker::Checked(absl::StatusOr<Reply> reply) {
  if (reply.ok()) RETURN_IF_ERROR(rules::GetError(reply->message));
  return reply;
}

absl::StatusOr<Worker::Reply> Worker::Handshake(const wire::WorkerRequest& request) {
  ASSIGN_OR_RETURN(Reply reply, Exchange(request));
  if (reply.message.protocol() == rules::kWorkerProtocol) return reply;
  return absl::UnavailableError(
      absl::StrFormat("outboard-worker speaks protocol %d, and this server %d; install both from "
                      "one release, and restart the server",
                      reply.message.protocol(), rules::kWorkerProtocol));
}

uint64_t Worker::HoldUntilReleased(std::shared_ptr<void> thing) {
  const MutexLock lock(mutex_);
  if (!reaped_) held_[last_id_ + 1] = std::move(thing);
  return ++last_id_;
}

absl::Status Worker::AwaitReaped() {
  const MutexLock lock(mutex_);
  const bool reaped = changed_.WaitUntil(
      mutex_, reap_due_, [&]() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) { return reaped_; });
  return reaped ? absl::OkStatus() : WillNotDie(pid_);
}

}  // namespace outboard::supervisor

#include "proto/channel/producer.h"

#include <algorithm>
#include <cstring>

#include "absl/strings/str_format.h"
#include "proto/channel/doorbell.h"

namespace outboard::ipc {
namespace {

constexpr uint64_t RecordSize(uint64_t command_size) {
  return sizeof(RecordHeader) + RoundUp(command_size, sizeof(RecordHeader));
}

absl::Status Closed() { return absl::AbortedError("the channel to the worker is closed"); }

}  // namespace

absl::StatusOr<std::unique_ptr<Producer>> Producer::Create(int ring_memory, int status_memory,
                                                           int doorbell, int lifeline) {
  ASSIGN_OR_RETURN(Mapping ring,
                   Mapping::Create(ring_memory, sizeof(Ring), Mapping::Access::kReadWrite));
  ASSIGN_OR_RETURN(Mapping status,
                   Mapping::Create(status_memory, sizeof(StatusPage), Mapping::Access::kRead));
  ring.HideFromChildren();
  status.HideFromChildren();
  return std::make_unique<Producer>(std::move(ring), std::move(status), doorbell, lifeline);
}

Producer::Producer(Mapping ring, Mapping status, int doorbell, int lifeline)
    : ring_memory_(std::move(ring)),
      status_memory_(std::move(status)),
      ring_(ring_memory_.As<Ring>()),
      status_(status_memory_.As<StatusPage>()),
      doorbell_(doorbell),
      lifeline_(lifeline) {}

absl::StatusOr<uint64_t> Producer::Push(uint32_t id, std::string_view command, bool fence,
                                        Time deadline, uint32_t numbers) {
  if (command.size() > kMaxCommandSize) {
    return absl::InvalidArgumentError(absl::StrFormat("a command has %d bytes; the limit is %d",
                                                      command.size(), kMaxCommandSize));
  }
  const uint64_t cost = CreditCost(command.size());
  for (;;) {
    RETURN_IF_ERROR(CheckOpen());
    MutexLock lock(mutex_);
    Stream& stream = streams_[id];
    const auto has_credit = [&] {
      return stream.credit_spent + cost <= stream.credit_returned + kStreamCredit;
    };
    if (!has_credit()) stream.credit_returned = status_.credit_returned[id].load();
    if (has_credit() && HasRoom(command.size())) {
      stream.credit_spent += cost;
      const uint64_t number = stream.last.load(std::memory_order_relaxed) + numbers;
      stream.last.store(number, std::memory_order_release);
      if (fence) stream.fenced = number;
      const uint16_t flags = RecordHeader::kCommand | (fence ? RecordHeader::kFence : 0);
      Append({static_cast<uint32_t>(command.size()), static_cast<uint16_t>(id), flags}, command);
      RETURN_IF_ERROR(CheckOpen());  // If it is open, a later close will see the command.
      return number;
    }

    // Wait for more room or more credit, whichever is short. Credit comes back with progress, a
    // fence at a time.
    const bool needs_room = has_credit();
    const std::atomic<uint64_t>& counter = needs_room ? status_.tail : status_.credit_returned[id];
    const uint64_t seen = needs_room ? tail_ : stream.credit_returned;
    lock.unlock();
    const absl::Status waited =
        SleepUntil([&] { return counter.load() != seen; },
                   needs_room ? Ring::kOnSpace : Ring::kOnProgress, deadline);
    if (absl::IsDeadlineExceeded(waited)) {
      return absl::DeadlineExceededError("the stream's queue stayed full until the deadline");
    }
    RETURN_IF_ERROR(waited);
  }
}

uint64_t Producer::Credit(uint32_t id) {
  const MutexLock lock(mutex_);
  return kStreamCredit -
         std::min(kStreamCredit, streams_[id].credit_spent - status_.credit_returned[id].load());
}

bool Producer::HasRoom(uint64_t command_size) {
  const auto fits = [&]() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    return head_ + RecordSize(command_size) <= tail_ + Ring::kCapacity;
  };
  if (!fits()) tail_ = status_.tail.load();
  return fits();
}

void Producer::Append(RecordHeader header, std::string_view command) {
  // Records are aligned, so a header never wraps.
  std::memcpy(ring_.data + head_ % Ring::kCapacity, &header, sizeof header);
  const uint64_t start = (head_ + sizeof header) % Ring::kCapacity;
  const size_t before_end = command.copy(ring_.data + start, Ring::kCapacity - start);
  command.copy(ring_.data, command.size(), before_end);
  head_ += RecordSize(command.size());
  ring_.head.store(head_);
  if (ring_.worker_asleep.load() != 0 && ring_.worker_asleep.exchange(0) != 0 &&
      !RingDoorbell(doorbell_)) {
    hung_up_ = true;
  }
}

// The worker adds fences by itself sooner or later, so a full ring is no reason to wait.
void Producer::AskForFence(Mark mark) {
  const MutexLock lock(mutex_);
  Stream& stream = streams_[mark.stream];
  if (stream.fenced >= mark.number || !HasRoom(0)) return;
  stream.fenced = stream.last.load();
  Append({0, static_cast<uint16_t>(mark.stream), RecordHeader::kFence}, "");
}

absl::Status Producer::AwaitReached(Mark mark, Time deadline) {
  RETURN_IF_ERROR(CheckOpen());
  const auto reached = [&] { return Reached(mark.stream) >= mark.number; };
  if (reached()) return absl::OkStatus();
  AskForFence(mark);
  for (Spinner spinner(kLongSpin, deadline); spinner.Pause() && status_.closed.load() == 0;) {
    if (reached()) return absl::OkStatus();
  }
  return SleepUntil(reached, Ring::kOnProgress, deadline);
}

absl::Status Producer::Wait(Mark mark, Time deadline) {
  RETURN_IF_ERROR(AwaitReached(mark, deadline));
  return Outcome(mark);
}

absl::StatusOr<bool> Producer::Query(Mark mark, bool wake_event_loop) {
  RETURN_IF_ERROR(CheckOpen());
  if (Reached(mark.stream) < mark.number) {
    AskForFence(mark);
    if (wake_event_loop) ring_.wake.fetch_or(Ring::kEventLoop);
    RETURN_IF_ERROR(CheckAlive());
    if (Reached(mark.stream) < mark.number) return false;
  }
  RETURN_IF_ERROR(Outcome(mark));
  return true;
}

std::optional<uint64_t> Producer::Flush(Time deadline) {
  MutexLock lock(mutex_);
  if (status_.printed.load() == 0 || !CheckOpen().ok() || !HasRoom(0)) return std::nullopt;
  Append({0, 0, RecordHeader::kFlush}, "");
  const auto is_done = [this, end = head_] { return status_.flushed.load() >= end; };
  lock.unlock();
  for (Spinner spinner(kShortSpin, deadline); !is_done() && spinner.Pause();) continue;
  if (!is_done() && !SleepUntil(is_done, Ring::kOnSpace, deadline).ok()) return std::nullopt;
  return status_.printed.load();
}

absl::Status Producer::SleepUntil(absl::FunctionRef<bool()> condition, uint32_t wake,
                                  Time deadline) {
  MutexLock lock(sleep_mutex_);
  for (;;) {
    ring_.wake.fetch_or(wake);
    RETURN_IF_ERROR(CheckOpen());
    if (condition()) return absl::OkStatus();
    if (HasPassed(deadline)) {
      RETURN_IF_ERROR(CheckAlive());
      return absl::DeadlineExceededError("the work was not done by the deadline");
    }
    if (has_listener_) {
      listener_woke_.WaitUntil(sleep_mutex_, deadline);
      continue;
    }
    has_listener_ = true;
    lock.unlock();
    pollfd entries[] = {{doorbell_, POLLIN, 0}, {lifeline_, POLLRDHUP, 0}};
    Poll(entries, deadline);
    const bool alive = SilenceDoorbell(doorbell_) && entries[1].revents == 0;
    lock.lock();
    has_listener_ = false;
    listener_woke_.NotifyAll();
    if (!alive) return Closed();
  }
}

absl::Status Producer::CheckOpen() const {
  return status_.closed.load() != 0 || hung_up_ ? Closed() : absl::OkStatus();
}

absl::Status Producer::CheckAlive() const {
  pollfd entries[] = {{doorbell_, POLLRDHUP, 0}, {lifeline_, POLLRDHUP, 0}};
  return Poll(entries, kAtOnce) ? Closed() : absl::OkStatus();
}

absl::Status Producer::Outcome(Mark mark) const {
  RETURN_IF_ERROR(CheckOpen());  // After a close, fences also pass work that was dropped.
  const StreamError& shared = status_.errors[mark.stream];
  if (shared.version.load() == 0) return absl::OkStatus();
  std::optional<StreamError::Details> read;
  while (!(read = shared.TryRead())) {
    RETURN_IF_ERROR(CheckAlive());  // The worker may have died in the middle of writing.
    sched_yield();
  }
  const StreamError::Details& error = *read;
  if (mark.number >= error.from && (error.until == 0 || mark.number < error.until)) {
    return MakeError(error.code, {error.message, strnlen(error.message, sizeof error.message)},
                     error.cuda_error);
  }
  if (mark.number >= error.forgotten_from && mark.number < error.forgotten_until) {
    return absl::FailedPreconditionError(
        "this work may have been skipped: its stream has failed more than once, and only the "
        "latest error is kept");
  }
  return absl::OkStatus();
}

}  // namespace outboard::ipc

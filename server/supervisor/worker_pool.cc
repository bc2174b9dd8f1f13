#include "server/supervisor/worker_pool.h"

#include <thread>
#include <vector>

#include "absl/strings/str_cat.h"
#include "proto/base/text.h"
#include "server/supervisor/log.h"

namespace outboard::supervisor {
namespace {

// One failure may be an accident, such as somebody's kill.
constexpr int kFailuresBeforeBackoff = 3;
constexpr Duration kLongestPause = std::chrono::seconds(30);

// Making a context slows every other driver call on the device, and whoever has just taken a spare
// is about to make many.
constexpr Duration kPauseAfterTake = std::chrono::milliseconds(100);
// Spares that keep dying must not make a crash loop either.
constexpr Duration kPauseAfterDeath = std::chrono::seconds(1);

// The driver makes contexts largely one at a time.
constexpr size_t kMostStarting = 8;

}  // namespace

Time WorkerPool::Backoff::Next() {
  return In(std::exchange(pause_, std::min(2 * pause_, kLongestPause)));
}

WorkerPool::WorkerPool(Commons& commons, v1::Device device, std::string driver, Hooks hooks)
    : commons_(commons),
      device_(std::move(device)),
      hooks_(std::move(hooks)),
      departures_(&commons.launcher.departures(),
                  [this] {
                    const std::lock_guard lock(mutex_);
                    changed_.notify_all();
                  }),
      driver_(std::move(driver)),
      // One program rarely uses all of a host's devices.
      size_(commons.options.is_private ? 0 : commons.options.spare_workers) {
  std::thread([this] { Keep(); }).detach();
}

v1::Device WorkerPool::Describe() const {
  v1::Device device = device_;
  const std::lock_guard lock(mutex_);
  device.set_problem(Printable(std::string(CheckAvailable().message())));
  for (const Spare& spare : spares_) {
    if (!spare.worker->lost()) device.add_spare_workers(spare.worker->pid());
  }
  return device;
}

bool WorkerPool::backing_off() const { return failures_ >= kFailuresBeforeBackoff; }

absl::Status WorkerPool::CheckUsable() const {
  if (shut_down_) return absl::UnavailableError("the server is shutting down");
  if (const auto first = departures_.First(); first && HasPassed(first->due)) {
    return WillNotDie(first->pid);
  }
  return absl::OkStatus();
}

absl::Status WorkerPool::CheckAvailable() const {
  RETURN_IF_ERROR(CheckUsable());
  if (!backing_off()) return absl::OkStatus();
  return WithCudaError(
      absl::UnavailableError(absl::StrCat(
          "its workers fail to start, and the server keeps trying: ", last_failure_.message())),
      CudaErrorOf(last_failure_));
}

absl::StatusOr<Spare> WorkerPool::Take(const Caller& caller) {
  Waiter waiter{Clock::now()};
  std::unique_lock lock(mutex_);
  size_ = commons_.options.spare_workers;
  waiters_.push_back(&waiter);
  changed_.notify_all();
  const absl::Status answered = caller.Patiently([&](Time deadline) {
    return changed_.wait_until(lock, deadline, [&] { return waiter.answer.has_value(); })
               ? absl::OkStatus()
               : CallerHasGone();
  });
  std::erase(waiters_, &waiter);
  lock.unlock();
  RETURN_IF_ERROR(answered);
  RETURN_IF_ERROR(
      WithContext(waiter.answer->status(), absl::StrCat("cannot use device ", device_.index())));
  return *std::move(waiter.answer);
}

void WorkerPool::Shutdown() {
  std::deque<Spare> ending;
  const std::lock_guard lock(mutex_);
  shut_down_ = true;
  ending.swap(spares_);
  changed_.notify_all();
}

void WorkerPool::AnswerFirst(absl::StatusOr<Spare> answer) {
  waiters_.front()->answer = std::move(answer);
  waiters_.pop_front();
  changed_.notify_all();
}

void WorkerPool::Keep() {
  absl::Status announced;
  for (;;) {
    std::vector<Spare> surplus;
    std::unique_lock lock(mutex_);
    const Time now = Clock::now();
    const absl::Status available = CheckAvailable();
    for (auto spare = spares_.begin(); spare != spares_.end();) {
      if (!spare->worker->lost()) {
        ++spare;
        continue;
      }
      surplus.push_back(std::move(*spare));
      spare = spares_.erase(spare);
      next_start_ = std::max(next_start_, now + kPauseAfterDeath);
    }
    // Spares that started before a back-off are as good as ever.
    for (; !waiters_.empty() && !spares_.empty() && CheckUsable().ok(); spares_.pop_front()) {
      AnswerFirst(std::move(spares_.front()));
      if (next_start_ <= now && !backing_off()) next_start_ = now + kPauseAfterTake;
    }
    while (!waiters_.empty() && !available.ok()) AnswerFirst(available);
    for (; spares_.size() > (shut_down_ ? 0 : size_); spares_.pop_back()) {
      surplus.push_back(std::move(spares_.back()));
    }
    try {
      for (size_t count = StartsWanted(); count > 0; --count, ++starting_) {
        std::thread(&WorkerPool::StartOne, this, backing_off()).detach();
      }
    } catch (const std::system_error& error) {
      next_start_ = now + kPauseAfterDeath;
      if (!waiters_.empty()) {
        AnswerFirst(SystemError(error.code().value(), "the server cannot start a thread"));
        continue;
      }
    }

    if (available != announced && !shut_down_) {
      lock.unlock();
      const std::string name = absl::StrCat("device ", device_.index());
      available.ok() ? LogInfo(name + " is available again")
                     : LogWarning(absl::StrCat(name, " is unavailable: ", available.message()));
      if (std::exchange(announced, available).ok() != available.ok())
        hooks_.on_change(available.ok());
    } else if (surplus.empty()) {
      changed_.wait_until(lock, NextAlarm(now));
    }
  }
}

size_t WorkerPool::StartsWanted() const {
  if (!CheckUsable().ok()) return 0;
  const size_t needed = std::min(waiters_.size(), kMostStarting);
  if (needed > 0) return needed - std::min(needed, starting_);
  // Nobody waits for these, so they go one at a time.
  return starting_ == 0 && HasPassed(next_start_) && (backing_off() || spares_.size() < size_) ? 1
                                                                                               : 0;
}

Time WorkerPool::NextAlarm(Time now) const {
  const auto first = departures_.First();
  return std::min(next_start_ > now ? next_start_ : kNever,
                  first && first->due > now ? first->due : kNever);
}

void WorkerPool::StartOne(bool is_retry) {
  const Time began = Clock::now();
  const std::optional<std::string> found = is_retry ? hooks_.find_driver() : std::nullopt;
  std::unique_lock lock(mutex_);
  const std::string driver = driver_ = found.value_or(driver_);
  lock.unlock();

  const bool room_is_coming = departures_.First().has_value();
  absl::StatusOr<Spare> result = Start(driver);
  if (absl::IsResourceExhausted(result.status()) && room_is_coming) {
    departures_.Await(kNever);
    result = Start(driver);
  }

  lock.lock();
  --starting_;
  Settle(result, began, is_retry);
  changed_.notify_all();
}

void WorkerPool::Settle(absl::StatusOr<Spare>& result, Time began, bool is_retry) {
  if (result.ok()) {
    failures_ = 0;
    backoff_.Reset();
    spares_.push_back(*std::move(result));
  } else if (absl::IsResourceExhausted(result.status())) {
    // The driver works. Only spares hold back, as a caller may just have made room.
    failures_ = 0;
    next_start_ = backoff_.Next();
    if (!waiters_.empty() && waiters_.front()->since <= began) AnswerFirst(result.status());
  } else {
    // Nobody should have to sit through a hang again and again.
    const int weight = absl::IsDeadlineExceeded(result.status()) ? kFailuresBeforeBackoff : 1;
    const bool was_backing_off = backing_off();
    failures_ = std::min(failures_ + weight, kFailuresBeforeBackoff);
    last_failure_ = result.status();
    if (backing_off() && !was_backing_off) backoff_.Reset();
    if (backing_off() && (is_retry || !was_backing_off)) next_start_ = backoff_.Next();
  }
}

// DEADLINE_EXCEEDED if the worker hangs.
absl::StatusOr<Spare> WorkerPool::Start(const std::string& driver) {
  ASSIGN_OR_RETURN(
      const std::shared_ptr<Worker> worker,
      Worker::Start(commons_.launcher, departures_, driver, commons_.options.driver_timeout));
  wire::WorkerRequest request;
  wire::WorkerRequest::Start& start = *request.mutable_start();
  start.set_driver(driver);
  start.set_device(device_.index());
  *start.mutable_device_window() = commons_.device_window.bounds();
  *start.mutable_host_window() = commons_.host_window.bounds();
  const absl::StatusOr<Worker::Reply> reply = worker->Call(request);
  if (reply.ok()) return Spare{worker, reply->message.started().device_page_size()};

  const std::optional<v1::Loss> loss = worker->loss();
  if (!loss) return WithContext(reply.status(), "cannot start a worker");
  const bool hung = loss->cause() == v1::Loss::CAUSE_HANG;
  return WithCudaError({hung ? absl::StatusCode::kDeadlineExceeded : absl::StatusCode::kUnavailable,
                        "cannot start a worker: " + loss->message()},
                       loss->cuda_error());
}

}  // namespace outboard::supervisor

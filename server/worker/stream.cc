#include "server/worker/stream.h"

#include <algorithm>

#include "absl/strings/str_format.h"

namespace outboard::worker {
namespace {

// The driver blocks its caller once a stream holds 1,021 entries. Weights are estimates, so this
// stays well clear, and it is still a millisecond of the smallest kernels.
constexpr uint32_t kMaxWeightInFlight = 512;

// Several fences fit in flight, so the driver's queue is topped up before it runs dry.
constexpr uint32_t kWeightBetweenFences = 128;

// Streams take turns, and the ring is emptied between turns.
constexpr int kTurn = 16;

// A stream that has had no work for this long gets a fence that nobody asked for. It brings back
// memory and reports faults. Doing it at once would double the cost of a slow producer's launches.
constexpr Duration kDrainedTime = std::chrono::microseconds(50);

// For a counter that has no other writer.
void Count(std::atomic<uint64_t>& counter, uint64_t amount) {
  counter.store(counter.load(std::memory_order_relaxed) + amount, std::memory_order_relaxed);
}

}  // namespace

absl::Status Stream::Accept(const ipc::Consumer::Record& record, Catalog& catalog) {
  if (record.command != nullptr) {
    Work& work = queue_.emplace_back();
    catalog.Prepare(id_, *record.command, work);
    channel_.status().accepted[id_].store(accepted(), std::memory_order_relaxed);
    credit_spent_ += work.credit;
    if (credit_spent_ - credit_returned_ > ipc::kStreamCredit) {
      return absl::DataLossError(absl::StrFormat("the client overran the queue of stream %d", id_));
    }
  }
  if (record.fence) AskForFence();
  return absl::OkStatus();
}

void Stream::AskForFence() {
  if (queue_.empty()) {
    Fence(/*awaited=*/true);
  } else {
    queue_.back().fence = true;
  }
}

bool Stream::Issue(Time now) {
  const bool had_host_work = host_work_.started();
  int count = 0;
  for (; count < kTurn && !queue_.empty() && MakeReady(queue_.front()); ++count) {
    Work& work = queue_.front();
    Run(work);
    ++issued_;
    credit_returned_ += work.credit;
    if (work.fence || fences_.weight_unfenced() >= kWeightBetweenFences) Fence(work.fence);
    queue_.pop_front();
  }
  if (count > 0) {
    channel_.status().credit_returned[id_].store(credit_returned_, std::memory_order_release);
    last_issue_ = now;
    return true;
  }
  const bool must_fall_idle = queues_.wanted() || (!queue_.empty() && NeedsIdle(queue_.front()));
  if (must_fall_idle || (!fences_.any_pending() && now - last_issue_ >= kDrainedTime)) Fence();
  return host_work_.started() && !had_host_work;
}

// A copy that waits for a kernel keeps one of the few queues for copies. By the time that all could
// be kept, copies wait here instead.
bool Stream::NeedsIdle(const Work& work) const {
  return work.on_host || work.command.has_pause() ||
         (work.command.has_copy() && queues_.copies_are_scarce());
}

// Returns whether the work can run now without blocking, and borrows a queue if it needs one.
bool Stream::MakeReady(const Work& work) {
  if (host_work_.started()) return host_work_.done();
  if (abandoned_) return true;
  if (work.command.has_pause()) return *work.resumed > issued_;
  if (work.command.has_wait_event() && work.recording != nullptr) {
    if (!work.recording->settled) return false;
    // A wait that the device does ties a queue up for as long as the event takes. If they are
    // scarce, the stream waits here instead.
    if (queues_.scarce() && !work.recording->IsDone() && !queues_.IsWaiting(id_)) return false;
  }
  if (const uint32_t in_flight = fences_.weight_in_flight(); in_flight > 0) {
    const bool has_had_its_turn = queues_.wanted() && weight_on_queue_ >= kWeightBetweenFences;
    return !NeedsIdle(work) && !has_had_its_turn && in_flight + work.weight <= kMaxWeightInFlight;
  }
  if (work.weight == 0 || !work.refusal.ok() || !error_.ok()) return true;
  device_queue_ = queues_.Borrow(id_);
  if (device_queue_ == nullptr) return false;
  weight_on_queue_ = 0;
  if (work.on_host)
    host_work_.Start([this, &work, queue = device_queue_] { return issuer_.Issue(work, queue); });
  return !work.on_host;
}

void Stream::Run(Work& work) {
  if (abandoned_ && !host_work_.started()) return;
  const uint64_t number = issued_ + 1;
  // An error on this stream must not keep another paused.
  if (work.command.has_resume() && work.resumed != nullptr) {
    *work.resumed = std::max(*work.resumed, work.command.resume().through());
  }
  if (error_.ok()) {
    error_ = work.refusal.ok() ? GiveToDriver(work) : work.refusal;
    if (!error_.ok()) channel_.PublishError(id_, number, error_);
  } else if (work.command.has_clear_error()) {
    error_ = absl::OkStatus();
    channel_.PublishErrorCleared(id_, number);
  }
  if (work.command.has_record_event() && work.recording != nullptr) {
    if (!error_.ok()) work.recording->event = error_;
    work.recording->settled = true;
    work.recording->number = number;
    work.recording->stream_reached = &fences_.reached();
  }
}

absl::Status Stream::GiveToDriver(const Work& work) {
  if (work.weight == 0) return absl::OkStatus();
  // A kernel's first launch may need more local memory, for which the driver waits until the device
  // is idle. With every stream fenced, the watchdog can tell that from a hang.
  if (work.kernel != nullptr && !std::exchange(work.kernel->was_launched, true)) {
    for (Stream* stream : active_) stream->Fence();
  }
  weight_on_queue_ += work.weight;
  Count(work.kernel != nullptr ? channel_.status().launches : channel_.status().bytes_moved,
        work.kernel != nullptr ? 1 : work.bytes_moved);
  if (work.kernel != nullptr) return kernel_time_limit_ms_ != 0 ? LaunchTimed(work) : Launch(work);
  fences_.BeforeWork(device_queue_, work.weight);
  return work.on_host ? host_work_.TakeResult() : issuer_.Issue(work, device_queue_);
}

absl::Status Stream::Launch(const Work& work) {
  fences_.BeforeWork(device_queue_, work.weight);
  const uint64_t number = issued_ + 1;
  const bool idle = fences_.published() >= issued_;
  const Graphs::Outcome outcome =
      idle ? issuer_.LaunchAsGraph(work, {id_, number, fences_.device_address(), device_queue_})
           : Graphs::Outcome::kNotLaunched;
  if (outcome == Graphs::Outcome::kNotLaunched) return issuer_.Issue(work, device_queue_);
  if (outcome == Graphs::Outcome::kMarked) fences_.NoteMark(device_queue_, number);
  return absl::OkStatus();
}

// Fences alone cannot tell one long kernel from many short ones, a long copy, or a wait for an
// event. So the kernel goes between two marks.
absl::Status Stream::LaunchTimed(const Work& work) {
  const uint64_t start = fences_.Mark(device_queue_, issued_);
  RETURN_IF_ERROR(Launch(work));
  timed_launches_.Add(*work.kernel, start, issued_ + 1);
  fences_.Mark(device_queue_, issued_ + 1);
  return absl::OkStatus();
}

bool Stream::Observe() {
  if (!fences_.Observe()) return false;
  if (kernel_time_limit_ms_ != 0) timed_launches_.Forget(reached());
  if (device_queue_ != nullptr && fences_.weight_in_flight() == 0 && !host_work_.started()) {
    queues_.Return(std::exchange(device_queue_, nullptr));
  }
  return true;
}

void Stream::PrepareToSleep() {
  if (!fences_.any_pending()) Fence();
  fences_.Watch(device_queue_);
}

}  // namespace outboard::worker

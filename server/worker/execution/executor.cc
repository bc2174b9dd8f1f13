#include "server/worker/execution/executor.h"

#include <sys/eventfd.h>

#include <algorithm>
#include <thread>
#include <utility>

#include "absl/strings/str_format.h"
#include "proto/base/text.h"
#include "proto/channel/doorbell.h"
#include "server/worker/driver/printed_bytes.h"
#include "server/worker/execution/spin_permit.h"
#include "server/worker/execution/spin_planner.h"
#include "server/worker/threads/idle_waiter.h"

namespace outboard::worker {
namespace {

constexpr ActivityKind kIssuing = {"giving work to the driver"};

constexpr ActivityKind kPolling = {"looking for a fault"};

// A thread that sleeps in the driver checks for faults only every 100 ms. A thread that polls
// learns of a fault as soon as the driver does.
constexpr Duration kFaultPollInterval = std::chrono::milliseconds(4);

// No thread can sleep until a progress write in the middle of a graph has come.
constexpr Duration kFencePollInterval = std::chrono::microseconds(250);

constexpr Duration kTurnPollInterval = std::chrono::milliseconds(1);
constexpr Duration kHoldTakesEffect = 5 * Pacer::kRound;

// A drain reads no commands, so a stream that is paused for this long will stay paused.
constexpr Duration kPauseEndsDrain = std::chrono::milliseconds(20);

// The streams get a turn after this many records, so that a burst's first command starts at once.
constexpr int kRecordsPerTurn = 128;

}  // namespace

Executor::Executor(Context& context, HardwareQueuePool& pool, DeviceMappings& mappings,
                   LibraryCalls& library_calls, ipc::Consumer channel, ipc::UniqueFd wakeup,
                   const Options& options)
    : context_(context),
      mappings_(mappings),
      library_calls_(library_calls),
      channel_(std::move(channel)),
      wakeup_(std::move(wakeup)),
      options_(options),
      issuer_(context, options.launches, options.members_below),
      queues_(pool, [this] { Wake(); }),
      fence_resources_(context, channel_.status(), [this] { Wake(); }),
      resolver_(context.device().limits()),
      fault_poller_(context),
      thread_([this] { Run(); }) {}

Executor::~Executor() {
  ending_ = true;
  Wake();
  thread_.join();
  queues_.ReturnKept();
}

void Executor::Run() {
  activity_.Begin(kIssuing);
  context_.MakeCurrent();
  PinChannel();
  LaunchCombiner* const combiner = options_.launches.combiner;
  SpinPlanner planner(options_.stay_awake_cores > 0 ? options_.stay_awake : Duration());
  SpinPermit permit(options_.stay_awake_cores);
  for (ipc::Spinner spinner(ipc::kShortSpin); !ending_.load(std::memory_order_relaxed);) {
    if (parking_ != nullptr) [[unlikely]] {
      permit.Release();
      std::exchange(parking_, nullptr)();
    }
    const Time now = Clock::now();
    activity_.Begin(kIssuing, now);
    if (combiner != nullptr) combiner->Serve();
    if (Advance(now)) {
      const bool awaited = std::ranges::any_of(
          active_, [](const Stream* stream) { return stream->fences().awaited(); });
      spinner = ipc::Spinner(planner.AfterWork(now, awaited, [&] { return permit.Take(); }));
      next_fault_poll_ = kNever;
    } else if (!spinner.Pause()) {
      if (combiner != nullptr) combiner->StepDown();
      permit.Release();
      Sleep(planner.LatestWakeUp(now));
    }
  }
}

// Pinning runs on the executor's thread, so that it overlaps with the client's next call.
void Executor::PinChannel() {
  fence_resources_.Pin();
  const auto address = reinterpret_cast<CUdeviceptr>(channel_.builtin_slab());
  const absl::StatusOr<CUdeviceptr> pinned =
      context_.Pin(channel_.builtin_slab(), ipc::Ring::kBuiltinSlabSize);
  builtin_slab_is_pinned_ = pinned.ok();
  resolver_.SetBuiltinSlab({.address = address,
                            .size = ipc::Ring::kBuiltinSlabSize,
                            .host = true,
                            .kernels_can_use = pinned.ok() && *pinned == address});
}

void Executor::UnpinChannel() {
  fence_resources_.Unpin();
  if (builtin_slab_is_pinned_)
    context_.Require(OUTBOARD_CU(context_, cuMemHostUnregister(channel_.builtin_slab())));
}

// Returns whether anything happened.
bool Executor::Advance(Time now) {
  const bool has_input = TakeInput();
  return AdvanceStreams(now, TurnAt(now)) || has_input;
}

// A kernel that outlasts the start of a hold may be waiting for other work of its session's.
ipc::Turn Executor::TurnAt(Time now) {
  const ipc::Turn given = turn();
  if (given != ipc::Turn::kHeld || !mapping_user_.entered()) {
    held_with_work_since_ = kNever;
    return given;
  }
  held_with_work_since_ = std::min(held_with_work_since_, now);
  return now - held_with_work_since_ > kHoldTakesEffect ? ipc::Turn::kPaced : given;
}

bool Executor::AdvanceStreams(Time now, ipc::Turn turn) {
  bool happened = false;
  // A client may have seen its work end, and sent more. Observing first lets a mapping change its
  // access between the two.
  bool progress = mapping_user_.unsettled() && Observe();
  if (!MayIssue(now)) turn = ipc::Turn::kHeld;
  ipc::BusyClock& busy_clock = channel_.status().busy_clock;
  if (mapping_user_.entered() && !busy_clock.running()) busy_clock.Start(now);
  for (Stream* stream : active_) happened |= stream->Issue(now, turn);
  progress |= Observe();
  if (!mapping_user_.entered() && busy_clock.running()) busy_clock.Stop(Clock::now());
  std::erase_if(active_, [](const Stream* stream) { return stream->idle(); });
  if (queues_.wanted()) queues_.ReturnKept();
  if (progress) channel_.AnnounceProgress();
  if (progress || now >= next_release_) RunReleases(now);
  return happened || progress;
}

bool Executor::MayIssue(Time now) {
  if (mapping_user_.unsettled() &&
      !mappings_.Settle(mapping_user_, std::ranges::any_of(active_, &Stream::has_backlog), now)) {
    return false;
  }
  return !active_.empty() && mapping_user_.Enter();
}

// Returns whether any stream has reached a fence.
bool Executor::Observe() {
  bool progress = false;
  for (Stream* stream : active_) progress |= stream->Observe();
  if (mapping_user_.entered() && std::ranges::none_of(active_, &Stream::uses_device)) {
    mapping_user_.Exit();
  }
  return progress;
}

bool Executor::TakeInput() {
  // The head is read first: a record that depends on a task was written after the task was posted.
  const uint64_t head = channel_.Head();
  if (!has_posted_.load()) return TakeRecords(head);

  MutexLock lock(posted_mutex_);
  const uint64_t position = posted_.front().ring_position;
  if (position > channel_.tail()) {
    lock.unlock();
    return TakeRecords(position);
  }
  const Task task = std::move(posted_.front().task);
  posted_.pop_front();
  has_posted_.store(!posted_.empty());
  lock.unlock();
  task();
  return true;
}

bool Executor::TakeRecords(uint64_t end) {
  if (channel_.tail() == end) return false;
  if (abandoned_) channel_.SkipTo(end);
  for (int count = 0; count < kRecordsPerTurn && channel_.tail() != end; ++count) {
    const absl::StatusOr<ipc::Consumer::Record> record = channel_.Take(end);
    if (record.ok() && record->flush) {
      context_.FlushOutput().IgnoreError();  // A failure that matters has ended the context.
      channel_.PublishFlush(PrintedBytes());
      continue;
    }
    const absl::Status taken =
        record.ok() ? Activate(record->stream).Accept(*record, resolver_) : record.status();
    if (taken.ok()) continue;
    // The ring is corrupt. A session's own worker gives up, and can be replaced. A group's worker
    // goes on without this member.
    if (!options_.shared) context_.Require(taken);
    abandoned_ = true;
    channel_.SkipTo(end);
    channel_.Close();
  }
  channel_.AnnounceRoom();
  return true;
}

Stream& Executor::Activate(uint32_t id) {
  Stream* stream = stream_by_id_[id].load(std::memory_order_relaxed);
  if (stream == nullptr) {
    stream = &streams_.emplace_back(id, channel_, issuer_, library_calls_, queues_,
                                    fence_resources_, queue_memory_, activity_, active_,
                                    options_.kernel_time_limit_ms, options_.check);
    stream_by_id_[id].store(stream);
    stream_end_.store(std::max(stream_end_.load(), id + 1));
  }
  if (stream->idle() && std::find(active_.begin(), active_.end(), stream) == active_.end()) {
    active_.push_back(stream);
  }
  return *stream;
}

void Executor::Post(Task task) {
  {
    const MutexLock lock(posted_mutex_);
    posted_.push_back({channel_.Head(), std::move(task)});
    has_posted_.store(true);
  }
  Wake();
}

void Executor::AfterAcceptedWork(bool stalls_context, Task release) {
  Release& entry = releases_.emplace_back();
  for (Stream* stream : active_) {
    stream->AskForFence();
    entry.marks.emplace_back(stream, stream->accepted());
  }
  entry.not_before = stalls_context ? In(kIdleTimeout) : kAtOnce;
  entry.task = std::move(release);
  next_release_ = kAtOnce;
}

void Executor::RunReleases(Time now) {
  next_release_ = kNever;
  releases_.remove_if([&](Release& release) {
    std::erase_if(release.marks,
                  [](const auto& mark) { return mark.first->reached() >= mark.second; });
    if (!release.marks.empty()) return false;
    if (now < release.not_before && !idle()) {
      next_release_ = std::min(next_release_, release.not_before);
      return false;
    }
    release.task();
    return true;
  });
}

void Executor::Sleep(Time deadline) {
  // The turn is read first, so that a hold which ends just now cannot leave work behind.
  if (turn() != ipc::Turn::kFree && !idle()) deadline = std::min(deadline, In(kTurnPollInterval));
  for (Stream* stream : active_) stream->PrepareToSleep();
  // A fence that was just added may be all that a stream needed.
  if (Advance(Clock::now())) return;
  queues_.ReturnKept();
  activity_.End();
  next_fault_poll_ = idle() ? kNever : std::min(next_fault_poll_, In(kFaultPollInterval));
  if (std::ranges::any_of(active_, [](Stream* stream) { return stream->fences().needs_polling(); }))
    deadline = std::min(deadline, In(kFencePollInterval));
  deadline = std::min({deadline, next_fault_poll_, next_release_});
  if (eventfd_t ignored; channel_.Sleep(wakeup_.get(), deadline))
    eventfd_read(wakeup_.get(), &ignored);
  if (HasPassed(next_fault_poll_)) PollForFault();
}

void Executor::Park(Duration patience, Duration longest,
                    std::function<void(absl::Status drained)> parked) {
  parking_ = [this, patience, longest, parked = std::move(parked)] {
    const absl::Status drained = Drain(patience, longest);
    queues_.ReturnKept();
    activity_.End();
    // A poll would block in a context that is checkpointed.
    while (drained.ok() && is_polling_) std::this_thread::sleep_for(kFencePollInterval);
    parked(drained);
  };
}

absl::Status Executor::Drain(Duration patience, Duration longest) {
  const Time began = Clock::now();
  for (Time now = began, progressed = began; !idle() || !releases_.empty(); now = Clock::now()) {
    if (now - progressed >= patience || now - began >= longest) {
      return absl::DeadlineExceededError(
          absl::StrFormat("its work has not ended within %.3g s", Seconds(now - began)));
    }
    activity_.Begin(kIssuing, now);
    if (AdvanceStreams(now, TurnAt(now))) {
      progressed = now;
      continue;
    }
    if (now - progressed >= kPauseEndsDrain && !mapping_user_.entered() &&
        std::ranges::any_of(active_, &Stream::is_at_pause))
      return absl::DeadlineExceededError("a stream of it is paused, and waits for its program");
    for (Stream* stream : active_) stream->PrepareToSleep();
    context_.PollForFault();
    std::this_thread::sleep_for(kFencePollInterval);
  }
  return absl::OkStatus();
}

// The poll runs on another thread, as any driver call may block while a module is being loaded.
void Executor::PollForFault() {
  next_fault_poll_ = kNever;
  if (is_polling_.exchange(true)) return;
  fault_poller_.Post(kPolling, [this] {
    context_.PollForFault();
    is_polling_ = false;
  });
}

void Executor::Wake() { eventfd_write(wakeup_.get(), 1); }

absl::Status Executor::SetKernelAttribute(uint32_t kernel, const v1::Setting& attribute) {
  ASSIGN_OR_RETURN(Kernel* const found, resolver_.FindKernel(kernel));
  return issuer_.SetAttribute(*found, attribute.key(), attribute.value());
}

absl::StatusOr<Kernel*> Executor::KernelAsLastSet(uint32_t kernel) {
  ASSIGN_OR_RETURN(Kernel* const found, resolver_.FindKernel(kernel));
  RETURN_IF_ERROR(issuer_.ApplyAttributes(*found, found->attributes));
  return found;
}

absl::StatusOr<float> Executor::ElapsedMilliseconds(uint32_t start_event, uint32_t end_event) {
  if (context_.cuEventElapsedTime == nullptr) {
    return absl::UnimplementedError("this driver cannot time events: it lacks cuEventElapsedTime");
  }
  const auto find = [&](uint32_t id) -> absl::StatusOr<CUevent> {
    const std::shared_ptr<EventRecord> record = resolver_.FindEventRecord(id);
    if (record == nullptr || !record->timing) {
      return absl::FailedPreconditionError(
          absl::StrFormat("event %d has not been recorded with timing", id));
    }
    if (!record->is_issued) {
      return absl::FailedPreconditionError(absl::StrFormat("event %d is not done yet", id));
    }
    RETURN_IF_ERROR(record->event.status());
    return record->event->get();
  };
  ASSIGN_OR_RETURN(CUevent start, find(start_event));
  ASSIGN_OR_RETURN(CUevent end, find(end_event));
  float milliseconds = 0;
  RETURN_IF_ERROR(OUTBOARD_CU(context_, cuEventElapsedTime(&milliseconds, start, end)));
  return milliseconds;
}

std::vector<MappedBuffer> Executor::Abandon() {
  abandoned_ = true;
  queues_.StopWaiting();
  for (Stream& stream : streams_) stream.Abandon();
  resolver_.RemoveAllModules();
  issuer_.graphs().RetireAll();
  return resolver_.RemoveAllBuffers();
}

void Executor::RemoveModule(uint64_t module) {
  resolver_.RemoveModule(module);
  issuer_.saves().Remove(module);
  issuer_.graphs().RetireUnloading();
  // A replay that is still queued may need a graph with the module's kernels.
  AfterAcceptedWork(/*stalls_context=*/false, [this] { issuer_.graphs().RetireUnloading(); });
}

template <typename Visit>
void Executor::ForEachStream(Visit visit) const {
  for (uint32_t id = 0, end = stream_end_.load(); id < end; ++id) {
    if (Stream* stream = stream_by_id_[id].load()) visit(id, *stream);
  }
}

void Executor::Report(wire::Pulse& pulse) {
  activity_.Report(pulse);
  fault_poller_.Report(pulse);
  ForEachStream([&](uint32_t, Stream& stream) { stream.Report(pulse); });
}

void Executor::ReportRunning(uint64_t member, wire::Pulse& pulse) const {
  constexpr size_t kLongestName = 200;
  ForEachStream([&](uint32_t id, const Stream& stream) {
    const uint64_t published = stream.fences().published();
    if (published >= stream.fences().promised()) return;
    const std::vector<const char*> names = stream.Suspects();
    if (names.empty()) return;
    wire::Pulse::Running& running = *pulse.add_running();
    running.set_member(member);
    running.set_stream(id);
    running.set_published(published);
    running.set_name(OneLine(names.front(), kLongestName));
    if (names.size() > 1)
      *running.mutable_name() += absl::StrFormat(" and %d more", names.size() - 1);
  });
}

void Executor::SnapshotInFlight() {
  ForEachStream([](uint32_t, Stream& stream) { stream.SnapshotInFlight(); });
}

std::vector<ipc::Mark> Executor::InFlight() const {
  std::vector<ipc::Mark> marks;
  ForEachStream([&](uint32_t id, const Stream& stream) {
    marks.push_back({id, stream.fences().promised()});
  });
  return marks;
}

void Executor::AddSuspects(std::vector<std::vector<const char*>>& by_stream) const {
  ForEachStream([&](uint32_t, const Stream& stream) { by_stream.push_back(stream.Suspects()); });
}

bool Executor::IsPast(const std::vector<ipc::Mark>& marks) const {
  return std::ranges::all_of(marks, [&](ipc::Mark mark) {
    return stream_by_id_[mark.stream].load()->fences().published() >= mark.number;
  });
}

}  // namespace outboard::worker

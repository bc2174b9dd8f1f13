#include "server/worker/execution/stream.h"

#include <algorithm>
#include <cstring>

#include "absl/strings/str_format.h"
#include "proto/os/shared_memory.h"
#include "server/worker/execution/sequence_capture.h"

namespace outboard::worker {
namespace {

// Several fences fit in flight, so the driver's queue is topped up before it is empty.
constexpr uint32_t kWeightBetweenFences = 128;

// The executor reads the ring again after each stream has issued this many steps.
constexpr uint64_t kStepsAtOnce = 16;

// A stream that has had no work for this long gets a fence that nobody asked for. That fence lets
// memory be reused and faults be found. Adding it at once would double the cost of a slow
// producer's launches.
constexpr Duration kDrainedTime = std::chrono::microseconds(50);

// How long other streams may take to fall idle for the building of a graph.
constexpr Duration kIdleTimeoutForGraph = std::chrono::milliseconds(1);

constexpr ActivityKind kCopyingOnHost = {.what = "copying host memory", .slow = true};
constexpr ActivityKind kCallingLibrary = {
    .what = "calling a library", .slow = true, .holds_up_others = true};
// A graph that is needed cannot leave its libraries' first calls to another thread.
constexpr ActivityKind kCapturing = {
    .what = "capturing a graph", .slow = true, .holds_up_others = true};

absl::Status CopyOut(const ReadReply& read) {
  const absl::StatusOr<std::string>& bytes = *read.reply->bytes;
  RETURN_IF_ERROR(bytes.status());
  char* const to = static_cast<char*>(ipc::ToPointer(read.to));
  const size_t copied = bytes->copy(to, read.size);
  std::memset(to + copied, 0, read.size - copied);
  return absl::OkStatus();
}

// For a counter that has no other writer.
void Count(std::atomic<uint64_t>& counter, uint64_t amount) {
  counter.store(counter.load(std::memory_order_relaxed) + amount, std::memory_order_relaxed);
}

}  // namespace

absl::Status Stream::Accept(const ipc::Consumer::Record& record, CommandResolver& resolver) {
  if (record.command != nullptr) {
    backlog_.Add([&](Work& work) { resolver.Prepare(id_, *record.command, work); });
    channel_.status().accepted[id_].store(accepted(), std::memory_order_relaxed);
    if (backlog_.credit_held() > ipc::kStreamCredit) {
      return absl::DataLossError(absl::StrFormat("the client overran the queue of stream %d", id_));
    }
  }
  if (record.fence) AskForFence();
  return absl::OkStatus();
}

void Stream::AskForFence() {
  if (backlog_.empty()) {
    AddFence(/*awaited=*/true);
  } else {
    backlog_.AwaitBack();
  }
}

bool Stream::Issue(Time now, ipc::Turn turn) {
  bool held = turn == ipc::Turn::kHeld;
  uint64_t most = kStepsAtOnce;
  if (turn == ipc::Turn::kPaced) [[unlikely]] {
    const uint64_t allowed = pacer_.Allowance(uses_device(), now);
    held = allowed == 0;
    most = std::clamp<uint64_t>(allowed, 1, most);
    // One batch could be many rounds long.
    if (pacer_.round_size() < kMaxPeriod)
      unbatched_until_ = std::max(unbatched_until_, issued_ + allowed);
  }
  const bool had_host_work = host_work_.started();
  const uint64_t first = issued_;
  while (issued_ - first < most && !backlog_.empty() && MakeReady(backlog_.front(), held)) {
    if (abandoned_ && !host_work_.started()) issued_ += backlog_.SkipToLastStep();
    const bool may_be_batched = MayUseGraph();
    if (!IssueFront()) break;
    Advance();
    // Commands that have entered the ring during that call may form a batch with the backlog.
    if (may_be_batched && issued_ >= unbatched_until_ && channel_.Head() != channel_.tail()) break;
  }
  if (issued_ != first) {
    channel_.status().credit_returned[id_].store(backlog_.credit_returned(),
                                                 std::memory_order_release);
    last_issue_ = now;
    if (turn == ipc::Turn::kPaced) pacer_.Spend(issued_ - first, now);
    return true;
  }
  const bool must_fall_idle =
      held || queues_.wanted() || (!backlog_.empty() && NeedsIdle(backlog_.front()));
  if (must_fall_idle || (!fences_.any_pending() && now - last_issue_ >= kDrainedTime)) AddFence();
  return host_work_.started() && !had_host_work;
}

// A copy that waits on the device for a kernel occupies one of the device's few copy queues. So
// once all of those could be occupied, a copy waits in the backlog until its stream is idle.
bool Stream::NeedsIdle(const Work& work) const {
  return work.on_host || work.Is<Pause>() || (work.Is<Copy>() && queues_.copies_are_scarce());
}

// An event with nothing before it is done at once, and so is a wait for an event that is done.
bool Stream::NeedsDevice(const Work& work) const {
  if (const RecordEvent* event = work.As<RecordEvent>())
    return event->record->timing || fences_.weight_in_flight() > 0;
  if (const WaitEvent* wait = work.As<WaitEvent>())
    return !wait->record->event.ok() || !wait->record->IsDone();
  return work.weight > 0;
}

// Returns whether the work can run now without blocking, and borrows a queue if it needs one.
bool Stream::MakeReady(const Work& work, bool held) {
  if (host_work_.started()) return host_work_.done();
  if (abandoned_) return true;
  if (held && work.weight > 0) return false;
  if (const Pause* pause = work.As<Pause>()) return *pause->resumed_through > issued_;
  if (const ReadReply* read = work.As<ReadReply>()) return read->reply->bytes.has_value();
  if (const WaitEvent* wait = work.As<WaitEvent>()) {
    if (!wait->record->is_issued) return false;
    if (!NeedsDevice(work)) {
      queues_.StopWaiting(id_);
      return true;
    }
    if (wait->record->event.ok() && *wait->record->event == nullptr) return false;
    // A wait on the device occupies a queue until the event is done. If queues are scarce, the
    // stream waits in the backlog instead.
    if (queues_.scarce() && !wait->record->IsDone() && !queues_.IsWaiting(id_)) return false;
  }
  if (const uint32_t in_flight = fences_.weight_in_flight(); in_flight > 0) {
    const bool has_had_its_turn = queues_.wanted() && weight_on_queue_ >= kWeightBetweenFences;
    return !NeedsIdle(work) && !has_had_its_turn && in_flight + work.weight <= kMaxWeightInFlight;
  }
  if (!NeedsDevice(work) || !error_.ok()) return true;
  if (queue_ == nullptr) queue_ = queues_.Borrow(id_);  // Work that has failed leaves one.
  if (queue_ == nullptr) return false;
  weight_on_queue_ = 0;
  if (work.on_host)
    host_work_.Start(kCopyingOnHost,
                     [this, &work, queue = queue_] { return issuer_.Issue(work, queue); });
  return !work.on_host;
}

// Issues the front of the backlog, and perhaps more. The last step that it has issued stays in the
// backlog. Returns false if it has issued nothing yet.
bool Stream::IssueFront() {
  using enum GraphCache::Outcome;
  GraphCache::Outcome outcome = kNotLaunched;
  if (const Replay* replay = backlog_.replay_at_front()) outcome = IssueWholeReplay(*replay);
  if (outcome == kNotLaunched && MayUseGraph()) outcome = IssueAsGraph();
  if (outcome != kNotLaunched) return outcome != kLater;
  const Work& work = backlog_.front();
  if (const LibraryCall* call = work.As<LibraryCall>(); call && !StartCall(work, *call))
    return false;
  Run(work);
  return true;
}

GraphCache::Outcome Stream::IssueWholeReplay(const Replay& replay) {
  using enum GraphCache::Outcome;
  const std::vector<Work>& steps = *replay.steps;
  const bool is_needed = steps.front().capture == Work::Capture::kAlways;
  const bool is_wanted = steps.front().capture == Work::Capture::kIfRepeated &&
                         issuer_.graphs().enabled() && !marks_each_kernel_;
  if ((!is_needed && !is_wanted) || !error_.ok() || abandoned_ || host_work_.started())
    return kNotLaunched;
  if (fences_.weight_in_flight() + kMaxCapturedNames > kMaxWeightInFlight) return kLater;

  const GraphCache::Position here = position();
  const auto build = [&](CapturedGraph& graph) {
    FenceAllStreams();  // The build may wait for the device.
    fences_.RecordEventIfNeeded(queue_);
    return activity_.Interrupt(kCapturing, [&] {
      return CaptureSequence(steps, {issuer_, library_calls_, queue_, here.priority}, graph);
    });
  };
  bool is_due = false;
  const absl::StatusOr<CapturedGraph*> graph = issuer_.graphs().FindCaptured(
      {replay.steps, steps.size(), is_needed, build}, here, [this] { return IsDeviceIdleSoon(); },
      is_due);
  if (graph.ok() && *graph == nullptr) {
    if (is_due) AddFence();
    return is_due ? kLater : kNotLaunched;
  }
  const absl::Status ran =
      graph.ok() ? RunCaptured(**graph, issued_ + steps.size()) : graph.status();
  if (!ran.ok() && !is_needed) return kNotLaunched;
  if (!ran.ok()) channel_.PublishError(id_, issued_ + 1, error_ = ran);
  issued_ += backlog_.SkipToLastStep();
  return kLaunched;
}

// `last` is the number of the replay's last step.
absl::Status Stream::RunCaptured(const CapturedGraph& graph, uint64_t last) {
  const CapturedGraph::Contents& contents = graph.contents;
  const uint64_t start = StartTiming();
  const uint32_t weight = std::min(last - issued_, uint64_t{kMaxCapturedNames});
  fences_.BeforeWork(queue_, weight);
  weight_on_queue_ += weight;
  for (const char* name : contents.names) launch_log_.Add(name, last);
  if (absl::Status refused = graph.Start(queue_); !refused.ok()) {
    launch_log_.Drop(contents.names.size());
    return refused;
  }
  NoteKernels();
  Count(channel_.status().launches, contents.launches);
  Count(channel_.status().batched_launches, contents.launches);
  Count(channel_.status().library_calls, contents.library_calls);
  Count(channel_.status().bytes_moved, contents.bytes_moved);
  if (kernel_time_limit_ms_ != 0)
    timed_launches_.Add("a graph with conditional nodes", start, last);
  if (contents.writes_global) fences_.NoteUnsaved();
  if (contents.writes_global || marks_each_kernel_) MarkProgress(last);
  return absl::OkStatus();
}

// Null if the stream can batch only launches.
OwnKernels::Loaded* Stream::StandIns() const {
  return fences_.device_address() != 0 && !marks_each_kernel_ ? issuer_.graphs().own_kernels()
                                                              : nullptr;
}

bool Stream::MayUseGraph() const {
  const GraphCache& graphs = issuer_.graphs();
  return graphs.enabled() && Batcher::Takes(backlog_.front(), StandIns()) && error_.ok() &&
         !abandoned_ && NeedsDevice(backlog_.front()) &&
         (!marks_each_kernel_ || graphs.WritesProgress(position()));
}

GraphCache::Outcome Stream::IssueAsGraph() {
  using enum GraphCache::Outcome;
  if (backlog_.size() >= kMinBatch && issued_ >= unbatched_until_) {
    // A batch may not fit into the queue. It can wait, as the device has plenty to do meanwhile.
    if (fences_.weight_in_flight() + kMaxPeriod > kMaxWeightInFlight) return kLater;
    const Batch next = batcher_.Next(backlog_, StandIns());
    const GraphCache::Outcome outcome = next.launches.empty() ? kNotLaunched : RunGraph(next);
    if (outcome != kNotLaunched) return outcome;
    unbatched_until_ = issued_ + next.steps.size();
  }
  const Work* const front = &backlog_.front();
  const Launch* const launch = front->As<Launch>();
  return launch != nullptr ? RunGraph({{&front, 1}, {&launch, 1}, launch->kernel_key})
                           : kNotLaunched;
}

GraphCache::Outcome Stream::RunGraph(const Batch& batch) {
  using enum GraphCache::Outcome;
  GraphCache& graphs = issuer_.graphs();
  const uint64_t start = StartTiming();
  fences_.RecordEventIfNeeded(queue_);
  const size_t count = batch.steps.size();
  const GraphCache::Position here = position();
  const bool marked = graphs.WritesProgress(here);
  size_t launches = 0;
  for (size_t i = 0; i < count; ++i) {
    const Launch* const launch = batch.steps[i]->As<Launch>();
    if (launch == nullptr) continue;
    launch_log_.Add(launch->kernel->name_in_loss, here.number + i, marked);
    ++launches;
  }
  const GraphCache::Outcome outcome =
      graphs.Run(batch.launches, batch.pattern, here, [this] { return IsDeviceIdleSoon(); });
  if (outcome == kLater || outcome == kNotLaunched) {
    launch_log_.Drop(launches);
    if (outcome == kLater) AddFence();
    return outcome;
  }

  fences_.NoteWork(count);
  for (size_t i = 0; i < count && launches < count; ++i) {
    Count(channel_.status().bytes_moved, batch.steps[i]->bytes_moved);
    const RecordEvent* const event = batch.steps[i]->As<RecordEvent>();
    if (event == nullptr) continue;
    event->record->event = nullptr;
    NoteRecord(*event->record, here.number + i);
    if (i + 1 < count) fences_.AddWithinGraph(here.number + i);
  }
  NoteKernels();
  if (outcome == kLaunchedWithProgress || batch.launches.back() == nullptr)
    fences_.NoteProgressWrite(issued_ + count);
  EndTiming(batch.steps, start);
  weight_on_queue_ += count;
  Count(channel_.status().launches, launches);
  if (count > 1) Count(channel_.status().batched_launches, launches);
  for (size_t i = 1; i < count; ++i) backlog_.Pop();
  issued_ += count - 1;
  return outcome;
}

bool Stream::IsDeviceIdleSoon() {
  FenceAllStreams();
  return issuer_.graphs().is_device_idle()(kIdleTimeoutForGraph);
}

void Stream::FenceAllStreams() {
  for (Stream* stream : active_) stream->AddFence();
}

// Moves past the step that has just been run.
void Stream::Advance() {
  ++issued_;
  const bool awaited = backlog_.Pop();
  if (awaited || fences_.weight_unfenced() >= kWeightBetweenFences) AddFence(awaited);
}

void Stream::Run(const Work& work) {
  if (abandoned_ && !host_work_.started()) return;
  const uint64_t number = issued_ + 1;
  // An error on this stream must not keep another paused.
  if (const Resume* resume = work.As<Resume>()) {
    *resume->resumed_through = std::max(*resume->resumed_through, resume->through);
  }
  if (error_.ok()) {
    error_ = work.refusal.ok() ? GiveToDriver(work) : work.refusal;
    if (!error_.ok()) channel_.PublishError(id_, number, error_);
    // A call that fails may have launched kernels. Its end must not show before its error does.
    if (marks_each_kernel_ && work.Is<LibraryCall>() && work.refusal.ok() && work.weight > 0)
      MarkProgress(number);
  } else if (work.Is<ClearError>()) {
    error_ = absl::OkStatus();
    channel_.PublishErrorCleared(id_, number);
  }
  if (const LibraryCall* call = work.As<LibraryCall>(); call && call->reply && !error_.ok())
    call->reply->Store(WithContext(error_, "an earlier command of the stream has failed"));
  if (const RecordEvent* event = work.As<RecordEvent>()) {
    if (!error_.ok()) event->record->event = error_;
    NoteRecord(*event->record, number);
  }
}

void Stream::NoteRecord(EventRecord& record, uint64_t number) {
  record.is_issued = true;
  record.follows_unsaved = fences_.has_unsaved();
  record.number = number;
  record.stream_reached = &fences_.reached();
}

absl::Status Stream::GiveToDriver(const Work& work) {
  weight_on_queue_ += work.weight;
  if (const Launch* launch = work.As<Launch>()) return LaunchPlainly(work, *launch);
  if (const LibraryCall* call = work.As<LibraryCall>()) return FinishCall(work, *call);
  if (const ReadReply* read = work.As<ReadReply>()) return CopyOut(*read);
  if (!NeedsDevice(work)) {
    if (const RecordEvent* event = work.As<RecordEvent>()) event->record->event = nullptr;
    return absl::OkStatus();
  }
  Count(channel_.status().bytes_moved, work.bytes_moved);
  fences_.BeforeWork(queue_, work.weight);
  RETURN_IF_ERROR(work.on_host ? host_work_.TakeResult() : issuer_.Issue(work, queue_));
  // A wait for this stream also shows that the event's stream has done its work.
  const WaitEvent* const wait = work.As<WaitEvent>();
  if (work.writes_global || (wait != nullptr && wait->record->follows_unsaved))
    fences_.NoteUnsaved();
  // Like bytes in a buffer, these must outlast a fault of the very next kernel.
  if (work.writes_global) MarkProgress(issued_ + 1);
  return absl::OkStatus();
}

absl::Status Stream::LaunchPlainly(const Work& work, const Launch& launch) {
  Count(channel_.status().launches, 1);
  // A kernel's first launch may need more local memory, for which the driver waits until the device
  // is idle. With every stream fenced, the watchdog can tell that from a hang.
  if (!std::exchange(launch.kernel->was_launched, true)) FenceAllStreams();
  const uint64_t start = StartTiming();
  fences_.BeforeWork(queue_, work.weight);
  launch_log_.Add(launch.kernel->name_in_loss, issued_ + 1);
  if (absl::Status refused = issuer_.IssueLaunch(launch, queue_, priority()); !refused.ok()) {
    launch_log_.Drop(1);
    return refused;
  }
  NoteKernels();
  const Work* const only = &work;
  EndTiming({&only, 1}, start);
  return absl::OkStatus();
}

// Makes the call, unless it is skipped or has been made. Returns false if it goes on running on the
// stream's own thread.
bool Stream::StartCall(const Work& work, const LibraryCall& call) {
  if (host_work_.started() || abandoned_ || !error_.ok()) return true;
  CUstream queue = work.weight > 0 ? queue_ : nullptr;
  if (queue != nullptr) {
    call_start_ = StartTiming();
    launch_log_.Add(call.function->name, issued_ + 1);
    fences_.RecordEventIfNeeded(queue);
  }
  const auto run = [this, &call, queue, priority = priority()](bool may_block) {
    const QueuePriority scope = issuer_.Prioritize(queue, priority);
    call_outcome_ = library_calls_.Run(*call.function, call.arguments, queue, may_block);
    if (call_outcome_.ok()) call_outcome_->used.clear();
  };
  run(/*may_block=*/false);
  if (!IsWouldBlock(call_outcome_.status())) return true;

  // The library may wait for the device. With every stream fenced, the watchdog can tell that from
  // a hang.
  FenceAllStreams();
  if (queue != nullptr) fences_.RecordEventIfNeeded(queue);
  host_work_.Start(kCallingLibrary, [run] {
    run(/*may_block=*/true);
    return absl::OkStatus();
  });
  return false;
}

absl::Status Stream::FinishCall(const Work& work, const LibraryCall& call) {
  if (host_work_.started()) host_work_.TakeResult().IgnoreError();
  Count(channel_.status().library_calls, 1);
  if (work.weight > 0) {
    fences_.NoteWork(work.weight);
    NoteKernels();
    if (kernel_time_limit_ms_ != 0)
      timed_launches_.Add(call.function->name, call_start_, issued_ + 1);
  }
  if (call.reply == nullptr)
    return call_outcome_.ok() ? StatusOf(*call.function, *call_outcome_) : call_outcome_.status();
  Count(channel_.status().library_replies, 1);
  if (call_outcome_.ok()) {
    call.reply->Store(EncodeReply(*call_outcome_));
  } else {
    call.reply->Store(call_outcome_.status());
  }
  return absl::OkStatus();
}

// Fences alone cannot tell one long kernel from many short ones, a long copy, or a wait for an
// event. So under a time limit, each kernel goes between two progress writes.
uint64_t Stream::StartTiming() {
  return kernel_time_limit_ms_ != 0 ? fences_.WriteProgress(queue_, issued_) : 0;
}

// The steps are all launches, as no other work is batched where each kernel is marked.
void Stream::EndTiming(std::span<const Work* const> steps, uint64_t start) {
  if (!marks_each_kernel_) return;
  if (kernel_time_limit_ms_ != 0) {
    uint64_t end = issued_;
    for (const Work* step : steps) {
      timed_launches_.Add(step->As<Launch>()->kernel->info.name().name(), start, ++end);
      start = end;
    }
  }
  MarkProgress(issued_ + steps.size());
}

bool Stream::Observe() {
  if (!fences_.Observe()) return false;
  if (kernel_time_limit_ms_ != 0) timed_launches_.Forget(reached());
  if (queue_ != nullptr && !uses_device()) {
    queues_.Return(std::exchange(queue_, nullptr));
  }
  return true;
}

void Stream::PrepareToSleep() {
  if (!fences_.any_pending()) AddFence();
  fences_.Watch(queue_);
}

}  // namespace outboard::worker

#include "server/worker/requests/worker.h"

#include <functional>
#include <thread>

#include "proto/base/device_window.h"
#include "proto/base/host.h"
#include "proto/base/text.h"
#include "proto/rules/protocol.h"
#include "proto/rules/requests.h"
#include "server/worker/driver/device.h"
#include "server/worker/memory/address_space.h"
#include "server/worker/requests/suspects.h"

namespace outboard::worker {
namespace {

using Request = wire::WorkerRequest;

constexpr ActivityKind kLeaving = {"taking a session apart"};
constexpr ActivityKind kAskingForFreeMemory = {"asking for the free memory"};
constexpr ActivityKind kAsking = {"putting a question to the driver"};
constexpr ActivityKind kLimiting = {"setting a limit"};
constexpr ActivityKind kFlushing = {"printing what kernels wrote"};
constexpr ActivityKind kAllocating = {"allocating memory"};
constexpr ActivityKind kPinning = {
    .what = "pinning host memory", .slow = true, .holds_up_others = true};

const ActivityKind& ActivityOf(const Request::Allocate& request) {
  if (request.from_host()) return kMovingSession;
  constexpr uint64_t kSlowToPin = 1 * kGiB;  // Pinning takes under a millisecond for each MiB.
  const bool is_slow = request.kind() == v1::MEMORY_KIND_HOST && request.size() > kSlowToPin;
  return is_slow ? kPinning : kAllocating;
}

}  // namespace

void Worker::Serve() {
  while (const SharedCall call = control_.Receive()) Dispatch(call);
}

// The table of requests: the handler of each, and the thread that runs it.
void Worker::Dispatch(const SharedCall& call) {
  const Request& request = call->request;
  Member* const member = FindMember(request.member());
  if (member == nullptr && rules::TraitsOf(request).needs_member) {
    return control_.Answer(*call, absl::AbortedError("the session has left its worker"));
  }
  const auto answer = [&](absl::Status (Worker::*handler)(Call&)) {
    return [this, call, handler] { control_.Answer(*call, (this->*handler)(*call)); };
  };
  switch (request.kind_case()) {
    case Request::kProbe:
      return driver_thread_.Post(kStartingDriver, answer(&Worker::Probe));
    case Request::kStart:
      return driver_thread_.Post(kStartingDriver, answer(&Worker::Start));
    case Request::kGetFreeMemory:
      return driver_thread_.Post(kAskingForFreeMemory, answer(&Worker::GetFreeMemory));
    case Request::kTakePulse:
      return answer(&Worker::TakePulse)();
    case Request::kOpen:
      return AddMember(call);
    case Request::kLeave:
      return RemoveMember(member, request);
    case Request::kAllocate:
      return member->OnMemoryThread(ActivityOf(request.allocate()), call, &Member::Allocate);
    case Request::kFree:
      return member->AtOnce(call, &Member::Free);
    case Request::kCreateObject:
      return member->OnModuleThread(call, &Member::CreateObject);
    case Request::kReleaseObject:
      return member->OnModuleThread(call, &Member::ReleaseObject);
    case Request::kLoadModule:
      return member->OnModuleThread(call, &Member::LoadModule);
    case Request::kSaveGlobals:
      return member->OnMemoryThread(kSavingGlobals, call, &Member::SaveGlobals);
    case Request::kUnloadModule:
      return member->AtOnce(call, &Member::UnloadModule);
    case Request::kListKernels:
      return member->OnModuleThread(call, &Member::ListKernels);
    case Request::kGetKernel:
      return member->OnModuleThread(call, &Member::GetKernel);
    case Request::kGetGlobal:
      return member->OnModuleThread(call, &Member::GetGlobal);
    case Request::kSetKernelAttribute:
      return member->OnExecutor(call, &Member::SetKernelAttribute);
    case Request::kLink:
      return member->OnModuleThread(call, &Member::Link);
    case Request::kAddSequence:
      return member->OnExecutor(call, &Member::AddSequence);
    case Request::kRemoveSequence:
      return member->OnExecutor(call, &Member::RemoveSequence);
    case Request::kUseLibrary:
      return member->AtOnce(call, &Member::UseLibrary);
    case Request::kGetElapsedTime:
      return member->OnExecutor(call, &Member::GetElapsedTime);
    case Request::kSetLimit:
      // Kernels that are queued already get the stack and the heap that they were launched with.
      return member->AfterQueuedWork(kLimiting, call, &Member::SetLimit);
    case Request::kFlushOutput:
      return member->OnMemoryThread(kFlushing, call, &Member::FlushOutput);
    case Request::kPark:
      return member->Park(call);
    case Request::kCopyToHost:
      return member->OnMemoryThread(kMovingSession, call, &Member::CopyToHost);
    case Request::kUnmapDeviceMemory:
      return member->OnMemoryThread(kMovingSession, call, &Member::UnmapDeviceMemory);
    case Request::kCheckpointContext:
      return member->OnMemoryThread(kMovingSession, call, &Member::CheckpointContext);
    case Request::kRestoreContext:
      return member->OnMemoryThread(kMovingSession, call, &Member::RestoreContext);
    case Request::kUnpark:
      return member->AtOnce(call, &Member::Unpark);
    case Request::kInquire:
      return DispatchQuestion(*member, call);
    case Request::KIND_NOT_SET:
      break;
  }
  control_.Answer(*call, absl::InternalError("the request is not a member's"));
}

void Worker::DispatchQuestion(Member& member, const SharedCall& call) {
  switch (call->request.inquire().kind_case()) {
    case v1::InquireRequest::kFreeMemory:
      return member.OnMemoryThread(kAsking, call, &Member::InquireFreeMemory);
    case v1::InquireRequest::kLimit:
      return member.OnMemoryThread(kAsking, call, &Member::InquireLimit);
    case v1::InquireRequest::kOccupancy:
      // Only the executor knows that a kernel is still loaded.
      return member.OnExecutor(call, &Member::InquireOccupancy);
    case v1::InquireRequest::kTensorMap:
      return member.OnMemoryThread(kAsking, call, &Member::InquireTensorMap);
    case v1::InquireRequest::kLibraries:
      return member.OnModuleThread(call, &Member::InquireLibraries);
    case v1::InquireRequest::KIND_NOT_SET:
      break;
  }
  control_.Answer(*call, absl::UnimplementedError("this server does not know the question"));
}

// Only the thread that reads requests makes a member leave, so it can use the pointer until then.
Member* Worker::FindMember(uint64_t id) {
  const MutexLock lock(members_mutex_);
  const auto found = members_.find(id);
  return found == members_.end() || found->second.leaving ? nullptr : found->second.member.get();
}

void Worker::AddMember(const SharedCall& open) {
  std::unique_ptr<Member> member;
  absl::Status started =
      sandbox_ ? sandbox_->ConfineToUser(open->request.open()) : absl::OkStatus();
  if (started.ok())
    started = TryThreadStart([&] { member = std::make_unique<Member>(*resources_); });
  if (!started.ok()) return control_.Answer(*open, started);
  Member& added = *member;
  {
    const MutexLock lock(members_mutex_);
    members_[open->request.member()].member = std::move(member);
  }
  added.OnMemoryThread(kStartingDriver, open, &Member::Open);
}

void Worker::RemoveMember(Member* member, const Request& request) {
  if (member == nullptr) {
    control_.SendReleased(request.leave().device_memory_id());
    return control_.SendReleased(request.leave().rest_id());
  }
  const MutexLock lock(members_mutex_);
  members_[request.member()].leaving = true;
  const auto leave = [this, member, request] {
    member->Leave(request.leave());
    MutexLock removing(members_mutex_);
    auto entry = members_.extract(request.member());
    removing.unlock();
    entry = {};
    control_.SendReleased(request.leave().rest_id());
  };
  // The thread is never joined, as it may wait for a kernel that does not end. That is safe because
  // the Worker is never destroyed.
  if (TryThreadStart([&] { std::thread(leave).detach(); }).ok()) return;
  // If no thread can be started, members leave one after another.
  driver_thread_.Post(kLeaving, [this, leave] {
    driver_thread_.activity().End();  // The member reports its own activities.
    leave();
  });
}

bool Worker::AwaitWorkInFlight(Duration within) {
  std::map<uint64_t, std::vector<ipc::Mark>> work;
  MutexLock lock(members_mutex_);
  for (const auto& [id, entry] : members_) {
    if (const Executor* executor = entry.member->executor()) work[id] = executor->InFlight();
  }
  for (const Time deadline = In(within);;) {
    std::erase_if(work, [&](const auto& item) ABSL_EXCLUSIVE_LOCKS_REQUIRED(members_mutex_) {
      const auto found = members_.find(item.first);
      return found == members_.end() || found->second.member->executor()->IsPast(item.second);
    });
    if (work.empty() || HasPassed(deadline)) return work.empty();
    lock.unlock();
    std::this_thread::sleep_for(std::min<Duration>(within / 20, std::chrono::microseconds(500)));
    lock.lock();
  }
}

// The members of a group are one user's, so each may learn the names of the others' kernels.
void Worker::ReportLoss(v1::Loss loss, bool on_device) {
  if (on_device) {
    std::vector<std::vector<const char*>> by_stream;
    const MutexLock lock(members_mutex_);  // The names last only as long as their member.
    for (const auto& [id, entry] : members_) {
      if (const Executor* executor = entry.member->executor()) executor->AddSuspects(by_stream);
    }
    NameSuspects(by_stream, loss);
  }
  control_.SendLoss(loss);
}

absl::Status Worker::Probe(Call& call) {
  call.reply.set_protocol(rules::kWorkerProtocol);
  wire::WorkerReply::Probed& probed = *call.reply.mutable_probed();
  ASSIGN_OR_RETURN(const Driver driver,
                   Driver::Load(call.request.probe().driver(), *probed.mutable_driver()));
  for (int error = 0; error <= CUDA_ERROR_UNKNOWN; ++error) {
    const char* text = nullptr;
    if (driver.cuGetErrorString(static_cast<CUresult>(error), &text) == CUDA_SUCCESS &&
        text != nullptr) {
      (*probed.mutable_driver()->mutable_error_texts())[error] = OneLine(text);
    }
  }
  int count = 0;
  RETURN_IF_ERROR(OUTBOARD_CU(driver, cuDeviceGetCount(&count)));
  if (count == 0) return absl::UnavailableError("it finds no device");
  for (int index = 0; index < count; ++index) {
    ASSIGN_OR_RETURN(*probed.add_devices(), DescribeDevice(driver, index));
  }
  return absl::OkStatus();
}

absl::Status Worker::Start(Call& call) {
  call.reply.set_protocol(rules::kWorkerProtocol);
  const Request::Start& start = call.request.start();
  RETURN_IF_ERROR(ReserveHostWindow(start.host_window()));
  SteerMappings(start.device_window().base() + start.device_window().size());
  if (sandbox_) RETURN_IF_ERROR(sandbox_->ConfineDriverThread(start));
  v1::Driver report;
  ASSIGN_OR_RETURN(const Driver driver, Driver::Load(start.driver(), report));
  ASSIGN_OR_RETURN(context_, Context::Create(driver, static_cast<int>(start.device()),
                                             std::bind_front(&Worker::ReportLoss, this)));
  ASSIGN_OR_RETURN(memory_, Memory::Create(*context_, start.device_window()));
  queues_.emplace(context_->work_queues(), start.shared());
  libraries_.emplace(
      std::vector<std::string>(start.library_path().begin(), start.library_path().end()));
  library_memory_.emplace(*context_);
  own_kernels_.emplace(*context_);
  // Modules' globals lie in the driver's part, which follows the part for buffers.
  const std::array<AddressRange, 2> windows = {
      {{start.device_window().base(), start.device_window().size() + kDriversPartSize},
       {start.host_window().base(), start.host_window().size()}}};
  resources_.emplace(
      WorkerResources{control_, *context_, *memory_, *queues_, combiner_, low_priority_members_,
                      *own_kernels_, *libraries_, *library_memory_, windows, start.shared(),
                      [this](Duration within) { return AwaitWorkInFlight(within); }});
  // A later load would wait for running kernels.
  own_kernels_->Get().IgnoreError();
  call.reply.mutable_started()->set_device_page_size(memory_->page_size());
  return absl::OkStatus();
}

absl::Status Worker::GetFreeMemory(Call& call) {
  ASSIGN_OR_RETURN(const uint64_t free, context_->FreeMemory());
  call.reply.set_device_bytes(free);
  return absl::OkStatus();
}

absl::Status Worker::TakePulse(Call& call) {
  wire::Pulse& pulse = *call.reply.mutable_pulse();
  const auto now = [] { return std::chrono::nanoseconds(Clock::now().time_since_epoch()).count(); };
  driver_thread_.activity().Report(pulse);
  const MutexLock lock(members_mutex_);
  pulse.set_before_ns(now());
  for (const auto& [id, entry] : members_) entry.member->Report(pulse);
  pulse.set_after_ns(now());

  for (const auto& [id, entry] : members_) {
    Executor* executor = entry.member->executor();
    if (executor == nullptr) continue;
    executor->ReportRunning(id, pulse);
    if (!pulse.device_busy()) executor->SnapshotInFlight();
  }
  if (!members_.empty() && context_->is_checking_failure()) {
    pulse.clear_device_busy();
    pulse.clear_kernels();
  }
  return absl::OkStatus();
}

}  // namespace outboard::worker

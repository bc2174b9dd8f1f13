#include "server/worker/worker.h"

#include <sys/eventfd.h>

#include "proto/ipc/message_socket.h"
#include "proto/rules/error.h"
#include "server/worker/device.h"

namespace outboard::worker {
namespace {

using Request = wire::WorkerRequest;

constexpr Step kStarting = {"starting the driver", false};
constexpr Step kAllocating = {"allocating memory", false};
constexpr Step kPinning = {"pinning host memory", true};
constexpr Step kLoading = {"loading a module", true};
constexpr Step kFlushing = {"printing what kernels wrote", false};
constexpr Step kReleasing = {"releasing memory or a module", false};

// Pinning takes under a millisecond for each MiB.
constexpr uint64_t kSlowToPin = 1 * kGiB;

absl::StatusOr<int> OnlyDescriptor(const std::vector<ipc::UniqueFd>& descriptors) {
  if (descriptors.size() == 1) return descriptors[0].get();
  return absl::ResourceExhaustedError("the worker has run out of descriptors");
}

}  // namespace

void Worker::Serve() {
  ipc::MessageReader reader(control_socket_, ipc::kMaxMessageSize);
  for (;;) {
    const auto call = std::make_shared<Call>();
    if (!reader.Receive(call->request, &call->descriptors, kNever).ok()) return;
    Dispatch(call);
  }
}

void Worker::Dispatch(const std::shared_ptr<Call>& call) {
  const auto answer = [&](Handler handler) {
    return [this, call, handler] { Answer(*call, handler); };
  };
  const Request& request = call->request;
  switch (request.kind_case()) {
    case Request::kProbe:
      return memory_lane_.Post(kStarting, answer(&Worker::Probe));
    case Request::kStart:
      return memory_lane_.Post(kStarting, answer(&Worker::Start));
    case Request::kOpen:
      return memory_lane_.Post(kStarting, answer(&Worker::Open));
    case Request::kAllocate: {
      const bool slow = request.allocate().kind() == v1::MEMORY_KIND_HOST &&
                        request.allocate().size() > kSlowToPin;
      return memory_lane_.Post(slow ? kPinning : kAllocating, answer(&Worker::Allocate));
    }
    case Request::kLoadModule:
      return module_lane_.Post(kLoading, answer(&Worker::LoadModule));
    case Request::kListKernels:
      return module_lane_.Post(kLoading, answer(&Worker::ListKernels));
    case Request::kGetKernel:
      return module_lane_.Post(kLoading, answer(&Worker::GetKernel));
    case Request::kGetGlobal:
      return module_lane_.Post(kLoading, answer(&Worker::GetGlobal));
    case Request::kGetElapsedTime:
      return executor_->Post(answer(&Worker::GetElapsedTime));
    case Request::kFlushOutput:
      return memory_lane_.Post(kFlushing, answer(&Worker::FlushOutput));
    case Request::kFree:
      return Answer(*call, &Worker::Free);
    case Request::kUnloadModule:
      return Answer(*call, &Worker::UnloadModule);
    case Request::kTakePulse:
    case Request::KIND_NOT_SET:
      return Answer(*call, &Worker::TakePulse);
  }
}

void Worker::Answer(Call& call, Handler handler) {
  rules::SetError(call.reply, (this->*handler)(call));
  call.reply.set_id(call.request.id());
  Send(call.reply, call.reply_descriptor.get());
}

void Worker::Send(const wire::WorkerReply& reply, int descriptor) {
  const std::lock_guard lock(send_mutex_);
  const std::span descriptors(&descriptor, descriptor >= 0 ? 1 : 0);
  const absl::Status sent = ipc::SendMessage(control_socket_, reply, descriptors, kNever);
  if (sent.ok()) return;
  // The supervisor would wait for this reply for ever.
  dprintf(STDERR_FILENO, "cannot answer the supervisor: %s\n", sent.ToString().c_str());
  _exit(1);
}

absl::Status Worker::Probe(Call& call) {
  wire::WorkerReply::Probed& probed = *call.reply.mutable_probed();
  ASSIGN_OR_RETURN(const Driver driver,
                   Driver::Load(call.request.probe().driver(), *probed.mutable_driver()));
  int count = 0;
  RETURN_IF_ERROR(OUTBOARD_CU(driver, cuDeviceGetCount(&count)));
  if (count == 0) return absl::UnavailableError("it finds no device");
  for (int index = 0; index < count; ++index) {
    ASSIGN_OR_RETURN(*probed.add_devices(), DescribeDevice(driver, index));
  }
  return absl::OkStatus();
}

absl::Status Worker::Start(Call& call) {
  const Request::Start& start = call.request.start();
  RETURN_IF_ERROR(ReserveHostWindow(start.host_window()));
  v1::Driver report;
  ASSIGN_OR_RETURN(const Driver driver, Driver::Load(start.driver(), report));
  const auto report_loss = [this](const v1::Loss& loss) {
    wire::WorkerReply last_word;
    *last_word.mutable_loss() = loss;
    Send(last_word);
  };
  ASSIGN_OR_RETURN(context_,
                   Context::Create(driver, static_cast<int>(start.device()), report_loss));
  ASSIGN_OR_RETURN(memory_, Memory::Create(*context_, start.device_window()));
  modules_.emplace(*context_);
  module_lane_.Post(kStarting, [this] { context_->MakeCurrent(); });
  call.reply.mutable_started()->set_device_page_size(memory_->page_size());
  return absl::OkStatus();
}

absl::Status Worker::Open(Call& call) {
  ASSIGN_OR_RETURN(ipc::Consumer channel, ipc::Consumer::Create(std::move(call.descriptors)));
  ASSIGN_OR_RETURN(ipc::UniqueFd wakeup,
                   ipc::Own(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK), "cannot make an eventfd"));
  executor_.emplace(*context_, std::move(channel), std::move(wakeup),
                    call.request.open().time_kernels());
  has_executor_.store(true);
  return absl::OkStatus();
}

absl::Status Worker::Allocate(Call& call) {
  const Request::Allocate& request = call.request.allocate();
  Memory::Mapped buffer;
  if (request.kind() == v1::MEMORY_KIND_HOST) {
    ASSIGN_OR_RETURN(const int memory, OnlyDescriptor(call.descriptors));
    ASSIGN_OR_RETURN(buffer, memory_->MapHost(request, memory));
  } else if (request.exists()) {
    ASSIGN_OR_RETURN(const int memory, OnlyDescriptor(call.descriptors));
    ASSIGN_OR_RETURN(buffer, memory_->ImportDevice(request, memory));
  } else {
    ASSIGN_OR_RETURN(buffer, memory_->CreateDevice(request, call.reply_descriptor));
  }
  executor_->Post([this, buffer] { executor_->catalog().AddBuffer(buffer); });
  v1::Buffer& reply = *call.reply.mutable_buffer();
  reply.set_address(buffer.region.address);
  reply.set_size(buffer.region.size);
  reply.set_kernels_can_use(buffer.region.kernels_can_use);
  return absl::OkStatus();
}

// For the executor's thread. It gives the request `id` its second answer in the end.
void Worker::ReleaseAfterWork(uint64_t id, bool stalls_context, std::function<void()> release) {
  const auto finish = [this, id, release = std::move(release)] {
    release();
    wire::WorkerReply reply;
    reply.set_id(id);
    reply.mutable_released();
    Send(reply);
  };
  executor_->AfterAcceptedWork(stalls_context, [this, stalls_context, finish] {
    // Only on this thread can it be sure that no kernel starts before it is done.
    if (stalls_context && executor_->idle()) return finish();
    (stalls_context ? module_lane_ : memory_lane_).Post(kReleasing, finish);
  });
}

absl::Status Worker::Free(Call& call) {
  executor_->Post([this, id = call.request.id(), address = call.request.free().address()] {
    const Memory::Mapped buffer = executor_->catalog().RemoveBuffer(address);
    ReleaseAfterWork(id, buffer.pinned, [this, buffer] { memory_->Unmap(buffer); });
  });
  return absl::OkStatus();
}

absl::Status Worker::LoadModule(Call& call) {
  const Request::LoadModule& request = call.request.load_module();
  ASSIGN_OR_RETURN(const int memory, OnlyDescriptor(call.descriptors));
  ASSIGN_OR_RETURN(const ipc::Mapping image,
                   ipc::Mapping::Create(memory, request.size(), ipc::Mapping::Access::kRead));
  RETURN_IF_ERROR(modules_->Load(request, {image.data(), image.size()},
                                 *call.reply.mutable_loaded()->mutable_log()));
  executor_->Post([this, module = request.module()] { executor_->catalog().AddModule(module); });
  return absl::OkStatus();
}

absl::Status Worker::UnloadModule(Call& call) {
  const uint64_t module = call.request.unload_module().module();
  executor_->Post([this, module] { executor_->catalog().RemoveModule(module); });
  // Look-ups that came earlier finish first.
  module_lane_.Post(kReleasing, [this, id = call.request.id(), module] {
    executor_->Post([this, id, unload = modules_->Remove(module)] {
      ReleaseAfterWork(id, /*stalls_context=*/true, unload);
    });
  });
  return absl::OkStatus();
}

absl::Status Worker::ListKernels(Call& call) {
  const Request::ListKernels& request = call.request.list_kernels();
  ASSIGN_OR_RETURN(*call.reply.mutable_kernels(),
                   modules_->ListKernels(request.module(), request.skip()));
  return absl::OkStatus();
}

absl::Status Worker::GetKernel(Call& call) {
  const Request::Lookup& request = call.request.get_kernel();
  ASSIGN_OR_RETURN(Kernel * kernel, modules_->GetKernel(request));
  *call.reply.mutable_kernel() = kernel->info;
  executor_->Post([this, module = request.module(), kernel] {
    executor_->catalog().AddKernel(module, kernel);
  });
  return absl::OkStatus();
}

absl::Status Worker::GetGlobal(Call& call) {
  const Request::Lookup& request = call.request.get_global();
  ASSIGN_OR_RETURN(*call.reply.mutable_global(), modules_->GetGlobal(request));
  executor_->Post([this, module = request.module(), global = call.reply.global()] {
    executor_->catalog().AddGlobal(module, global);
  });
  return absl::OkStatus();
}

absl::Status Worker::GetElapsedTime(Call& call) {
  const Request::GetElapsedTime& request = call.request.get_elapsed_time();
  ASSIGN_OR_RETURN(const float milliseconds,
                   executor_->ElapsedMilliseconds(request.start_event(), request.end_event()));
  call.reply.set_milliseconds(milliseconds);
  return absl::OkStatus();
}

absl::Status Worker::FlushOutput(Call& call) {
  call.reply.mutable_flushed();
  return context_->FlushOutput();
}

absl::Status Worker::TakePulse(Call& call) {
  wire::Pulse& pulse = *call.reply.mutable_pulse();
  memory_lane_.activity().Report(pulse);
  module_lane_.activity().Report(pulse);
  const auto now = [] { return std::chrono::nanoseconds(Clock::now().time_since_epoch()).count(); };
  pulse.set_before_ns(now());
  if (has_executor_.load()) executor_->Report(pulse);
  pulse.set_after_ns(now());
  return absl::OkStatus();
}

}  // namespace outboard::worker

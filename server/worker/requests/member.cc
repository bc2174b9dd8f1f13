#include "server/worker/requests/member.h"

#include <sys/eventfd.h>

#include <future>

#include "server/worker/modules/jit.h"
#include "server/worker/requests/inquiries.h"

namespace outboard::worker {
namespace {

using Request = wire::WorkerRequest;

constexpr ActivityKind kLoading = {
    .what = "loading a module", .slow = true, .holds_up_others = true};
constexpr ActivityKind kReleasing = {"releasing memory or a module"};

absl::StatusOr<int> OnlyDescriptor(const std::vector<ipc::UniqueFd>& descriptors) {
  if (descriptors.size() == 1) return descriptors[0].get();
  return absl::ResourceExhaustedError("the worker has run out of descriptors");
}

absl::Status AnswerWithNumber(Call& call, const absl::StatusOr<uint64_t>& number) {
  if (number.ok()) call.reply.mutable_answer()->set_number(*number);
  return number.status();
}

// Gives `post` a task to queue on some thread, and waits until that thread has run it.
template <typename Post>
void AwaitTask(Post post) {
  const auto done = std::make_shared<std::promise<void>>();
  post([done] { done->set_value(); });
  done->get_future().wait();
}

void Drain(TaskThread& thread) {
  AwaitTask([&](const auto& task) { thread.Post(kReleasing, task); });
}

}  // namespace

Member::Member(const WorkerResources& resources)
    : resources_(resources),
      idle_waiter_(resources.shared ? resources.is_device_idle : nullptr),
      modules_(resources.context,
               [this] { idle_waiter_.AwaitBeforeLoad(module_thread_.activity()); }),
      saved_globals_(resources.context),
      library_calls_(resources.context, resources.libraries, resources.library_memory,
                     resources.windows) {
  for (TaskThread* thread : {&memory_thread_, &module_thread_}) {
    thread->Post(kStartingDriver, [this] { resources_.context.MakeCurrent(); });
  }
}

void Member::AtOnce(const SharedCall& call, Handler handler) {
  resources_.control.Answer(*call, (this->*handler)(*call));
}

void Member::OnMemoryThread(const ActivityKind& activity, const SharedCall& call, Handler handler) {
  memory_thread_.Post(activity, [=, this] { AtOnce(call, handler); });
}

void Member::OnModuleThread(const SharedCall& call, Handler handler) {
  module_thread_.Post(kLoading,
                      [=, this] { idle_waiter_.RunLoad([&] { AtOnce(call, handler); }); });
}

void Member::OnExecutor(const SharedCall& call, Handler handler) {
  executor_->Post([=, this] { AtOnce(call, handler); });
}

void Member::AfterQueuedWork(const ActivityKind& activity, const SharedCall& call,
                             Handler handler) {
  const auto run = [this, &activity, call, handler] {
    module_thread_.Post(activity, [=, this] { AtOnce(call, handler); });
  };
  executor_->Post([this, run] { executor_->AfterAcceptedWork(/*stalls_context=*/false, run); });
}

void Member::Report(wire::Pulse& pulse) {
  memory_thread_.activity().Report(pulse);
  module_thread_.activity().Report(pulse);
  leaving_.Report(pulse);
  if (Executor* ready = executor()) ready->Report(pulse);
}

void Member::AwaitAcceptedWork() {
  AwaitTask([&](const auto& task) {
    executor_->Post([this, task] { executor_->AfterAcceptedWork(/*stalls_context=*/false, task); });
  });
}

void Member::Leave(const Request::Leave& request) {
  const Time give_up_at = In(kIdleTimeout);
  Drain(memory_thread_);
  std::vector<MappedBuffer> buffers;
  if (executor_.has_value()) {
    executor_->Post([&] { buffers = executor_->Abandon(); });
    AwaitAcceptedWork();
  }
  if (has_low_priority_) --resources_.low_priority_members;
  const auto unmap = [&](bool pinned) {
    for (const MappedBuffer& buffer : buffers) {
      leaving_.Begin(kReleasing);
      if (buffer.pinned == pinned) resources_.memory.Unmap(buffer);
    }
    leaving_.End();
  };
  leaving_.Begin(kReleasing);
  resources_.context.MakeCurrent();
  unmap(/*pinned=*/false);
  resources_.control.SendReleased(request.device_memory_id());

  // An unload that is under way goes from the module thread to the executor and back.
  Drain(module_thread_);
  if (executor_.has_value()) AwaitAcceptedWork();
  Drain(module_thread_);
  Drain(memory_thread_);
  // Pinned memory and modules are released last, because releasing them waits for all kernels.
  leaving_.Begin(kReleasing);
  idle_waiter_.Await(leaving_, give_up_at);
  unmap(/*pinned=*/true);
  DestroyObjects();
  leaving_.Begin(kReleasing);
  if (executor_.has_value()) executor_->DestroyRetiredGraphs();
  leaving_.Begin(kReleasing);
  library_calls_.Release();
  for (const uint64_t module : modules_.ids()) {
    leaving_.Begin(kReleasing);
    modules_.Remove(module)();
  }
  leaving_.Begin(kReleasing);
  if (executor_.has_value()) executor_->UnpinChannel();
  leaving_.End();
}

absl::Status Member::Open(Call& call) {
  const Request::Open& request = call.request.open();
  ASSIGN_OR_RETURN(ipc::Consumer channel, ipc::Consumer::Create(std::move(call.descriptors)));
  ASSIGN_OR_RETURN(ipc::UniqueFd wakeup,
                   ipc::Own(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK), "cannot make an eventfd"));
  Executor::Options options{
      request.kernel_time_limit_ms(),
      {.enabled = !request.no_batching(), .is_device_idle = resources_.is_device_idle},
      resources_.shared,
      request.check(),
      std::chrono::microseconds(request.stay_awake_us()),
      request.stay_awake_cores()};
  options.launches.own_kernels = resources_.own_kernels.Get().value_or(nullptr);
  options.launches.marks_each_launch = resources_.shared || options.kernel_time_limit_ms != 0;
  ASSIGN_OR_RETURN(options.launches.highest_priority,
                   resources_.context.PriorityFor(v1::PRIORITY_HIGH));
  if (resources_.shared) {
    options.launches.combiner = &resources_.combiner;
    ASSIGN_OR_RETURN(options.launches.priority, resources_.context.PriorityFor(request.priority()));
    has_low_priority_ = request.priority() == v1::PRIORITY_LOW;
    if (has_low_priority_) {
      ++resources_.low_priority_members;
    } else if (request.priority() != v1::PRIORITY_HIGH) {
      options.members_below = &resources_.low_priority_members;
    }
  }
  std::atomic<uint64_t>& library_bytes = channel.status().library_bytes;
  return TryThreadStart([&] {
    ready_executor_ =
        &executor_.emplace(resources_.context, resources_.queues, resources_.memory.mappings(),
                           library_calls_, std::move(channel), std::move(wakeup), options);
    library_calls_.ReportMemoryIn(library_bytes);
  });
}

absl::Status Member::Allocate(Call& call) {
  const Request::Allocate& request = call.request.allocate();
  MappedBuffer buffer;
  if (request.kind() == v1::MEMORY_KIND_HOST) {
    ASSIGN_OR_RETURN(const int memory, OnlyDescriptor(call.descriptors));
    ASSIGN_OR_RETURN(buffer, resources_.memory.MapHost(request, memory));
  } else if (request.exists()) {
    ASSIGN_OR_RETURN(const int memory, OnlyDescriptor(call.descriptors));
    ASSIGN_OR_RETURN(buffer,
                     resources_.memory.ImportDevice(request, executor_->mapping_user(), memory));
  } else {
    ASSIGN_OR_RETURN(buffer,
                     resources_.memory.CreateDevice(request, executor_->mapping_user(),
                                                    call.reply_descriptor, call.descriptors));
  }
  if (!request.again())
    executor_->Post([this, buffer] { executor_->resolver().AddBuffer(buffer); });
  v1::Buffer& reply = *call.reply.mutable_buffer();
  reply.set_address(buffer.region.address);
  reply.set_size(buffer.region.size);
  reply.set_kernels_can_use(buffer.region.kernels_can_use);
  return absl::OkStatus();
}

// For the executor's thread. Runs `release` once the accepted work is done, and then gives the
// request `id` its second answer.
void Member::ReleaseAfterWork(uint64_t id, bool stalls_context, std::function<void()> release) {
  const auto finish = [this, id, release = std::move(release)] {
    release();
    resources_.control.SendReleased(id);
  };
  const bool alone = !resources_.shared;
  const Time give_up_at = In(kIdleTimeout);
  executor_->AfterAcceptedWork(stalls_context && alone, [=, this] {
    if (!stalls_context) return memory_thread_.Post(kReleasing, finish);
    // Only the executor's own thread can be sure that no kernel starts during the release.
    if (alone && executor_->idle()) return finish();
    module_thread_.Post(kReleasing, [=, this] {
      idle_waiter_.Await(module_thread_.activity(), give_up_at);
      finish();
    });
  });
}

absl::Status Member::Free(Call& call) {
  executor_->Post([this, id = call.request.id(), address = call.request.free().address()] {
    const MappedBuffer buffer = executor_->resolver().RemoveBuffer(address);
    ReleaseAfterWork(id, buffer.pinned, [this, buffer] { resources_.memory.Unmap(buffer); });
  });
  return absl::OkStatus();
}

absl::Status Member::LoadModule(Call& call) {
  const Request::LoadModule& request = call.request.load_module();
  ASSIGN_OR_RETURN(const int memory, OnlyDescriptor(call.descriptors));
  ASSIGN_OR_RETURN(const ipc::Mapping image,
                   ipc::Mapping::Create(memory, request.size(), ipc::Mapping::Access::kRead));
  ASSIGN_OR_RETURN(const uint64_t device_bytes,
                   modules_.Load(request, {image.data(), image.size()},
                                 *call.reply.mutable_loaded()->mutable_log()));
  if (absl::Status prepared = PrepareToSave(call); !prepared.ok()) {
    modules_.Remove(request.module())();
    return WithContext(prepared, "cannot load " + request.name());
  }
  call.reply.set_device_bytes(device_bytes);
  for (const std::string& name : modules_.ManagedVariablesOf(request.module()))
    call.reply.mutable_loaded()->add_managed_variables(name);
  std::vector<Kernel*> kernels = modules_.GetKernelsIfFew(request.module());
  std::erase_if(kernels, [&](const Kernel* kernel) {
    return kernel->info.local_bytes() > request.max_local_bytes();
  });
  for (const Kernel* kernel : kernels) *call.reply.mutable_loaded()->add_kernels() = kernel->info;
  executor_->Post([this, module = request.module(), kernels] {
    executor_->resolver().AddModule(module);
    for (Kernel* kernel : kernels) executor_->resolver().AddKernel(module, kernel);
  });
  return absl::OkStatus();
}

absl::Status Member::PrepareToSave(Call& call) {
  const uint64_t module = call.request.load_module().module();
  ASSIGN_OR_RETURN(Modules::State state, modules_.FindState(module));
  call.reply.mutable_loaded()->set_unsaved(state.unsaved);
  if (state.saved.empty()) return absl::OkStatus();
  RETURN_IF_ERROR(resources_.own_kernels.Get().status());  // The load has stalled anyway.
  for (const Variable& variable : state.saved) {
    call.reply.set_slots_needed(call.reply.slots_needed() + variable.words());
    call.reply.add_saved_addresses(variable.address);
  }
  memory_thread_.Post(kSavingGlobals, [this, module, variables = std::move(state.saved)] {
    saved_globals_.Add(module, variables);
  });
  return absl::OkStatus();
}

absl::Status Member::SaveGlobals(Call& call) {
  const Request::SaveGlobals& request = call.request.save_globals();
  const std::span old_addresses(request.old_addresses().data(), request.old_addresses().size());
  const rules::GlobalsStore store{request.slots().store_address(), request.slots().store_size()};
  ASSIGN_OR_RETURN(
      const Slots slots,
      saved_globals_.Attach(request.module(), store, request.slots().first(), old_addresses));
  ASSIGN_OR_RETURN(OwnKernels::Loaded* const kernels, resources_.own_kernels.Get());
  executor_->Post([this, module = request.module(), slots, kernels] {
    executor_->saves().Add(module, slots, *kernels);
  });
  return absl::OkStatus();
}

absl::Status Member::UnloadModule(Call& call) {
  const uint64_t module = call.request.unload_module().module();
  executor_->Post([this, module] { executor_->RemoveModule(module); });
  memory_thread_.Post(kReleasing, [this, id = call.request.id(), module] {
    saved_globals_.Remove(module);
    // Look-ups that came earlier finish first.
    module_thread_.Post(kReleasing, [=, this] { UnloadAfterWork(id, module); });
  });
  return absl::OkStatus();
}

void Member::UnloadAfterWork(uint64_t request, uint64_t module) {
  executor_->Post([this, request, unload = modules_.Remove(module)] {
    ReleaseAfterWork(request, /*stalls_context=*/true, [this, unload] {
      executor_->DestroyRetiredGraphs();
      unload();
    });
  });
}

absl::Status Member::ListKernels(Call& call) {
  const Request::ListKernels& request = call.request.list_kernels();
  ASSIGN_OR_RETURN(*call.reply.mutable_kernels(),
                   modules_.ListKernels(request.module(), request.skip()));
  return absl::OkStatus();
}

absl::Status Member::GetKernel(Call& call) {
  const Request::Lookup& request = call.request.get_kernel();
  ASSIGN_OR_RETURN(Kernel * kernel, modules_.GetKernel(request));
  *call.reply.mutable_kernel() = kernel->info;
  if (kernel->info.local_bytes() > request.max_local_bytes()) return absl::OkStatus();
  executor_->Post([this, module = request.module(), kernel] {
    executor_->resolver().AddKernel(module, kernel);
  });
  return absl::OkStatus();
}

absl::Status Member::GetGlobal(Call& call) {
  const Request::Lookup& request = call.request.get_global();
  ASSIGN_OR_RETURN(*call.reply.mutable_global(), modules_.GetGlobal(request));
  executor_->Post([this, module = request.module(), global = call.reply.global()] {
    executor_->resolver().AddGlobal(module, global);
  });
  return absl::OkStatus();
}

absl::Status Member::SetKernelAttribute(Call& call) {
  const v1::SetKernelAttributeRequest& request = call.request.set_kernel_attribute();
  return executor_->SetKernelAttribute(request.kernel(), request.attribute());
}

absl::Status Member::AddSequence(Call& call) {
  const Request::AddSequence& request = call.request.add_sequence();
  v1::CreateSequenceResponse& reply = *call.reply.mutable_sequence();
  executor_->resolver().AddSequence(request.sequence(), request.commands());
  if (!request.is_new()) return absl::OkStatus();
  ASSIGN_OR_RETURN(const bool names_a_global,
                   executor_->resolver().CheckSequence(request.sequence()));
  reply.set_ends_with_epoch(names_a_global);
  return absl::OkStatus();
}

absl::Status Member::RemoveSequence(Call& call) {
  executor_->resolver().RemoveSequence(call.request.remove_sequence());
  ReleaseAfterWork(call.request.id(), /*stalls_context=*/false, [] {});
  return absl::OkStatus();
}

absl::Status Member::Link(Call& call) {
  using Access = ipc::Mapping::Access;
  const Request::Link& request = call.request.link();
  wire::WorkerReply::Linked& reply = *call.reply.mutable_linked();
  ASSIGN_OR_RETURN(const int memory, OnlyDescriptor(call.descriptors));
  ASSIGN_OR_RETURN(const auto inputs, ipc::Mapping::Create(memory, request.size(), Access::kRead));
  ASSIGN_OR_RETURN(const std::string image,
                   worker::Link(resources_.context, request.header(),
                                {inputs.data(), inputs.size()}, *reply.mutable_log()));
  if (image.empty()) return absl::OkStatus();
  ASSIGN_OR_RETURN(call.reply_descriptor, ipc::CreateSharedMemory("outboard-linked", image.size()));
  ASSIGN_OR_RETURN(const auto output, ipc::Mapping::Create(call.reply_descriptor.get(),
                                                           image.size(), Access::kReadWrite));
  reply.set_size(image.copy(output.data(), image.size()));
  return absl::OkStatus();
}

absl::Status Member::UseLibrary(Call& call) {
  const v1::UseLibraryRequest& request = call.request.use_library();
  return library_calls_.UseFile(request.name(), request.path());
}

absl::Status Member::InquireLibraries(Call& call) {
  library_calls_.Describe(*call.reply.mutable_answer());
  return absl::OkStatus();
}

absl::Status Member::InquireFreeMemory(Call& call) {
  return AnswerWithNumber(call, resources_.context.FreeMemory());
}

absl::Status Member::InquireLimit(Call& call) {
  return AnswerWithNumber(call, GetLimit(resources_.context, call.request.inquire().limit()));
}

absl::Status Member::InquireOccupancy(Call& call) {
  const v1::InquireRequest::Occupancy& request = call.request.inquire().occupancy();
  ASSIGN_OR_RETURN(const Kernel* kernel, executor_->KernelAsLastSet(request.kernel()));
  return AnswerWithNumber(call, GetOccupancy(resources_.context, kernel->function, request));
}

absl::Status Member::InquireTensorMap(Call& call) {
  ASSIGN_OR_RETURN(*call.reply.mutable_answer()->mutable_tensor_map(),
                   EncodeTensorMap(resources_.context, call.request.inquire().tensor_map()));
  return absl::OkStatus();
}

absl::Status Member::GetElapsedTime(Call& call) {
  const Request::GetElapsedTime& request = call.request.get_elapsed_time();
  ASSIGN_OR_RETURN(const float milliseconds,
                   executor_->ElapsedMilliseconds(request.start_event(), request.end_event()));
  call.reply.set_milliseconds(milliseconds);
  return absl::OkStatus();
}

absl::Status Member::SetLimit(Call& call) {
  const Request::SetLimit& request = call.request.set_limit();
  return resources_.context.SetLimit(request.limit(), request.bytes());
}

absl::Status Member::FlushOutput(Call& call) {
  call.reply.mutable_flushed();
  return resources_.context.FlushOutput();
}

}  // namespace outboard::worker

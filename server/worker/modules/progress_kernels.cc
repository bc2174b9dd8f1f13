#include "server/worker/modules/progress_kernels.h"

#include <fstream>
#include <iterator>
#include <string>

#include "proto/base/host.h"
#include "server/worker/driver/device.h"
#include "server/worker/modules/modules.h"

namespace outboard::worker {

absl::StatusOr<ProgressKernels::Loaded*> ProgressKernels::Get() {
  const MutexLock lock(mutex_);
  if (loaded_.has_value()) return &*loaded_;
  const bool cpu = context_.device().architecture() == kCpuArchitecture;
  std::ifstream file(InstallRoot() / "share/outboard/kernels" /
                     (cpu ? "mark.cpu.so" : "mark.fatbin"));
  const std::string image(std::istreambuf_iterator<char>(file), {});
  Modules modules(context_, [] {});
  wire::WorkerRequest::LoadModule request;
  request.set_name("the worker's own kernels");
  std::string log;
  RETURN_IF_ERROR(modules.Load(request, image, log).status());
  // These kernels need a multiprocessor, and should not wait behind other kernels' blocks.
  ASSIGN_OR_RETURN(const int priority, context_.PriorityFor(v1::PRIORITY_HIGH));

  const auto find = [&](const char* name) -> absl::StatusOr<Kernel> {
    wire::WorkerRequest::Lookup lookup;
    lookup.set_name(name);
    ASSIGN_OR_RETURN(const Kernel* kernel, modules.GetKernel(lookup));
    Kernel copy = *kernel;
    copy.name_in_loss = name;  // The first name ends with `modules`.
    copy.own_priority = priority;
    return copy;
  };
  ASSIGN_OR_RETURN(Kernel mark, find("mark"));
  ASSIGN_OR_RETURN(Kernel save, find("save"));
  return &loaded_.emplace(Loaded{std::move(mark), std::move(save)});
}

}  // namespace outboard::worker

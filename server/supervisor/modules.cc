#include "server/supervisor/modules.h"

#include <unistd.h>

#include <cstring>

#include "absl/strings/str_format.h"
#include "proto/base/text.h"
#include "proto/image/image.h"
#include "proto/ipc/shared_memory.h"
#include "proto/rules/error.h"
#include "proto/rules/limits.h"

namespace outboard::supervisor {
namespace {

absl::Status CheckName(const char* what, const std::string& name, size_t limit) {
  if (name.size() <= limit) return absl::OkStatus();
  return absl::InvalidArgumentError(
      absl::StrFormat("%s has %d bytes; the limit is %d", what, name.size(), limit));
}

absl::Status NoSuchModule(uint64_t id) {
  return absl::NotFoundError(absl::StrFormat("this session has no module %d", id));
}

}  // namespace

absl::StatusOr<Upload> Upload::Begin(const v1::LoadModuleRequest::Header& header) {
  RETURN_IF_ERROR(CheckName("the module's name", header.name(), rules::kMaxModuleName));
  Upload upload;
  upload.id_ = header.module();
  upload.load_.set_name(header.name().empty() ? "the module" : OneLine(header.name()));
  upload.load_.set_size(header.size());
  *upload.load_.mutable_jit() = header.jit();
  RETURN_IF_ERROR(
      WithContext(image::CheckSize(header.size()), "cannot load " + upload.load_.name()));
  ASSIGN_OR_RETURN(upload.image_, ipc::CreateSharedMemory("outboard-module", header.size()));
  return upload;
}

absl::Status Upload::Append(std::string_view data) {
  if (data.size() > load_.size() - received_) {
    return absl::InvalidArgumentError(absl::StrFormat(
        "%s has more than the %d bytes that its header states", load_.name(), load_.size()));
  }
  while (!data.empty()) {
    const ssize_t written = write(image_.get(), data.data(), data.size());
    if (written < 0) return SystemError(errno, "the server cannot store the module");
    data.remove_prefix(written);
    received_ += written;
  }
  return absl::OkStatus();
}

absl::StatusOr<bool> Upload::Equals(const Upload& other) const {
  const uint64_t size = load_.size();
  if (size != other.load_.size() ||
      load_.jit().SerializeAsString() != other.load_.jit().SerializeAsString()) {
    return false;
  }
  constexpr auto kRead = ipc::Mapping::Access::kRead;
  ASSIGN_OR_RETURN(const auto ours, ipc::Mapping::Create(image_.get(), size, kRead));
  ASSIGN_OR_RETURN(const auto theirs, ipc::Mapping::Create(other.image_.get(), size, kRead));
  return std::memcmp(ours.data(), theirs.data(), size) == 0;
}

absl::StatusOr<v1::LoadModuleResponse> Modules::Load(const Caller& caller, Upload upload) {
  if (upload.received_ != upload.load_.size()) {
    return absl::InvalidArgumentError(absl::StrFormat("only %d of the %d bytes of %s came",
                                                      upload.received_, upload.load_.size(),
                                                      upload.load_.name()));
  }
  const std::lock_guard changing(change_mutex_);
  if (caller.has_gone()) return CallerHasGone();
  if (const auto known = by_id_.find(upload.id_); known != by_id_.end()) {
    ASSIGN_OR_RETURN(const bool same, upload.Equals(known->second.upload));
    if (same) return known->second.response;
    return absl::AlreadyExistsError(absl::StrFormat(
        "module %d exists, with another image or options; a repeated request must be the same",
        upload.id_));
  }

  upload.load_.set_module(++last_workers_id_);
  wire::WorkerRequest request;
  *request.mutable_load_module() = upload.load_;
  const int image = upload.image_.get();
  ASSIGN_OR_RETURN(const Worker::Reply reply, worker_.Exchange(request, {&image, 1}));
  v1::LoadModuleResponse response = reply.message.loaded();
  rules::SetError(response, rules::GetError(reply.message));
  if (!response.has_error()) {
    const uint64_t id = upload.id_;
    const std::lock_guard lock(mutex_);
    by_id_.emplace(id, Module{std::move(upload), response});
  }
  return response;
}

absl::Status Modules::Unload(uint64_t id) {
  const std::lock_guard changing(change_mutex_);
  std::unique_lock lock(mutex_);
  const auto entry = by_id_.extract(id);
  lock.unlock();
  if (!entry) return NoSuchModule(id);
  wire::WorkerRequest request;
  request.mutable_unload_module()->set_module(entry.mapped().upload.load_.module());
  const absl::Status unloaded = worker_.Call(request).status();
  return absl::IsAborted(unloaded) ? absl::OkStatus() : unloaded;
}

absl::StatusOr<uint64_t> Modules::WorkersId(uint64_t id) const {
  const std::lock_guard lock(mutex_);
  const auto found = by_id_.find(id);
  if (found == by_id_.end()) return NoSuchModule(id);
  return found->second.upload.load_.module();
}

absl::StatusOr<v1::ListKernelsResponse> Modules::ListKernels(
    const v1::ListKernelsRequest& request) {
  ASSIGN_OR_RETURN(const uint64_t module, WorkersId(request.module()));
  wire::WorkerRequest call;
  call.mutable_list_kernels()->set_module(module);
  call.mutable_list_kernels()->set_skip(request.skip());
  ASSIGN_OR_RETURN(const Worker::Reply reply, worker_.Call(call));
  return reply.message.kernels();
}

absl::StatusOr<wire::WorkerRequest::Lookup> Modules::Lookup(uint64_t id, const std::string& name) {
  RETURN_IF_ERROR(CheckName("the name", name, rules::kMaxSymbol));
  ASSIGN_OR_RETURN(const uint64_t module, WorkersId(id));
  wire::WorkerRequest::Lookup lookup;
  lookup.set_module(module);
  lookup.set_name(name);
  lookup.set_id(++last_lookup_id_);
  return lookup;
}

absl::StatusOr<v1::Kernel> Modules::GetKernel(const v1::GetKernelRequest& request) {
  wire::WorkerRequest call;
  ASSIGN_OR_RETURN(*call.mutable_get_kernel(), Lookup(request.module(), request.name()));
  ASSIGN_OR_RETURN(const Worker::Reply reply, worker_.Call(call));
  return reply.message.kernel();
}

absl::StatusOr<v1::Global> Modules::GetGlobal(const v1::GetGlobalRequest& request) {
  wire::WorkerRequest call;
  ASSIGN_OR_RETURN(*call.mutable_get_global(), Lookup(request.module(), request.name()));
  ASSIGN_OR_RETURN(const Worker::Reply reply, worker_.Call(call));
  return reply.message.global();
}

}  // namespace outboard::supervisor

#include "server/supervisor/modules.h"

#include <unistd.h>

#include <cstring>

#include "absl/strings/str_cat.h"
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

// The image has loaded before, so one failure is more likely the worker's.
constexpr int kMostWorkersPerModule = 2;

bool MayBeTheModulesDoing(const v1::Loss& loss) {
  return loss.cause() != v1::Loss::CAUSE_KILLED && loss.cause() != v1::Loss::CAUSE_CANCELLED;
}

absl::Status UnloadFrom(Worker& worker, uint64_t workers_id) {
  wire::WorkerRequest request;
  request.mutable_unload_module()->set_module(workers_id);
  return worker.Call(request).status();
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

absl::StatusOr<Worker::Reply> Upload::SendTo(Worker& worker) const {
  wire::WorkerRequest request;
  *request.mutable_load_module() = load_;
  return worker.Exchange(request, std::array{image_.get()});
}

absl::Status Modules::Restore(Worker& worker) {
  absl::Status outcome;
  for (auto& [id, module] : by_id_) {
    if (module.response.has_error()) continue;
    const absl::Status status = Reload(worker, module);
    if (status.ok()) module.workers_failed = 0;
    if (status.ok()) continue;
    if (absl::IsResourceExhausted(status)) return status;

    const std::optional<v1::Loss> loss = worker.loss();
    if ((!loss || MayBeTheModulesDoing(*loss)) &&
        ++module.workers_failed == kMostWorkersPerModule) {
      Drop(module, status);
    } else {
      outcome.Update(absl::AbortedError(status.message()));
    }
    if (loss) return rules::LossStatus(*loss);
  }
  return outcome;
}

void Modules::Drop(Module& module, const absl::Status& why) {
  const std::lock_guard lock(mutex_);
  rules::SetError(module.response,
                  absl::NotFoundError(absl::StrCat(module.upload.load_.name(),
                                                   " could not be loaded again after a loss: ",
                                                   OneLine(std::string(why.message()), 400))));
  module.globals.clear();
}

absl::Status Modules::Reload(Worker& worker, Module& module) {
  ASSIGN_OR_RETURN(const Worker::Reply loaded, module.upload.SendTo(worker));
  RETURN_IF_ERROR(rules::GetError(loaded.message));
  for (const auto& [id, lookup] : module.lookups) {
    const absl::StatusOr<Worker::Reply> reply = worker.Call(lookup);
    if (!reply.ok()) {
      UnloadFrom(worker, module.upload.load_.module()).IgnoreError();
      return reply.status();
    }
    const std::lock_guard lock(mutex_);
    if (reply->message.has_global()) module.globals[id] = reply->message.global();
  }
  return absl::OkStatus();
}

void Modules::DescribeRestored(v1::RecoverResponse& response) const {
  const std::lock_guard lock(mutex_);
  for (const auto& [id, module] : by_id_) {
    for (const auto& [global_id, global] : module.globals) *response.add_globals() = global;
    if (!module.response.has_error()) continue;
    v1::RecoverResponse::Dropped& dropped = *response.add_dropped();
    dropped.set_module(id);
    dropped.set_reason(module.response.error().message());
  }
}

absl::StatusOr<v1::LoadModuleResponse> Modules::Load(const Caller& caller, Worker& worker,
                                                     Upload upload) {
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
  ASSIGN_OR_RETURN(const Worker::Reply reply, upload.SendTo(worker));
  v1::LoadModuleResponse response = reply.message.loaded();
  rules::SetError(response, rules::GetError(reply.message));
  if (!response.has_error()) {
    const uint64_t id = upload.id_;
    const std::lock_guard lock(mutex_);
    by_id_.emplace(id, Module{std::move(upload), response});
  }
  return response;
}

absl::Status Modules::Unload(Worker& worker, uint64_t id) {
  const std::lock_guard changing(change_mutex_);
  std::unique_lock lock(mutex_);
  const auto entry = by_id_.extract(id);
  lock.unlock();
  if (!entry) return NoSuchModule(id);
  const Module& module = entry.mapped();
  return module.response.has_error() ? absl::OkStatus()
                                     : UnloadFrom(worker, module.upload.load_.module());
}

absl::StatusOr<uint64_t> Modules::WorkersId(uint64_t id) const {
  const std::lock_guard lock(mutex_);
  const auto found = by_id_.find(id);
  if (found == by_id_.end()) return NoSuchModule(id);
  RETURN_IF_ERROR(rules::GetError(found->second.response));
  return found->second.upload.load_.module();
}

absl::StatusOr<v1::ListKernelsResponse> Modules::ListKernels(
    Worker& worker, const v1::ListKernelsRequest& request) {
  ASSIGN_OR_RETURN(const uint64_t module, WorkersId(request.module()));
  wire::WorkerRequest call;
  call.mutable_list_kernels()->set_module(module);
  call.mutable_list_kernels()->set_skip(request.skip());
  ASSIGN_OR_RETURN(const Worker::Reply reply, worker.Call(call));
  return reply.message.kernels();
}

absl::StatusOr<wire::WorkerReply> Modules::LookUp(Worker& worker, uint64_t id,
                                                  const std::string& name, bool kernel) {
  RETURN_IF_ERROR(CheckName("the name", name, rules::kMaxSymbol));
  ASSIGN_OR_RETURN(const uint64_t workers_id, WorkersId(id));
  wire::WorkerRequest request;
  auto& lookup = kernel ? *request.mutable_get_kernel() : *request.mutable_get_global();
  lookup.set_module(workers_id);
  lookup.set_name(name);
  lookup.set_id(++last_lookup_id_);
  ASSIGN_OR_RETURN(Worker::Reply reply, worker.Call(request));

  lookup.set_id(kernel ? reply.message.kernel().id() : reply.message.global().id());
  const std::lock_guard lock(mutex_);
  const auto found = by_id_.find(id);
  if (found == by_id_.end() || found->second.upload.load_.module() != workers_id)
    return NoSuchModule(id);
  found->second.lookups.try_emplace(lookup.id(), request);
  if (!kernel) found->second.globals[lookup.id()] = reply.message.global();
  return std::move(reply.message);
}

absl::StatusOr<v1::Kernel> Modules::GetKernel(Worker& worker, const v1::GetKernelRequest& request) {
  ASSIGN_OR_RETURN(const auto reply,
                   LookUp(worker, request.module(), request.name(), /*kernel=*/true));
  return reply.kernel();
}

absl::StatusOr<v1::Global> Modules::GetGlobal(Worker& worker, const v1::GetGlobalRequest& request) {
  ASSIGN_OR_RETURN(const auto reply,
                   LookUp(worker, request.module(), request.name(), /*kernel=*/false));
  return reply.global();
}

}  // namespace outboard::supervisor

// A session's modules. The supervisor keeps their images, but never looks inside one.

#ifndef OUTBOARD_SERVER_SUPERVISOR_MODULES_H_
#define OUTBOARD_SERVER_SUPERVISOR_MODULES_H_

#include <atomic>
#include <cstdint>
#include <map>
#include <mutex>
#include <string>
#include <string_view>

#include "outboard/v1/outboard.pb.h"
#include "proto/base/status.h"
#include "proto/ipc/unique_fd.h"
#include "server/supervisor/caller.h"
#include "server/supervisor/worker.h"

namespace outboard::supervisor {

// An image on its way in.
class Upload {
 public:
  static absl::StatusOr<Upload> Begin(const v1::LoadModuleRequest::Header& header);

  absl::Status Append(std::string_view data);

 private:
  friend class Modules;

  absl::StatusOr<bool> Equals(const Upload& other) const;

  uint64_t id_ = 0;
  wire::WorkerRequest::LoadModule load_;
  ipc::UniqueFd image_;
  uint64_t received_ = 0;
};

// Safe from many threads.
class Modules {
 public:
  explicit Modules(Worker& worker) : worker_(worker) {}

  absl::StatusOr<v1::LoadModuleResponse> Load(const Caller& caller, Upload upload);
  absl::Status Unload(uint64_t id);

  absl::StatusOr<v1::ListKernelsResponse> ListKernels(const v1::ListKernelsRequest& request);
  absl::StatusOr<v1::Kernel> GetKernel(const v1::GetKernelRequest& request);
  absl::StatusOr<v1::Global> GetGlobal(const v1::GetGlobalRequest& request);

 private:
  struct Module {
    Upload upload;
    v1::LoadModuleResponse response;
  };

  // A client may use a module's id again at once, so the worker has ids of its own.
  absl::StatusOr<uint64_t> WorkersId(uint64_t id) const;
  absl::StatusOr<wire::WorkerRequest::Lookup> Lookup(uint64_t id, const std::string& name);

  Worker& worker_;
  std::atomic<uint32_t> last_lookup_id_ = 0;

  // Held through a whole change, so that a repeat or an Unload finds what came before it.
  std::mutex change_mutex_;
  uint64_t last_workers_id_ = 0;
  mutable std::mutex mutex_;
  std::map<uint64_t, Module> by_id_;
};

}  // namespace outboard::supervisor

#endif  // OUTBOARD_SERVER_SUPERVISOR_MODULES_H_

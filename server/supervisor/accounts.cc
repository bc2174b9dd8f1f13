#include "server/supervisor/accounts.h"

#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"

namespace outboard::supervisor {
namespace {

// Each of these takes a thread.
constexpr uint64_t kMostCalls = 4096;
constexpr uint64_t kMostConnections = 4096;

constexpr char kSession[] = "the session";
constexpr char kDeviceBytes[] = "bytes of device memory";
constexpr char kHostBytes[] = "bytes of pinned host memory";
constexpr char kModuleBytes[] = "bytes of modules";
constexpr char kDescriptors[] = "of the server's descriptors (ulimit -n)";

uint64_t HostMemory() { return sysconf(_SC_PHYS_PAGES) * PageSize(); }

uint64_t ShareOfDescriptors(uint64_t divisor) {
  rlimit limit = {};
  getrlimit(RLIMIT_NOFILE, &limit);
  return std::max<uint64_t>(limit.rlim_cur / divisor, 64);
}

std::shared_ptr<Meter> MakeMeter(const std::string& holder, const char* unit,
                                 uint64_t limit = kNoLimit) {
  return std::make_shared<Meter>(holder, unit, limit);
}

}  // namespace

bool IsAdministrator(uid_t user) { return user == 0 || user == geteuid(); }

Account::Account(const Options& options, uid_t user)
    : options_(options),
      name_(absl::StrCat("user ", user)),
      host_(MakeMeter(name_, kHostBytes, options.user.host_memory.Of(HostMemory()))),
      modules_(MakeMeter(name_, kModuleBytes, options.user.module_memory.Of(HostMemory()))),
      descriptors_(MakeMeter(name_, kDescriptors, ShareOfDescriptors(2))),
      sessions_(MakeMeter(name_, "sessions", options.user_sessions)),
      calls_(MakeMeter(name_, "calls in progress", kMostCalls)),
      releases_(MakeMeter(name_, "releases in progress", kMostCalls)) {}

std::shared_ptr<Meter> Account::DeviceMemory(const v1::Device& device) {
  const std::lock_guard lock(mutex_);
  std::shared_ptr<Meter>& meter = devices_[device.index()];
  if (meter == nullptr)
    meter = MakeMeter(name_, kDeviceBytes, options_.user.device_memory.Of(device.memory_bytes()));
  return meter;
}

// gRPC does not say when it closes a connection, so we look, but only once it matters.
absl::Status Account::AdmitConnection(int socket) {
  const auto inode = [](int descriptor) {
    struct stat file = {};
    return fstat(descriptor, &file) == 0 && S_ISSOCK(file.st_mode) ? file.st_ino : 0;
  };
  const uint64_t limit = std::min(ShareOfDescriptors(4), kMostConnections);
  const std::lock_guard lock(mutex_);
  if (connections_.size() >= limit && HasPassed(next_count_)) {
    const Time began = Clock::now();
    std::erase_if(connections_, [&](const auto& each) { return inode(each.first) != each.second; });
    // A user who keeps knocking must not keep the listener counting.
    if (connections_.size() >= limit) next_count_ = In(4 * (Clock::now() - began));
  }
  if (connections_.size() >= limit) {
    return absl::ResourceExhaustedError(
        absl::StrFormat("%s has %d connections to the server, and its limit is %d", name_,
                        connections_.size(), limit));
  }
  connections_[socket] = inode(socket);
  return absl::OkStatus();
}

Budget::Budget(Account& account, const v1::Device& device, std::shared_ptr<Meter> device_total,
               uint64_t device_limit)
    : account_(account),
      device_size_(device.memory_bytes()),
      device_total_(std::move(device_total)),
      users_device_(account.DeviceMemory(device)),
      device_(MakeMeter(kSession, kDeviceBytes,
                        std::min(device_limit != 0 ? device_limit : kNoLimit,
                                 account.options_.session.device_memory.Of(device_size_)))),
      buffers_(MakeMeter(kSession, kDeviceBytes)),
      overhead_(MakeMeter(kSession, kDeviceBytes)),
      host_(MakeMeter(kSession, kHostBytes, account.options_.session.host_memory.Of(HostMemory()))),
      modules_(MakeMeter(kSession, kModuleBytes,
                         account.options_.session.module_memory.Of(HostMemory()))),
      descriptors_(MakeMeter(kSession, kDescriptors, ShareOfDescriptors(3))) {}

absl::StatusOr<Charge> Budget::TakeMemory(v1::MemoryKind kind, uint64_t bytes) const {
  if (kind == v1::MEMORY_KIND_HOST) return Charge::Take({host_, account_.host_}, bytes);
  return Charge::Take({device_, users_device_, device_total_, buffers_}, bytes);
}

absl::StatusOr<Charge> Budget::TakeOverhead(uint64_t bytes) const {
  return Charge::Take({device_, users_device_, device_total_, overhead_}, bytes);
}

Charge Budget::ForceOverhead(uint64_t bytes) const {
  return Charge::Force({device_, users_device_, device_total_, overhead_}, bytes);
}

absl::StatusOr<Charge> Budget::TakeForUser(uint64_t device_bytes) const {
  return Charge::Take({users_device_, device_total_}, device_bytes);
}

absl::StatusOr<Charge> Budget::TakeModule(uint64_t bytes) const {
  return Charge::Take({modules_, account_.modules_}, bytes);
}

absl::StatusOr<Charge> Budget::TakeDescriptors(uint64_t count) const {
  return Charge::Take({descriptors_, account_.descriptors_}, count);
}

void Budget::Exempt(Charge& charge) const {
  for (const auto& meter : {device_, buffers_, modules_, descriptors_}) charge.Exempt(*meter);
}

void Budget::Describe(v1::Session& session) const {
  session.set_device_bytes(buffers_->used());
  session.set_overhead_bytes(overhead_->used());
  session.set_device_memory_limit(std::min(device_limit(), device_size_));
  session.set_host_bytes(host_->used());
  session.set_module_bytes(modules_->used());
}

}  // namespace outboard::supervisor

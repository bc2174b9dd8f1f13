#include "server/supervisor/devices.h"

#include "absl/strings/str_format.h"

namespace outboard::supervisor {

void Devices::Start(std::function<void(bool)> set_healthy) {
  set_healthy_ = std::move(set_healthy);
  search_.Start([this](const DriverSearch::Result& found) { AddPools(found); },
                [this] { CountAvailable(0); });
}

void Devices::AddPools(const DriverSearch::Result& found) {
  const WorkerPool::Hooks hooks{[this] { return search_.SearchAgain(); },
                                [this](bool available) { CountAvailable(available ? 1 : -1); }};
  const std::lock_guard lock(mutex_);
  for (const v1::Device& device : found.devices) {
    pools_.emplace_back(commons_, device, found.library, hooks);
  }
  available_ = static_cast<int>(pools_.size());
}

void Devices::CountAvailable(int change) {
  const std::lock_guard lock(mutex_);
  set_healthy_((available_ += change) > 0);
}

absl::StatusOr<std::shared_ptr<const DriverSearch::Result>> Devices::AwaitSearch(
    const Caller& caller) {
  return caller.Patiently([&](Time deadline) { return search_.Await(deadline); });
}

absl::StatusOr<v1::Driver> Devices::DescribeDriver(const Caller& caller) {
  ASSIGN_OR_RETURN(const auto found, AwaitSearch(caller));
  return found->driver;
}

absl::StatusOr<std::vector<v1::Device>> Devices::List(const Caller& caller) {
  ASSIGN_OR_RETURN(const auto found, AwaitSearch(caller));
  RETURN_IF_ERROR(found->status);
  std::vector<v1::Device> list;
  list.reserve(pools_.size());
  for (const WorkerPool& pool : pools_) list.push_back(pool.Describe());
  return list;
}

absl::StatusOr<WorkerPool*> Devices::Find(const Caller& caller, uint32_t index) {
  ASSIGN_OR_RETURN(const auto found, AwaitSearch(caller));
  RETURN_IF_ERROR(found->status);
  if (index < pools_.size()) return &pools_[index];
  return absl::NotFoundError(
      absl::StrFormat("there is no device %d; the server has %d, from 0", index, pools_.size()));
}

void Devices::Shutdown() {
  const std::lock_guard lock(mutex_);
  for (WorkerPool& pool : pools_) pool.Shutdown();
}

}  // namespace outboard::supervisor

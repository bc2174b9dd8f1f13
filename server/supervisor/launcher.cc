#include "server/supervisor/launcher.h"

#include <cstdlib>
#include <filesystem>
#include <thread>

#include "proto/base/host.h"
#include "proto/ipc/spawn.h"

namespace outboard::supervisor {
namespace {

// The driver loads its compiler by name. If the loader would not find the driver, it would not find
// that either.
std::vector<std::string> EnvironmentFor(const std::filesystem::path& driver) {
  std::string path = driver.parent_path();
  if (path.empty() || path.find_first_of(":;$") != std::string::npos) return {};
  if (const char* rest = std::getenv("LD_LIBRARY_PATH"); rest != nullptr && *rest != '\0') {
    path += std::string(":") + rest;
  }
  return {"LD_LIBRARY_PATH=" + path};
}

}  // namespace

Launcher::Launcher(bool debuggable)
    : program_(InstallRoot() / "bin/outboard-worker"), debuggable_(debuggable) {
  std::thread([this] { Run(); }).detach();
}

absl::StatusOr<pid_t> Launcher::Launch(const Job& job, int control_socket, int output) {
  ipc::SpawnOptions options{{program_}, EnvironmentFor(job.driver), control_socket, output};
  if (job.queues != 0)
    options.environment.push_back("CUDA_DEVICE_MAX_CONNECTIONS=" + std::to_string(job.queues));
  if (job.only_probes) options.arguments.emplace_back("--probe");
  if (debuggable_) options.arguments.emplace_back("--debuggable");
  std::unique_lock lock(mutex_);
  auto result = launches_.emplace_back([&] { return ipc::Spawn(options); }).get_future();
  changed_.notify_all();
  lock.unlock();
  return result.get();
}

void Launcher::Run() {
  for (;;) {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [&] { return !launches_.empty(); });
    auto launch = std::move(launches_.front());
    launches_.pop_front();
    lock.unlock();
    launch();
  }
}

}  // namespace outboard::supervisor

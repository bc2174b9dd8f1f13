#include "client/cli/json.h"

#include <chrono>
#include <cstdint>
#include <map>

#include <nlohmann/json.hpp>

namespace outboard::cli {
namespace {

using Json = nlohmann::ordered_json;

// In ASCII alone, which is safe on a terminal. A path need not be UTF-8, and is no reason to fail.
std::string Dump(const Json& json) {
  return json.dump(2, ' ', /*ensure_ascii=*/true, Json::error_handler_t::replace);
}

}  // namespace

std::string DevicesJson(const std::vector<DeviceInfo>& devices) {
  Json list = Json::array();
  for (const DeviceInfo& device : devices) {
    Json attributes = Json::object();
    for (const auto& [key, value] : device.attributes) attributes[std::to_string(key)] = value;
    list.push_back({{"index", device.index},
                    {"name", device.name},
                    {"uuid", device.uuid},
                    {"architecture", device.architecture},
                    {"memory_bytes", device.memory_bytes},
                    {"multiprocessors", device.multiprocessors},
                    {"max_threads_per_block", device.max_threads_per_block},
                    {"max_shared_bytes", device.max_shared_bytes},
                    {"clusters", device.clusters},
                    {"cooperative", device.cooperative},
                    {"problem", device.problem},
                    {"spare_workers", device.spare_workers},
                    {"attributes", attributes}});
  }
  return Dump({{"devices", list}});
}

std::string StatusJson(const std::string& address, const ServerInfo& server,
                       const std::vector<DeviceInfo>& devices,
                       const std::vector<SessionInfo>& sessions) {
  // A worker that a session took between the two lists is in both, and counts as the session's.
  std::map<int32_t, Json> workers_by_pid;
  const auto add_worker = [&](int32_t pid, uint32_t device, bool spare) {
    workers_by_pid[pid] = {{"pid", pid}, {"device", device}, {"spare", spare}};
  };
  Json device_list = Json::array();
  for (const DeviceInfo& device : devices) {
    device_list.push_back({{"index", device.index}, {"problem", device.problem}});
    for (const int32_t pid : device.spare_workers) add_worker(pid, device.index, /*spare=*/true);
  }

  Json session_list = Json::array();
  uint64_t device_bytes = 0;
  uint64_t host_bytes = 0;
  for (const SessionInfo& session : sessions) {
    const std::chrono::duration<double> limit = session.kernel_time_limit;
    session_list.push_back({{"id", session.id},
                            {"user", session.user},
                            {"pid", session.pid},
                            {"worker_pid", session.worker_pid},
                            {"lost", session.worker_pid == 0},
                            {"epoch", session.epoch},
                            {"kernel_time_limit_seconds", limit.count()},
                            {"device", session.device},
                            {"device_bytes", session.device_bytes},
                            {"host_bytes", session.host_bytes}});
    if (session.worker_pid != 0) add_worker(session.worker_pid, session.device, /*spare=*/false);
    device_bytes += session.device_bytes;
    host_bytes += session.host_bytes;
  }
  Json workers = Json::array();
  for (const auto& [pid, worker] : workers_by_pid) workers.push_back(worker);

  const Json description = {{"address", address},
                            {"version", server.version},
                            {"pid", server.pid},
                            {"driver", server.driver_path}};
  return Dump({{"server", description},
               {"devices", device_list},
               {"sessions", session_list},
               {"workers", workers},
               {"device_bytes", device_bytes},
               {"host_bytes", host_bytes}});
}

}  // namespace outboard::cli

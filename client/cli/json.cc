#include "client/cli/json.h"

#include <cstdint>
#include <set>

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
                    {"attributes", attributes}});
  }
  return Dump({{"devices", list}});
}

std::string StatusJson(const std::string& address, const ServerInfo& server,
                       const std::vector<SessionInfo>& sessions) {
  Json session_list = Json::array();
  std::set<int32_t> worker_pids;
  uint64_t device_bytes = 0;
  uint64_t host_bytes = 0;
  for (const SessionInfo& session : sessions) {
    session_list.push_back({{"id", session.id},
                            {"user", session.user},
                            {"pid", session.pid},
                            {"worker_pid", session.worker_pid},
                            {"device", session.device},
                            {"device_bytes", session.device_bytes},
                            {"host_bytes", session.host_bytes}});
    if (session.worker_pid != 0) worker_pids.insert(session.worker_pid);
    device_bytes += session.device_bytes;
    host_bytes += session.host_bytes;
  }
  Json workers = Json::array();
  for (const int32_t pid : worker_pids) workers.push_back({{"pid", pid}});

  const Json description = {{"address", address},
                            {"version", server.version},
                            {"pid", server.pid},
                            {"driver", server.driver_path}};
  return Dump({{"server", description},
               {"sessions", session_list},
               {"workers", workers},
               {"device_bytes", device_bytes},
               {"host_bytes", host_bytes}});
}

}  // namespace outboard::cli

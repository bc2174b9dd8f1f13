// outboard status [--json]

#include <string>
#include <vector>

#include "absl/strings/str_format.h"
#include "client/cli/commands.h"
#include "client/cli/json.h"
#include "client/cli/status_macros.h"
#include "client/cli/text.h"
#include "outboard/server.h"

namespace outboard::cli {

absl::Status StatusCommand(const Flags& flags) {
  ASSIGN_OR_RETURN(const Server server, Server::Connect());
  ASSIGN_OR_RETURN(const ServerInfo info, server.Describe());
  std::vector<DeviceInfo> devices;
  if (!info.driver_path.empty()) {
    ASSIGN_OR_RETURN(devices, server.ListDevices());
  }
  ASSIGN_OR_RETURN(const std::vector<SessionInfo> sessions, server.ListSessions());
  if (flags.json) {
    absl::PrintF("%s\n", StatusJson(server.address(), info, devices, sessions));
    return absl::OkStatus();
  }

  absl::PrintF(
      "Server %s (pid %d), driver %s\n", Printable(server.address()), info.pid,
      info.driver_path.empty() ? "missing: see `outboard doctor`" : Printable(info.driver_path));
  for (const DeviceInfo& device : devices) {
    absl::PrintF("Device %d, %s\n", device.index, FormatSpares(device));
  }
  PrintProblems(devices);
  if (sessions.empty()) {
    absl::PrintF("No sessions.\n");
    return absl::OkStatus();
  }
  std::vector<std::vector<std::string>> rows = {
      {"SESSION", "USER", "PID", "WORKER", "EPOCH", "DEVICE", "DEVICE MEMORY", "HOST MEMORY"}};
  for (const SessionInfo& session : sessions) {
    rows.push_back({session.id, std::to_string(session.user),
                    session.pid == 0 ? "-" : std::to_string(session.pid),
                    session.worker_pid == 0 ? "lost" : std::to_string(session.worker_pid),
                    std::to_string(session.epoch), std::to_string(session.device),
                    FormatBytes(session.device_bytes), FormatBytes(session.host_bytes)});
  }
  PrintTable(rows);
  return absl::OkStatus();
}

}  // namespace outboard::cli

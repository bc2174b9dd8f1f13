// What --json prints. Scripts rely on these keys: add to them, but never rename or remove one.

#ifndef OUTBOARD_CLIENT_CLI_JSON_H_
#define OUTBOARD_CLIENT_CLI_JSON_H_

#include <string>
#include <vector>

#include "outboard/server.h"

namespace outboard::cli {

std::string DevicesJson(const std::vector<DeviceInfo>& devices);

std::string BuffersJson(const std::vector<PublishedInfo>& buffers);

std::string StatusJson(const std::string& address, const ServerInfo& server,
                       const std::vector<DeviceInfo>& devices,
                       const std::vector<SessionInfo>& sessions,
                       const std::vector<PublishedInfo>& buffers);

}  // namespace outboard::cli

#endif  // OUTBOARD_CLIENT_CLI_JSON_H_

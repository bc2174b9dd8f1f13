// The server's log: one line for each event, on stderr.

#ifndef OUTBOARD_SERVER_SUPERVISOR_LOG_H_
#define OUTBOARD_SERVER_SUPERVISOR_LOG_H_

#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace outboard::supervisor {

// What the event's text says, for JSON's readers to filter by.
using LogFields = std::vector<std::pair<const char*, std::string>>;

// Whatever is in these stays text, on one line.
void LogInfo(std::string_view event, const LogFields& fields = {});
void LogWarning(std::string_view event, const LogFields& fields = {});

// Call these before any thread starts.
void LogAsJson();
void SilenceLog();

}  // namespace outboard::supervisor

#endif  // OUTBOARD_SERVER_SUPERVISOR_LOG_H_

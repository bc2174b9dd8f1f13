// The server's log: one line for each event, on stderr.

#ifndef OUTBOARD_SERVER_SUPERVISOR_LOG_H_
#define OUTBOARD_SERVER_SUPERVISOR_LOG_H_

#include <string_view>

namespace outboard::supervisor {

// Whatever is in `event` stays text, on one line.
void LogInfo(std::string_view event);
void LogWarning(std::string_view event);

void SilenceLog();

}  // namespace outboard::supervisor

#endif  // OUTBOARD_SERVER_SUPERVISOR_LOG_H_

#include "server/supervisor/log.h"

#include <spdlog/logger.h>
#include <spdlog/sinks/stdout_sinks.h>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "proto/base/text.h"

namespace outboard::supervisor {
namespace {

bool g_json = false;

spdlog::logger& Logger() {
  static spdlog::logger logger("", std::make_shared<spdlog::sinks::stderr_sink_mt>());
  return logger;
}

// OneLine leaves valid UTF-8, and little else to escape.
std::string Member(const char* key, std::string_view text) {
  const std::string escaped =
      absl::StrReplaceAll(OneLine(text), {{"\\", "\\\\"}, {"\"", "\\\""}, {"\t", "\\t"}});
  return absl::StrCat(",\"", key, "\":\"", escaped, "\"");
}

void Log(spdlog::level::level_enum level, std::string_view event, const LogFields& fields) {
  if (!g_json) return Logger().log(level, OneLine(event));
  std::string members = Member("message", event);
  for (const auto& [key, value] : fields) members += Member(key, value);
  Logger().log(level, members);
}

}  // namespace

void LogInfo(std::string_view event, const LogFields& fields) {
  Log(spdlog::level::info, event, fields);
}

void LogWarning(std::string_view event, const LogFields& fields) {
  Log(spdlog::level::warn, event, fields);
}

void LogAsJson() {
  g_json = true;
  Logger().set_pattern(R"({"time":"%Y-%m-%dT%H:%M:%S.%eZ","level":"%l"%v})",
                       spdlog::pattern_time_type::utc);
}

void SilenceLog() { Logger().set_level(spdlog::level::off); }

}  // namespace outboard::supervisor

#include "server/supervisor/log.h"

#include <spdlog/logger.h>
#include <spdlog/sinks/stdout_sinks.h>

#include "proto/base/text.h"

namespace outboard::supervisor {
namespace {

spdlog::logger& Logger() {
  static spdlog::logger logger("", std::make_shared<spdlog::sinks::stderr_sink_mt>());
  return logger;
}

}  // namespace

void LogInfo(std::string_view event) { Logger().log(spdlog::level::info, OneLine(event)); }

void LogWarning(std::string_view event) { Logger().log(spdlog::level::warn, OneLine(event)); }

void SilenceLog() { Logger().set_level(spdlog::level::off); }

}  // namespace outboard::supervisor

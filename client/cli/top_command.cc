// outboard top [--interval SECONDS] [--count N]

#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <cmath>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <map>
#include <string>
#include <thread>
#include <tuple>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "client/cli/commands.h"
#include "client/cli/exit_code.h"
#include "client/cli/parse.h"
#include "client/cli/status_macros.h"
#include "client/cli/text.h"
#include "outboard/server.h"

namespace outboard::cli {
namespace {

using Seconds = std::chrono::duration<double>;
using Lines = std::vector<std::string>;

constexpr size_t kShownOfId = 8;  // Enough for `outboard kill`.

struct Snapshot {
  std::chrono::steady_clock::time_point time;
  std::map<std::string, SessionInfo> sessions;
};

absl::StatusOr<Snapshot> TakeSnapshot(const Server& server) {
  ASSIGN_OR_RETURN(const std::vector<SessionInfo> sessions, server.ListSessions());
  Snapshot snapshot{std::chrono::steady_clock::now()};
  for (const SessionInfo& session : sessions) snapshot.sessions[session.id] = session;
  return snapshot;
}

struct Activity {
  const SessionInfo* session;
  double launches_per_second;
  double bytes_per_second;
};

// The busiest come first. A session that is new has done all of its work since `before`.
std::vector<Activity> Compare(const Snapshot& before, const Snapshot& now) {
  const double seconds = Seconds(now.time - before.time).count();
  std::vector<Activity> activities;
  for (const auto& entry : now.sessions) {
    const SessionInfo& session = entry.second;
    const auto earlier = before.sessions.find(session.id);
    const auto rate = [&](uint64_t SessionInfo::*count) {
      const uint64_t base = earlier == before.sessions.end() ? 0 : earlier->second.*count;
      return static_cast<double>(session.*count - std::min(base, session.*count)) / seconds;
    };
    activities.push_back({&session, rate(&SessionInfo::launches), rate(&SessionInfo::bytes_moved)});
  }
  std::ranges::stable_sort(activities, std::greater(), [](const Activity& each) {
    return std::tuple(each.launches_per_second, each.bytes_per_second, each.session->device_bytes);
  });
  return activities;
}

// A slow session must not look idle.
std::string FormatLaunches(double per_second) {
  return absl::StrFormat("%.*f", per_second > 0 && per_second < 10 ? 2 : 0, per_second);
}

std::string FormatFlow(double bytes_per_second) {
  return FormatBytes(static_cast<uint64_t>(std::ceil(bytes_per_second)));
}

Lines Frame(const std::vector<Activity>& activities) {
  Table table = {{"SESSION", "USER", "PID", "PROGRAM", "DEVICE", "MEMORY", "HOST", "LAUNCHES/S",
                  "MOVED/S", "MOVED", "LOSSES", "GROUP"}};
  uint64_t memory = 0;
  double launches = 0;
  double flow = 0;
  for (const auto& [session, launches_per_second, bytes_per_second] : activities) {
    const uint64_t held = session->device_bytes + session->overhead_bytes;
    table.push_back({session->id.substr(0, kShownOfId), absl::StrCat(session->user),
                     FormatPid(session->pid), OrDash(session->program),
                     absl::StrCat(session->device), FormatBytes(held),
                     FormatBytes(session->host_bytes), FormatLaunches(launches_per_second),
                     FormatFlow(bytes_per_second), FormatBytes(session->bytes_moved),
                     absl::StrCat(session->losses, session->worker_pid == 0 ? " (lost)" : ""),
                     FormatGroup(*session)});
    memory += held;
    launches += launches_per_second;
    flow += bytes_per_second;
  }
  Lines lines = FormatTable(table);
  lines.insert(lines.begin(),
               absl::StrFormat("Sessions: %d   Device memory: %s   Launches: %s/s   Moved: %s/s",
                               activities.size(), FormatBytes(memory), FormatLaunches(launches),
                               FormatFlow(flow)));
  return lines;
}

bool CanRedraw() {
  const char* const kind = std::getenv("TERM");
  return isatty(STDOUT_FILENO) != 0 && kind != nullptr && absl::string_view(kind) != "dumb";
}

// Draws over the last frame, cut to the window. It leaves the terminal in no special mode, so
// nothing needs undoing when a signal ends the command.
std::string Redraw(Lines lines) {
  winsize window{};
  const bool known = ioctl(STDOUT_FILENO, TIOCGWINSZ, &window) == 0 && window.ws_row > 3;
  if (known && lines.size() >= window.ws_row) {
    const size_t kept = window.ws_row - 2;  // The cursor takes a line too.
    const size_t hidden = lines.size() - kept;
    lines.resize(kept);
    lines.push_back(absl::StrCat("... and ", hidden, " more"));
  }
  constexpr char kHomeAndClear[] = "\x1b[H\x1b[J";
  constexpr char kNoWrap[] = "\x1b[?7l";
  constexpr char kWrap[] = "\x1b[?7h";
  return absl::StrCat(kHomeAndClear, kNoWrap, absl::StrJoin(lines, "\n"), kWrap, "\n");
}

}  // namespace

absl::Status TopCommand(const Flags& flags) {
  ASSIGN_OR_RETURN(const auto interval, ParsePeriod("--interval", flags.interval));
  ASSIGN_OR_RETURN(const uint32_t count, ParseUint32("--count", flags.count));
  ASSIGN_OR_RETURN(const Server server, Server::Connect());
  ASSIGN_OR_RETURN(Snapshot before, TakeSnapshot(server));
  for (uint64_t shown = 0; count == 0 || shown < count; ++shown) {
    std::this_thread::sleep_for(interval);
    ASSIGN_OR_RETURN(Snapshot now, TakeSnapshot(server));
    const Lines lines = Frame(Compare(before, now));
    const std::string text = CanRedraw() ? Redraw(lines) : absl::StrJoin(lines, "\n") + "\n\n";
    if (std::fputs(text.c_str(), stdout) == EOF || std::fflush(stdout) == EOF) {
      return SystemError("cannot write to standard output");
    }
    before = std::move(now);
  }
  return absl::OkStatus();
}

}  // namespace outboard::cli

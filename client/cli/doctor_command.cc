// outboard doctor: follows a client's path from the socket to the device, prints what it finds at
// each step, and at the first that fails says what to do.

#include <array>
#include <cstdint>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "client/cli/commands.h"
#include "client/cli/parse.h"
#include "client/cli/status_macros.h"
#include "client/cli/text.h"
#include "outboard/session.h"

namespace outboard::cli {
namespace {

constexpr char kStartAServer[] =
    "Start `outboard-server` (with `--driver cpu` if there is no GPU), or name a running one\n"
    "with `--server PATH` or OUTBOARD_SERVER. `outboard --server private COMMAND` starts one\n"
    "for that command alone, and OUTBOARD_DRIVER=cpu gives it the CPU driver.";

constexpr char kFindADriver[] =
    "Install an NVIDIA driver for CUDA %s or later; in a container, pass the GPU in. If it is in\n"
    "an unusual place, start `outboard-server --driver /path/to/libcuda.so.1`. With no GPU, start\n"
    "`outboard-server --driver cpu`. A private server takes its driver from OUTBOARD_DRIVER.";

constexpr char kReadTheLog[] =
    "See the error above, and the server's log, which is its standard error.";

constexpr char kMendTheDevice[] =
    "Mend what the problem above names; the server's log has more. The server needs no restart, "
    "as\n"
    "it tries the device again by itself.";

void Report(absl::string_view label, absl::string_view text) {
  constexpr int kColumn = 10;
  absl::PrintF("%-*s%s\n", kColumn, label, PrintableLines(text, kColumn));
}

// Reports a step that failed. The result is short, as the report has the details.
absl::Status Fail(absl::string_view label, const absl::Status& status, absl::string_view advice,
                  absl::string_view summary) {
  Report(label, status.message());
  Report("Next", advice);
  return {status.code(), summary};
}

std::string FormatVersion(uint32_t version) {
  return absl::StrCat(version / 1000, ".", version % 1000 / 10);
}

absl::Status CheckDriver(const ServerInfo& info) {
  for (const ServerInfo::Attempt& attempt : info.attempts) {
    Report("Tried",
           absl::StrCat(attempt.path, ": ", attempt.problem.empty() ? "in use" : attempt.problem));
  }
  const std::string oldest = FormatVersion(info.oldest_driver_version);
  const std::string versions =
      absl::StrCat("(built against CUDA ", FormatVersion(info.built_driver_version), ", accepts ",
                   oldest, " or later)");
  if (info.driver_path.empty()) {
    return Fail("Driver", absl::UnavailableError("none is usable " + versions),
                absl::StrFormat(kFindADriver, oldest), "the server has no usable driver");
  }
  Report("Driver", absl::StrCat("CUDA ", FormatVersion(info.driver_version), " ", versions));
  if (!info.missing_functions.empty()) {
    Report("Missing", absl::StrCat(absl::StrJoin(info.missing_functions, ", "),
                                   " (optional: only what needs them is off)"));
  }
  return absl::OkStatus();
}

// Opens a session and sends bytes to the device and back, which takes every part but a kernel.
absl::StatusOr<std::string> TrySession(const Server& server, const SessionOptions& options) {
  ASSIGN_OR_RETURN(const Session session, Session::Open(server, options));
  ASSIGN_OR_RETURN(const Stream stream, session.CreateStream());
  const std::array<uint32_t, 4> sent = {2, 3, 5, 7};
  std::array<uint32_t, 4> received = {};
  ASSIGN_OR_RETURN(const Buffer buffer, session.Allocate(sizeof sent));
  RETURN_IF_ERROR(stream.Write(buffer, sent));
  RETURN_IF_ERROR(stream.Read(buffer, received));
  if (received != sent) return absl::DataLossError("bytes came back changed from the device");
  return absl::StrCat("opens on device ", session.device().index, ", and moves data over ",
                      session.transport() == Transport::kGrpc ? "gRPC" : "the ring");
}

}  // namespace

absl::Status DoctorCommand(const Flags& flags) {
  ASSIGN_OR_RETURN(const SessionOptions options, ParseDevice(flags.device));
  Report("Client", absl::StrCat("version ", outboard_version()));

  const absl::StatusOr<Server> server = Server::Connect();
  if (!server.ok()) return Fail("Server", server.status(), kStartAServer, "no server to talk to");
  const absl::StatusOr<ServerInfo> info = server->Describe();
  if (!info.ok()) return Fail("Server", info.status(), kReadTheLog, "the server does not answer");
  Report("Server",
         absl::StrCat(server->address(), " (version ", info->version, ", pid ", info->pid, ")"));

  RETURN_IF_ERROR(CheckDriver(*info));

  const absl::StatusOr<std::vector<DeviceInfo>> devices = server->ListDevices();
  if (!devices.ok()) return Fail("Device", devices.status(), kReadTheLog, "no list of devices");
  bool has_problem = false;
  for (const DeviceInfo& each : *devices) {
    Report(absl::StrCat("Device ", each.index),
           absl::StrCat(FormatDevice(each), ", ", FormatSpares(each)));
    if (each.problem.empty()) continue;
    Report("Problem", each.problem);
    has_problem = true;
  }

  const absl::StatusOr<std::string> outcome = TrySession(*server, options);
  if (!outcome.ok()) {
    return Fail("Session", outcome.status(), has_problem ? kMendTheDevice : kReadTheLog,
                "no session works");
  }
  Report("Session", *outcome);
  Report("Next", has_problem ? kMendTheDevice : "All is well. `outboard demo` runs some kernels.");
  return absl::OkStatus();
}

}  // namespace outboard::cli

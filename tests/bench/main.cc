// outboard-bench: runs the same work natively and through both transports, and compares.

#include <unistd.h>

#include <cstdio>
#include <filesystem>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "outboard/server.h"
#include "proto/base/host.h"
#include "proto/base/status.h"
#include "proto/base/text.h"
#include "tests/bench/report.h"
#include "tests/bench/side.h"

namespace outboard::bench {
namespace {

constexpr char kUsage[] = R"(usage: outboard-bench [--json] [--quick] [--device INDEX]
Runs the same work natively and through the server that OUTBOARD_SERVER names, and compares.
  --json          print JSON in place of a table
  --quick         do just enough to see that everything works
  --device INDEX  the server's device to use; the default is 0
)";

struct Options {
  bool json = false;
  bool quick = false;
  uint32_t device = 0;
};

struct Side {
  std::string name;
  std::vector<std::string> command;
};

std::vector<Side> Sides(const Server& server, const Report& report) {
  const std::filesystem::path root = InstallRoot();
  const std::string module =
      root / "share/outboard/kernels" / (report.on_gpu() ? "bench.fatbin" : "bench.cpu.so");
  const std::string native = root / "bin/outboard-bench-native";
  const std::string client = root / "bin/outboard-bench-client";
  const std::string device = std::to_string(report.device.index);
  return {
      {kNative, {native, report.server.driver_path, report.device.uuid, module}},
      {kRing, {client, server.address(), device, "ring", module}},
      {"grpc", {client, server.address(), device, "grpc", module}},
  };
}

absl::StatusOr<Report> Measure(const Options& options) {
  ASSIGN_OR_RETURN(const Server server, Server::Connect());
  ASSIGN_OR_RETURN(const std::vector<DeviceInfo> devices, server.ListDevices());
  if (options.device >= devices.size()) {
    return absl::NotFoundError(absl::StrCat("there is no device ", options.device,
                                            "; the server has ", devices.size(),
                                            ", counted from 0"));
  }
  Report report{.device = devices[options.device], .quick = options.quick};
  ASSIGN_OR_RETURN(report.server, server.Describe());

  for (const Side& side : Sides(server, report)) {
    if (isatty(STDERR_FILENO)) std::fprintf(stderr, "Measuring %s...\n", side.name.c_str());
    absl::StatusOr<Results> results = RunSide(side.command, options.quick);
    if (!results.ok()) return WithContext(results.status(), side.name);
    report.columns.push_back({side.name, *std::move(results)});
  }
  return report;
}

// The exit codes are those of the outboard command.
int Run(const Options& options) {
  const absl::StatusOr<Report> report = Measure(options);
  if (!report.ok()) {
    std::fprintf(stderr, "outboard-bench: %s\n", std::string(report.status().message()).c_str());
    if (absl::IsUnavailable(report.status())) return 3;
    return IsLoss(report.status()) ? 4 : 1;
  }
  const std::string text = options.json ? ToJson(*report) : ToText(*report);
  if (std::fputs(text.c_str(), stdout) == EOF || std::fflush(stdout) == EOF) {
    std::perror("outboard-bench: cannot write the report");
    return 1;
  }
  return 0;
}

}  // namespace
}  // namespace outboard::bench

int main(int argc, char** argv) {
  outboard::bench::Options options;
  for (int i = 1; i < argc; ++i) {
    const std::string word = argv[i];
    if (word == "--json") {
      options.json = true;
    } else if (word == "--quick") {
      options.quick = true;
    } else if (word == "--device" && i + 1 < argc &&
               absl::SimpleAtoi(argv[i + 1], &options.device)) {
      ++i;
    } else if (word == "--help" || word == "-h") {
      std::fputs(outboard::bench::kUsage, stdout);
      return 0;
    } else {
      std::fprintf(stderr, "outboard-bench: cannot use %s here\n%s", outboard::Quote(word).c_str(),
                   outboard::bench::kUsage);
      return 2;
    }
  }
  return outboard::bench::Run(options);
}

// outboard-bench: runs the same work natively, through both transports and through the drop-in, and
// compares.

#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdio>
#include <cstdlib>
#include <filesystem>
#include <functional>
#include <iterator>
#include <map>
#include <set>
#include <string>
#include <thread>
#include <utility>
#include <vector>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "outboard/session.h"
#include "proto/base/host.h"
#include "proto/base/status.h"
#include "proto/base/text.h"
#include "tests/bench/output.h"
#include "tests/bench/processes.h"
#include "tests/bench/pytorch.h"
#include "tests/bench/report.h"
#include "tests/bench/side.h"
#include "tests/bench/spares.h"

namespace outboard::bench {
namespace {

constexpr char kUsage[] =
    R"(usage: outboard-bench [OPTION]...
Runs the same work natively and through the server that OUTBOARD_SERVER names, and compares.
  --json           print JSON in place of a table
  --quick          do just enough to see that everything works
  --runs N         run all sides N times in turn, from 1 to 100; each run gives one sample
  --device DEVICE  an index, a UUID, or "any" for the one with most free memory; the default is 0
  --all            run every workload; that is the default on a private server
  --only NAMES     run just these workloads; not with --all
                   "services" and "torch" each name all workloads that start with that word
Those marked * fault kernels, use up spare workers, or take much of the device's memory or time.
Its other users would feel that, so on a shared server they run only with --all or --only.
The workloads:
)";

std::string Usage() {
  std::string text = kUsage;
  for (const Workload& workload : Workloads({.quick = true, .gpu = true})) {
    absl::StrAppend(&text, "  ", workload.name, workload.disturbs ? " *\n" : "\n");
  }
  return text;
}

struct Options {
  bool help = false;
  bool json = false;
  bool quick = false;
  int runs = 1;
  SessionOptions device;
  bool all = false;
  std::set<std::string> only;
};

bool ParseDevice(const std::string& word, SessionOptions& options) {
  options = {};
  if (word == "any") {
    options.device = kAnyDevice;
  } else if (word.starts_with("GPU-")) {
    options.device_uuid = word;
  } else {
    return absl::SimpleAtoi(word, &options.device) && options.device != kAnyDevice;
  }
  return true;
}

bool ParseRuns(const std::string& word, int& runs) {
  return absl::SimpleAtoi(word, &runs) && runs >= 1 && runs <= 100;
}

absl::StatusOr<Options> ParseOptions(int argc, char** argv) {
  Options options;
  for (int i = 1; i < argc; ++i) {
    const std::string word = argv[i];
    const bool has_next = i + 1 < argc;
    if (word == "--help" || word == "-h") {
      options.help = true;
    } else if (word == "--json") {
      options.json = true;
    } else if (word == "--quick") {
      options.quick = true;
    } else if (word == "--all" && options.only.empty()) {
      options.all = true;
    } else if (word == "--only" && has_next && !options.all) {
      options.only.merge(std::set<std::string>(absl::StrSplit(argv[++i], ',')));
    } else if (has_next && ((word == "--runs" && ParseRuns(argv[i + 1], options.runs)) ||
                            (word == "--device" && ParseDevice(argv[i + 1], options.device)))) {
      ++i;
    } else {
      return absl::InvalidArgumentError("cannot use " + Quote(word) + " here");
    }
  }
  std::set<std::string> unknown = options.only;
  unknown.erase(kTorch);
  unknown.erase(kServices);
  for (const Workload& workload : Workloads({.quick = true, .gpu = true}))
    unknown.erase(workload.name);
  if (unknown.empty()) return options;
  return absl::InvalidArgumentError("there is no workload " + Quote(*unknown.begin()));
}

bool IsNamed(const Options& options, const Workload& workload) {
  for (const char* family : {kServices, kTorch}) {
    if (options.only.contains(family) && workload.name.starts_with(family)) return true;
  }
  return options.only.contains(workload.name);
}

absl::Status RefuseNvccPrograms(const Options& options) {
  for (const Workload& workload : Workloads({.quick = true, .gpu = true})) {
    if (!workload.nvcc_program.empty() && options.only.contains(workload.name))
      return absl::FailedPreconditionError("the workload " + workload.name + " needs a GPU");
  }
  return absl::OkStatus();
}

void ChooseWorkloads(const Options& options, Report& report) {
  const char* const address = std::getenv("OUTBOARD_SERVER");
  const bool may_disturb = options.all || (address && std::string_view(address) == "private");
  for (Workload& workload : Workloads(report.plan)) {
    if (options.only.empty() && IsPyTorch(workload) && !report.plan.gpu) {
      report.skipped[workload.name] = "there is no GPU";
    } else if (options.only.empty() && workload.disturbs && !may_disturb) {
      report.spared.push_back(workload.name);
    } else if (options.only.empty() || IsNamed(options, workload)) {
      report.workloads.push_back(std::move(workload));
    }
  }
}

// How many spare workers the server keeps. It tells only of those that are ready, so this waits
// until no more have come for a while.
absl::StatusOr<size_t> SparesAtRest(const Server& server, uint32_t device, const Scale& scale) {
  constexpr Seconds kPatienceForFirst(5);
  size_t most = 0;
  for (Stopwatch lull; lull.elapsed() < (most == 0 ? kPatienceForFirst : 10 * scale.settle);) {
    std::this_thread::sleep_for(kPollInterval);
    ASSIGN_OR_RETURN(const size_t ready, CountSpares(server, device));
    if (ready > most) lull = {};
    most = std::max(most, ready);
  }
  return most;
}

std::vector<std::string> CommandOf(const std::string& side, const Server& server,
                                   const Report& report) {
  const std::filesystem::path root = InstallRoot();
  const std::string module =
      root / "share/outboard/kernels" / (report.plan.gpu ? "bench.fatbin" : "bench.cpu.so");
  if (side == kNative) {
    return {root / "bin/outboard-bench-native", report.server.driver_path, report.device.uuid,
            module};
  }
  if (side == kDropIn) {
    return {root / "bin/outboard-bench-drop-in",
            server.address(),
            std::to_string(report.device.index),
            root / "lib/outboard/libcuda.so.1",
            report.device.uuid,
            module};
  }
  return {root / "bin/outboard-bench-client", server.address(), std::to_string(report.device.index),
          side, module};
}

// Where NVIDIA's driver and runtime may be.
std::string NativeLibraryPath(const std::string& of_driver) {
  const char* const own = std::getenv("LD_LIBRARY_PATH");
  return absl::StrCat(of_driver, of_driver.empty() ? "" : ":", own ? own : "", own ? ":" : "",
                      "/usr/local/cuda/lib64");
}

// One binary, with NVIDIA's libraries or with ours.
absl::StatusOr<Results> MeasureNvccProgram(const Workload& workload, const std::string& side,
                                           const Server& server, const Report& report) {
  const std::filesystem::path root = InstallRoot();
  const std::filesystem::path driver = report.server.driver_path;
  std::vector<std::string> command = workload.nvcc_program;
  command[0] = root / "bin" / command[0];
  const std::string libraries =
      side == kDropIn ? (root / "lib/outboard").string() : NativeLibraryPath(driver.parent_path());
  ASSIGN_OR_RETURN(
      SideProcess process,
      SideProcess::Start(
          command, report.plan, {}, /*input=*/-1,
          {"LD_LIBRARY_PATH=" + libraries, "CUDA_VISIBLE_DEVICES=" + report.device.uuid,
           "OUTBOARD_SERVER=" + server.address(), "OUTBOARD_TRANSPORT=ring",
           absl::StrCat(kSideVariable, "=", side)}));
  ASSIGN_OR_RETURN(const Results results, process.Finish());
  if (workload.name == kNvcc) {  // The other programs announce each figure themselves.
    for (const auto& [id, samples] : results) Announce(side, id, samples);
  }
  return results;
}

absl::StatusOr<Results> MeasureSide(const std::string& side, const Server& server,
                                    const Report& report) {
  std::vector<std::string> tasks;
  for (const Workload& workload : report.workloads) {
    if (workload.run == nullptr) continue;
    if (side == kRing || (side == kNative ? workload.native
                          : side == kGrpc ? workload.grpc
                                          : workload.drop_in)) {
      tasks.push_back(workload.name);
    }
  }
  if (tasks.empty()) return Results();
  if (isatty(STDERR_FILENO)) std::fprintf(stderr, "Measuring %s...\n", side.c_str());
  ASSIGN_OR_RETURN(SideProcess process,
                   SideProcess::Start(CommandOf(side, server, report), report.plan, tasks,
                                      /*input=*/-1, {absl::StrCat(kSideVariable, "=", side)}));
  return process.Finish();
}

// Each of several runs counts once, though a faster one takes more samples in its time.
Summary Combine(const Metric& metric, const std::vector<Samples>& runs) {
  if (runs.size() == 1) return Summarize(runs.front());
  Samples medians;
  for (const Samples& run : runs) medians.push_back(Quantile(run, 0.5));
  return Summarize(metric.kind == Kind::kWorst ? Samples{Quantile(medians, 1)} : medians);
}

bool Has(const Report& report, const char* workload) {
  return std::ranges::count(report.workloads, workload, &Workload::name) > 0;
}

// The last side's worker may still be ending, and a spare starting.
absl::Status AwaitQuiet(const Server& server, const Report& report) {
  RETURN_IF_ERROR(
      AwaitSpares(report.plan, [&] { return CountSpares(server, report.device.index); }));
  std::this_thread::sleep_for(ScaleOf(report.plan).settle);
  return absl::OkStatus();
}

constexpr std::array<const char*, 4> kSides = {kNative, kRing, kDropIn, kGrpc};

// What ran before may decide which cores a process gets, and the ring and the drop-in are close.
auto SidesInTurn(size_t turn) {
  auto sides = kSides;
  if (turn % 2 == 1) std::swap(sides[1], sides[2]);
  return sides;
}

// By side. A host's speed at starting programs drifts by half within seconds, so the sides take
// turns at each sample.
absl::StatusOr<std::map<std::string, Samples>> MeasureStarts(const Server& server,
                                                             const Report& report, size_t run) {
  if (isatty(STDERR_FILENO)) std::fputs("Measuring starts...\n", stderr);
  std::map<std::string, Samples> starts;
  for (size_t i = 0; i < ScaleOf(report.plan).starts; ++i) {
    for (const char* side : SidesInTurn(run + i)) {
      RETURN_IF_ERROR(AwaitQuiet(server, report));
      const absl::StatusOr<double> time = TimeStart(CommandOf(side, server, report), report.plan);
      if (!time.ok()) return WithContext(time.status(), absl::StrCat(side, ": ", kStart));
      starts[side].push_back(*time);
    }
  }
  for (const auto& [side, samples] : starts) Announce(side, kStart, samples);
  return starts;
}

// Processes differ by more than the samples of one do, so each run has new ones.
absl::Status MeasureSides(const Server& server, Report& report) {
  std::map<std::string, std::map<std::string, std::vector<Samples>>> taken;  // By side and metric.
  const auto take = [&](const char* side, auto measure) {
    RETURN_IF_ERROR(AwaitQuiet(server, report));
    const absl::StatusOr<Results> results = measure(side, server, report);
    if (!results.ok()) return WithContext(results.status(), side);
    for (const auto& [id, samples] : *results) taken[side][id].push_back(samples);
    return absl::OkStatus();
  };
  const auto take_nvcc_program = [&](Workload& workload) {
    const auto measure = std::bind_front(MeasureNvccProgram, std::cref(workload));
    const absl::Status native = take(kNative, measure);
    if (absl::IsNotFound(native)) {
      workload.note = workload.name +
                      ": native needs NVIDIA's libcudart.so.13, which is not on LD_LIBRARY_PATH.";
    } else if (!native.ok()) {
      return native;
    }
    return take(kDropIn, measure);
  };
  for (int run = 0; run < report.runs; ++run) {
    for (const char* side : SidesInTurn(run)) {
      RETURN_IF_ERROR(take(side, MeasureSide));
    }
    if (Has(report, kStart)) {
      ASSIGN_OR_RETURN(const auto starts, MeasureStarts(server, report, run));
      for (const auto& [side, samples] : starts) taken[side][kStart].push_back(samples);
    }
    for (Workload& workload : report.workloads) {
      if (!workload.nvcc_program.empty()) RETURN_IF_ERROR(take_nvcc_program(workload));
    }
  }
  for (const char* side : kSides) {
    Column& column = report.columns.emplace_back(Column{side});
    for (const Workload& workload : report.workloads) {
      for (const Metric& metric : workload.metrics) {
        if (const auto runs = taken[side].find(metric.id); runs != taken[side].end())
          column.figures[metric.id] = Combine(metric, runs->second);
      }
    }
  }
  return absl::OkStatus();
}

absl::Status AddPyTorch(const Server& server, Report& report) {
  std::map<std::string, std::vector<Samples>> taken;  // By "SIDE:METRIC".
  for (int run = 0; run < report.runs; ++run) {
    ASSIGN_OR_RETURN(const Results results, MeasurePyTorch(server.address(), report));
    for (const auto& [id, samples] : results) taken[id].push_back(samples);
  }
  for (Column& column : report.columns) {
    for (const Workload& workload : report.workloads) {
      for (const Metric& metric : workload.metrics) {
        if (const auto runs = taken.find(column.side + ":" + metric.id); runs != taken.end())
          column.figures[metric.id] = Combine(metric, runs->second);
      }
    }
  }
  return absl::OkStatus();
}

absl::Status CheckAgreement(const Report& report) {
  for (const Workload& workload : report.workloads) {
    for (const Metric& metric : workload.metrics) {
      const auto& natives = report.columns.front().figures;
      if (metric.kind != Kind::kResult || !natives.contains(metric.id)) continue;
      const double native = natives.at(metric.id).median;
      for (const Column& column : report.columns) {
        if (!column.figures.contains(metric.id)) continue;
        const Summary& result = column.figures.at(metric.id);
        if (result.min == native && result.max == native) continue;
        return absl::DataLossError(absl::StrCat(column.side, ": ", workload.name,
                                                ": wrong result: it differs from native's"));
      }
    }
  }
  return absl::OkStatus();
}

// Opening a session also has a private server start the device's spares.
absl::StatusOr<DeviceInfo> ChooseDevice(const Server& server, const SessionOptions& options) {
  ASSIGN_OR_RETURN(const Session session, Session::Open(server, options));
  return session.device();
}

absl::StatusOr<Report> Measure(const Options& options) {
  unsetenv("OUTBOARD_GROUP");  // The caller's group must not share our faults.
  ASSIGN_OR_RETURN(const Server server, Server::Connect());
  ASSIGN_OR_RETURN(const DeviceInfo device, ChooseDevice(server, options.device));
  Report report{.device = device,
                .plan = {.quick = options.quick,
                         .gpu = device.architecture != "cpu",
                         .device_bytes = device.memory_bytes},
                .runs = options.runs};
  ASSIGN_OR_RETURN(report.server, server.Describe());
  if (!report.plan.gpu) RETURN_IF_ERROR(RefuseNvccPrograms(options));
  ChooseWorkloads(options, report);
  ASSIGN_OR_RETURN(report.plan.spares, SparesAtRest(server, device.index, ScaleOf(report.plan)));

  RETURN_IF_ERROR(MeasureSides(server, report));
  RETURN_IF_ERROR(CheckAgreement(report));
  if (Has(report, kSharing)) {
    if (isatty(STDERR_FILENO)) std::fputs("Measuring sharing...\n", stderr);
    const absl::StatusOr<Sharing> sharing =
        MeasureSharing({server, device, report.plan, CommandOf(kNative, server, report),
                        CommandOf(kRing, server, report)});
    if (!sharing.ok()) return WithContext(sharing.status(), kSharing);
    report.sharing = *sharing;
  }
  RETURN_IF_ERROR(AddPyTorch(server, report));
  return report;
}

// The exit codes are those of the outboard command.
int Main(int argc, char** argv) {
  const auto complain = [](const absl::Status& status) {
    std::fprintf(stderr, "outboard-bench: %s\n", Printable(std::string(status.message())).c_str());
  };
  const absl::StatusOr<Options> options = ParseOptions(argc, argv);
  if (!options.ok()) {
    complain(options.status());
    std::fputs(Usage().c_str(), stderr);
    return 2;
  }
  if (options->help) {
    std::fputs(Usage().c_str(), stdout);
    return 0;
  }
  const absl::StatusOr<Report> report = Measure(*options);
  if (!report.ok()) {
    complain(report.status());
    if (absl::IsUnavailable(report.status())) return 3;
    return IsLoss(report.status()) ? 4 : 1;
  }
  const std::string text = options->json ? ToJson(*report) : ToText(*report);
  if (std::fputs(text.c_str(), stdout) == EOF || std::fflush(stdout) == EOF) {
    std::perror("outboard-bench: cannot write the report");
    return 1;
  }
  return report->failed.empty() ? 0 : 1;
}

}  // namespace
}  // namespace outboard::bench

int main(int argc, char** argv) { return outboard::bench::Main(argc, argv); }

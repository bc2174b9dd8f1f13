#include "tests/bench/report.h"

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>
#include <optional>
#include <string_view>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "proto/base/host.h"
#include "proto/base/text.h"

namespace outboard::bench {
namespace {

using Json = nlohmann::ordered_json;
using Row = std::vector<std::string>;

const Summary* Find(const Report& report, std::string_view side, const std::string& id) {
  for (const Column& column : report.columns) {
    const auto found = column.figures.find(id);
    if (column.side == side && found != column.figures.end()) return &found->second;
  }
  return nullptr;
}

const Summary* Find(const Report& report, std::string_view side, const Metric& metric) {
  return Find(report, side, metric.id);
}

bool HasRatio(Kind kind) { return kind == Kind::kTime || kind == Kind::kThroughput; }

std::optional<double> RatioToNative(const Report& report, std::string_view side,
                                    const Metric& metric) {
  const Summary* const figure = Find(report, side, metric);
  const Summary* const native = Find(report, kNative, metric);
  if (!HasRatio(metric.kind) || side == kNative || !figure || !native) return std::nullopt;
  return figure->median / native->median;
}

std::optional<double> RatioToBaseline(const Report& report, std::string_view side,
                                      const Metric& metric) {
  if (!metric.target || metric.target->of != Target::Of::kBaseline) return std::nullopt;
  const Summary* const figure = Find(report, side, metric);
  const Summary* const baseline = Find(report, side, metric.target->baseline);
  if (!figure || !baseline) return std::nullopt;
  return figure->median / baseline->median;
}

// The drop-in's figure over that of the API that it is built on.
std::optional<double> DropInOverRing(const Report& report, const Metric& metric) {
  const Summary* const drop_in = Find(report, kDropIn, metric);
  const Summary* const ring = Find(report, kRing, metric);
  if (!HasRatio(metric.kind) || !drop_in || !ring) return std::nullopt;
  return drop_in->median / ring->median;
}

// The targets are for the full run on a GPU, and mean nothing elsewhere.
bool HasTargets(const Report& report) { return report.plan.gpu && !report.plan.quick; }

std::optional<bool> MeetsTarget(const Report& report, const Metric& metric) {
  const char* const side = Find(report, kRing, metric) ? kRing : kDropIn;
  const Summary* const ours = Find(report, side, metric);
  if (!HasTargets(report) || !metric.target || !ours) return std::nullopt;
  const Target::Of of = metric.target->of;
  const auto within = [&, limit = metric.target->limit](double figure) {
    if (!HasRatio(metric.kind)) return figure < limit;
    return metric.kind == Kind::kTime ? figure <= limit : figure >= limit;
  };
  if (of == Target::Of::kValue) return within(ours->median);
  const auto ratio_of = of == Target::Of::kRatio ? RatioToNative : RatioToBaseline;
  const std::optional<double> ratio = ratio_of(report, side, metric);
  if (!ratio) return std::nullopt;
  return within(*ratio) && within(ratio_of(report, kDropIn, metric).value_or(*ratio));
}

std::optional<bool> KeepsUp(const Report& report, const Metric& metric) {
  const std::optional<double> ratio = DropInOverRing(report, metric);
  if (!HasTargets(report) || !ratio) return std::nullopt;
  return metric.kind == Kind::kTime ? *ratio <= 1.1 : *ratio >= 0.9;
}

struct KindWords {
  const char* name;
  const char* bound;
};

KindWords WordsFor(Kind kind) {
  if (kind == Kind::kTime) return {"time", "at most"};
  if (kind == Kind::kThroughput) return {"throughput", "at least"};
  if (kind == Kind::kResult) return {"result", ""};
  return {"amount", "under"};
}

struct TargetWords {
  const char* name;
  const char* after_limit;
};

TargetWords WordsFor(Target::Of of) {
  if (of == Target::Of::kRatio) return {"ratio", "x"};
  if (of == Target::Of::kBaseline) return {"over_baseline", "x the row above"};
  return {"value", ""};
}

// Three significant digits, and never an exponent.
std::string Number(double value) {
  if (value == std::floor(value)) return absl::StrFormat("%.0f", value);
  const int decimals = 2 - static_cast<int>(std::floor(std::log10(value)));
  return absl::StrFormat("%.*f", std::clamp(decimals, 0, 4), value);
}

std::string FigureText(const Summary* figure) {
  if (figure == nullptr) return "-";
  if (figure->samples == 1) return Number(figure->median);
  return absl::StrFormat("%s (%.0f%%)", Number(figure->median),
                         (figure->p75 - figure->p25) / figure->median * 100);
}

std::string TargetText(const Report& report, const Metric& metric) {
  const std::optional<bool> met = MeetsTarget(report, metric);
  if (!met) return "";
  return absl::StrCat(*met ? "met: " : "MISSED: ", WordsFor(metric.kind).bound, " ",
                      metric.target->limit, WordsFor(metric.target->of).after_limit);
}

Row MetricRow(const Report& report, const Metric& metric) {
  Row row = {metric.title, metric.unit};
  for (const Column& column : report.columns) {
    row.push_back(FigureText(Find(report, column.side, metric)));
    if (column.side == kNative) continue;
    const std::optional<double> ratio = RatioToNative(report, column.side, metric);
    row.push_back(ratio ? Number(*ratio) + "x" : "");
  }
  row.emplace_back(HasRatio(metric.kind) ? WordsFor(metric.kind).name : "");
  row.push_back(TargetText(report, metric));
  const std::optional<double> over_ring = DropInOverRing(report, metric);
  const std::optional<bool> keeps_up = KeepsUp(report, metric);
  row.push_back(absl::StrCat(over_ring ? Number(*over_ring) + "x" : "",
                             !keeps_up   ? ""
                             : *keeps_up ? ", within 10%"
                                         : ", MISSED: within 10%"));
  return row;
}

std::vector<Row> Table(const Report& report) {
  Row header = {"", "unit"};
  for (const Column& column : report.columns) {
    header.push_back(column.side);
    if (column.side != kNative) header.emplace_back("ratio");
  }
  header.insert(header.end(),
                {"ratio of", HasTargets(report) ? "target" : "", "drop-in over ring"});

  std::vector<Row> rows = {header};
  for (const Workload& workload : report.workloads) {
    for (const Metric& metric : workload.metrics) rows.push_back(MetricRow(report, metric));
  }
  return rows;
}

std::string Align(const std::vector<Row>& rows) {
  std::vector<size_t> widths(rows[0].size());
  for (const Row& row : rows) {
    for (size_t i = 0; i < row.size(); ++i) widths[i] = std::max(widths[i], row[i].size());
  }
  std::string text;
  for (const Row& row : rows) {
    for (size_t i = 0; i < row.size(); ++i) {
      text.append(row[i]).append(widths[i] - row[i].size() + 2, ' ');
    }
    absl::StripTrailingAsciiWhitespace(&text);
    text += '\n';
  }
  return text;
}

template <typename T>
Json OrNull(const std::optional<T>& value) {
  return value ? Json(*value) : Json();
}

Json SummaryJson(const Summary& figure) {
  return {{"median", figure.median}, {"min", figure.min}, {"p25", figure.p25},
          {"p75", figure.p75},       {"max", figure.max}, {"samples", figure.samples}};
}

Json MetricJson(const Report& report, const Workload& workload, const Metric& metric) {
  Json json = {{"id", metric.id},     {"workload", workload.name},          {"title", metric.title},
               {"unit", metric.unit}, {"kind", WordsFor(metric.kind).name}, {"target", nullptr}};
  if (metric.target) {
    json["target"] = {{"bound", WordsFor(metric.kind).bound},
                      {"limit", metric.target->limit},
                      {"of", WordsFor(metric.target->of).name},
                      {"met", OrNull(MeetsTarget(report, metric))}};
  }
  for (const Column& column : report.columns) {
    Json& side = json["sides"][column.side];
    const Summary* const figure = Find(report, column.side, metric);
    if (figure == nullptr) continue;
    side = SummaryJson(*figure);
    side["ratio"] = OrNull(RatioToNative(report, column.side, metric));
    if (const std::optional<double> ratio = RatioToBaseline(report, column.side, metric))
      side["over_baseline"] = *ratio;
    if (column.side != kDropIn) continue;
    side["over_ring"] = OrNull(DropInOverRing(report, metric));
    side["within_a_tenth"] = OrNull(KeepsUp(report, metric));
  }
  return json;
}

Json SizesJson(const Scale& scale) {
  const auto of = [](const Holding& holding) {
    return Json{{"buffers", holding.buffers},
                {"buffer_bytes", holding.buffer_bytes},
                {"modules", holding.modules}};
  };
  return {{"copy_bytes", scale.copy_bytes},
          {"recovery", of(scale.much)},
          {"many_pooled", of(scale.pooled)},
          {"many_separate", of(scale.separate)},
          {"faults", scale.faults},
          {"fill_limit_bytes", scale.fill_bytes == SIZE_MAX ? Json() : Json(scale.fill_bytes)}};
}

struct NamedWay {
  const char* id;
  const char* title;
  const Way* way;  // Null if it did not run.
};

std::vector<NamedWay> WaysOf(const Sharing& sharing) {
  return {{"native", "Native processes", &sharing.native},
          {"mps", "Native processes under MPS", sharing.mps.ok() ? &*sharing.mps : nullptr},
          {"sessions", "Sessions, a worker each", &sharing.sessions},
          {"group", "One group", &sharing.group}};
}

double Speedup(const Way& way, const Way& base) {
  return Quantile(way.launches_per_second, 0.5) / Quantile(base.launches_per_second, 0.5);
}

// A figure of the group, and its least on a GPU.
struct Goal {
  const char* id;
  const char* title;
  std::optional<double> value;
  double limit;

  std::optional<bool> Met(const Report& report) const {
    return HasTargets(report) && value ? std::optional(*value >= limit) : std::nullopt;
  }
};

std::vector<Goal> GoalsOf(const Sharing& sharing) {
  const Way& group = sharing.group;
  return {{"over_native", "The group's launches over native's", Speedup(group, sharing.native), 15},
          {"over_mps", "The group's launches over MPS's",
           sharing.mps.ok() ? std::optional(Speedup(group, *sharing.mps)) : std::nullopt, 0.95},
          {"slowest_share", "Its slowest client over the mean", Quantile(group.slowest_share, 0.5),
           0.8}};
}

std::string SharingText(const Report& report, const Sharing& sharing) {
  std::vector<Row> ways = {
      {"", "launches/s", "ratio", "slowest client", "device MiB per client", "workers"}};
  for (const auto& [id, title, way] : WaysOf(sharing)) {
    if (way == nullptr) continue;
    const Summary launches = Summarize(way->launches_per_second);
    const Summary share = Summarize(way->slowest_share);
    ways.push_back({title, FigureText(&launches), Number(Speedup(*way, sharing.native)) + "x",
                    FigureText(&share), way->device_mib_each ? Number(*way->device_mib_each) : "-",
                    way->workers == 0 ? "-" : absl::StrCat(way->workers)});
  }
  std::vector<Row> goals;
  for (const Goal& goal : GoalsOf(sharing)) {
    const std::optional<bool> met = goal.Met(report);
    goals.push_back(
        {goal.title, goal.value ? Number(*goal.value) + "x" : "-",
         met ? absl::StrCat(*met ? "met" : "MISSED", ": at least ", goal.limit, "x") : ""});
  }
  std::string text = absl::StrFormat(
      "Sharing: %d client processes each launch and wait for a kernel of %s us, in one block.\n"
      "One native client alone does that %s times a second.\n\n%s\n%s\n",
      kSharingClients, Number(sharing.kernel_microseconds), Number(Quantile(sharing.alone, 0.5)),
      Align(ways), Align(goals));
  if (!sharing.mps.ok()) {
    absl::StrAppend(&text, "MPS was not measured: ",
                    Printable(std::string(sharing.mps.status().message())), "\n");
  }
  if (report.plan.gpu && report.plan.spares > 0) {
    text += "The group's memory includes the spare workers that the server starts for groups.\n";
  }
  return text;
}

Json SharingJson(const Report& report, const Sharing& sharing) {
  Json json = {{"clients", kSharingClients},
               {"kernel_microseconds", sharing.kernel_microseconds},
               {"alone_launches_per_second", SummaryJson(Summarize(sharing.alone))},
               {"mps_problem", std::string(sharing.mps.status().message())}};
  for (const auto& [id, title, way] : WaysOf(sharing)) {
    Json& entry = json["ways"][id];
    if (way == nullptr) continue;
    entry = {{"launches_per_second", SummaryJson(Summarize(way->launches_per_second))},
             {"ratio", Speedup(*way, sharing.native)},
             {"slowest_share", SummaryJson(Summarize(way->slowest_share))},
             {"device_mib_per_client", OrNull(way->device_mib_each)},
             {"workers", way->workers}};
  }
  for (const Goal& goal : GoalsOf(sharing)) {
    json["targets"][goal.id] = {
        {"value", OrNull(goal.value)}, {"at_least", goal.limit}, {"met", OrNull(goal.Met(report))}};
  }
  return json;
}

}  // namespace

std::string ToText(const Report& report) {
  const std::vector<Row> rows = Table(report);
  std::string tables = rows.size() > 1 ? Align(rows) + "\n" : "";
  if (report.sharing) absl::StrAppend(&tables, SharingText(report, *report.sharing));
  std::string text = absl::StrFormat(
      "Device %d: %s (%s)\nDriver: %s (CUDA %s)\nHost: %d CPUs\nSpare workers: %d\n\n%s"
      "Medians, with the spread of the middle half of the samples. Ratios are to native: lower is\n"
      "better for time, and higher for throughput.\n",
      report.device.index, report.device.name, report.device.architecture,
      report.server.driver_path, CudaVersion(report.server.driver_version), CoreCount(),
      report.plan.spares, tables);
  if (report.runs > 1)
    absl::StrAppend(&text, "Each of ", report.runs, " runs gave its median as one sample.\n");
  for (const Workload& workload : report.workloads) {
    if (!workload.note.empty()) absl::StrAppend(&text, workload.note, "\n");
  }
  if (report.plan.spares == 0)
    text += "With no spare, each start and recovery waits for a new worker.\n";
  if (!report.spared.empty()) {
    absl::StrAppend(
        &text, "Left out, as they would disturb this server's other users (--all runs them):\n",
        absl::StrJoin(report.spared, ", "), ".\n");
  }
  std::map<std::string, std::vector<std::string>> skipped;  // By reason.
  for (const auto& [name, reason] : report.skipped) skipped[reason].push_back(name);
  for (const auto& [reason, names] : skipped)
    absl::StrAppend(&text, "Skipped, as ", reason, ": ", absl::StrJoin(names, ", "), ".\n");
  if (!report.failed.empty())
    absl::StrAppend(&text, "FAILED: ", absl::StrJoin(report.failed, ", "), ".\n");
  if ((!report.plan.gpu || report.plan.quick) && std::ranges::any_of(report.workloads, IsPyTorch)) {
    absl::StrAppend(&text, "PyTorch ran tiny models, and at most 2 processes for each side",
                    report.plan.gpu ? "" : ", on its CPU device", ".\n");
  }
  if (!report.plan.gpu) {
    text +=
        "These are not GPU figures: this is the CPU driver, and no target applies. It has no\n"
        "cuMemAlloc, so the native side uses registered host memory and times no allocation.\n";
  }
  if (report.plan.quick) text += "This quick run only shows that everything works.\n";
  return text;
}

std::string ToJson(const Report& report) {
  Json json = {{"version", report.server.version},
               {"device",
                {{"index", report.device.index},
                 {"name", report.device.name},
                 {"architecture", report.device.architecture}}},
               {"driver",
                {{"path", report.server.driver_path},
                 {"version", CudaVersion(report.server.driver_version)}}},
               {"cpus", CoreCount()},
               {"gpu", report.plan.gpu},
               {"quick", report.plan.quick},
               {"runs", report.runs},
               {"spare_workers", report.plan.spares},
               {"sizes", SizesJson(ScaleOf(report.plan))},
               {"left_out", report.spared},
               {"skipped", report.skipped},
               {"failed", report.failed},
               {"metrics", Json::array()},
               {"sharing", report.sharing ? SharingJson(report, *report.sharing) : Json()}};
  for (const Workload& workload : report.workloads) {
    for (const Metric& metric : workload.metrics) {
      json["metrics"].push_back(MetricJson(report, workload, metric));
    }
  }
  return json.dump(2, ' ', false, Json::error_handler_t::replace) + "\n";
}

}  // namespace outboard::bench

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

const Summary* Find(const Report& report, std::string_view side, const Metric& metric) {
  for (const Column& column : report.columns) {
    const auto found = column.figures.find(metric.id);
    if (column.side == side && found != column.figures.end()) return &found->second;
  }
  return nullptr;
}

std::optional<double> Ratio(const Report& report, std::string_view side, const Metric& metric) {
  const Summary* const figure = Find(report, side, metric);
  const Summary* const native = Find(report, kNative, metric);
  if (metric.kind == Kind::kAmount || side == kNative || !figure || !native) return std::nullopt;
  return figure->median / native->median;
}

// The targets are for the full run on a GPU, and mean nothing elsewhere.
bool HasTargets(const Report& report) { return report.plan.gpu && !report.plan.quick; }

std::optional<bool> MeetsTarget(const Report& report, const Metric& metric) {
  const Summary* const ring = Find(report, kRing, metric);
  if (!HasTargets(report) || !metric.target || !ring) return std::nullopt;
  const auto [of, limit] = *metric.target;
  const std::optional<double> figure =
      of == Target::Of::kValue ? ring->median : Ratio(report, kRing, metric);
  if (!figure) return std::nullopt;
  if (metric.kind == Kind::kAmount) return *figure < limit;
  return metric.kind == Kind::kTime ? *figure <= limit : *figure >= limit;
}

struct KindWords {
  const char* name;
  const char* bound;
};

KindWords WordsFor(Kind kind) {
  if (kind == Kind::kTime) return {"time", "at most"};
  if (kind == Kind::kThroughput) return {"throughput", "at least"};
  return {"amount", "under"};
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
                      metric.target->limit, metric.target->of == Target::Of::kRatio ? "x" : "");
}

Row MetricRow(const Report& report, const Metric& metric) {
  Row row = {metric.title, metric.unit};
  for (const Column& column : report.columns) {
    row.push_back(FigureText(Find(report, column.side, metric)));
    if (column.side == kNative) continue;
    const std::optional<double> ratio = Ratio(report, column.side, metric);
    row.push_back(ratio ? Number(*ratio) + "x" : "");
  }
  row.emplace_back(metric.kind == Kind::kAmount ? "" : WordsFor(metric.kind).name);
  row.push_back(TargetText(report, metric));
  return row;
}

std::vector<Row> Table(const Report& report) {
  Row header = {"", "unit"};
  for (const Column& column : report.columns) {
    header.push_back(column.side);
    if (column.side != kNative) header.emplace_back("ratio");
  }
  header.insert(header.end(), {"ratio of", HasTargets(report) ? "the ring's target" : ""});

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

Json MetricJson(const Report& report, const Workload& workload, const Metric& metric) {
  Json json = {{"id", metric.id},     {"workload", workload.name},          {"title", metric.title},
               {"unit", metric.unit}, {"kind", WordsFor(metric.kind).name}, {"target", nullptr}};
  if (metric.target) {
    json["target"] = {{"bound", WordsFor(metric.kind).bound},
                      {"limit", metric.target->limit},
                      {"of", metric.target->of == Target::Of::kRatio ? "ratio" : "value"},
                      {"met", OrNull(MeetsTarget(report, metric))}};
  }
  for (const Column& column : report.columns) {
    Json& side = json["sides"][column.side];
    const Summary* const figure = Find(report, column.side, metric);
    if (figure == nullptr) continue;
    side = {{"median", figure->median},
            {"min", figure->min},
            {"p25", figure->p25},
            {"p75", figure->p75},
            {"max", figure->max},
            {"samples", figure->samples},
            {"ratio", OrNull(Ratio(report, column.side, metric))}};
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

}  // namespace

std::string ToText(const Report& report) {
  std::string text = absl::StrFormat(
      "Device %d: %s (%s)\nDriver: %s (CUDA %s)\nHost: %d CPUs\nSpare workers: %d\n\n%s\n"
      "Medians, with the spread of the middle half of the samples. Ratios are to native: lower is\n"
      "better for time, and higher for throughput.\n",
      report.device.index, report.device.name, report.device.architecture,
      report.server.driver_path, CudaVersion(report.server.driver_version), CoreCount(),
      report.plan.spares, Align(Table(report)));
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
               {"spare_workers", report.plan.spares},
               {"sizes", SizesJson(ScaleOf(report.plan))},
               {"left_out", report.spared}};
  for (const Workload& workload : report.workloads) {
    for (const Metric& metric : workload.metrics) {
      json["metrics"].push_back(MetricJson(report, workload, metric));
    }
  }
  return json.dump(2, ' ', false, Json::error_handler_t::replace) + "\n";
}

}  // namespace outboard::bench

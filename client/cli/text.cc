#include "client/cli/text.h"

#include <algorithm>
#include <bit>

#include "absl/strings/ascii.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"

namespace outboard::cli {
namespace {

bool IsPrintable(uint32_t c) {
  const auto within = [c](uint32_t first, uint32_t last) { return c >= first && c <= last; };
  const bool control = (c < 0x20 && c != '\t') || within(0x7f, 0x9f);
  const bool reorders = within(0x200e, 0x200f) || within(0x2028, 0x202e) || within(0x2066, 0x2069);
  return !control && !reorders && !within(0xd800, 0xdfff) && c <= 0x10ffff;
}

// The length of the printable UTF-8 character that `text` starts with, or 0.
size_t PrintableLength(absl::string_view text) {
  const auto lead = static_cast<uint8_t>(text.front());
  const size_t length = std::countl_one(lead);
  if (length == 0) return IsPrintable(lead) ? 1 : 0;
  if (length == 1 || length > 4 || length > text.size()) return 0;
  uint32_t c = lead & (0x7fU >> length);
  for (const char next : text.substr(1, length - 1)) {
    if ((next & 0xc0) != 0x80) return 0;
    c = c << 6 | (next & 0x3f);
  }
  constexpr uint32_t kSmallest[] = {0, 0, 0x80, 0x800, 0x10000};  // Less has a shorter form.
  return c >= kSmallest[length] && IsPrintable(c) ? length : 0;
}

std::string Cell(absl::string_view text) {
  return absl::StrReplaceAll(Printable(text), {{"\t", "\\x09"}});
}

// In characters, which is the width of most.
size_t Width(const std::string& text) {
  return std::ranges::count_if(text, [](char byte) { return (byte & 0xc0) != 0x80; });
}

}  // namespace

std::string Printable(absl::string_view text) {
  std::string result;
  while (!text.empty()) {
    const size_t length = PrintableLength(text);
    if (length == 0) absl::StrAppendFormat(&result, "\\x%02x", static_cast<uint8_t>(text.front()));
    result.append(text.data(), length);
    text.remove_prefix(std::max<size_t>(length, 1));
  }
  return result;
}

std::string PrintableLines(absl::string_view text, size_t indent) {
  std::string result;
  for (const absl::string_view line :
       absl::StrSplit(absl::StripTrailingAsciiWhitespace(text), '\n')) {
    if (!result.empty()) result.append("\n").append(indent, ' ');
    result += Printable(line);
  }
  return result;
}

std::string PrintableOutput(absl::string_view text) {
  const auto append = [](std::string* to, absl::string_view line) { *to += Printable(line); };
  return absl::StrJoin(absl::StrSplit(text, '\n'), "\n", append);
}

std::string FormatBytes(uint64_t bytes) {
  if (bytes < 1024) return absl::StrFormat("%d B", bytes);
  const int power = (63 - std::countl_zero(bytes)) / 10;
  const double units = static_cast<double>(bytes) / static_cast<double>(1ULL << (10 * power));
  return absl::StrFormat("%.1f %ciB", units, "KMGTPE"[power - 1]);
}

std::string FormatDevice(const DeviceInfo& device) {
  const std::string kind =
      device.architecture == "cpu" ? "the CPU driver, not a GPU" : device.architecture;
  return Printable(
      absl::StrFormat("%s (%s; %s)", device.name, kind, FormatBytes(device.memory_bytes)));
}

std::string FormatSpares(const DeviceInfo& device) {
  if (device.spare_workers.empty()) return "no spare worker is ready";
  return "spare workers: " + absl::StrJoin(device.spare_workers, ", ");
}

void PrintProblems(const std::vector<DeviceInfo>& devices) {
  for (const DeviceInfo& device : devices) {
    if (device.problem.empty()) continue;
    absl::PrintF("Device %d is unavailable: %s\n", device.index, PrintableLines(device.problem, 2));
  }
}

std::string OrDash(const std::string& text) { return text.empty() ? "-" : text; }

std::string FormatPid(int32_t pid) { return pid == 0 ? "-" : std::to_string(pid); }

std::string FormatGroup(const SessionInfo& session) {
  if (session.group.empty()) return "-";
  if (session.isolated) return session.group + " (isolated)";
  if (session.priority == Priority::kHigh) return session.group + " (high priority)";
  if (session.priority == Priority::kLow) return session.group + " (low priority)";
  return session.group;
}

std::vector<std::string> FormatTable(const Table& rows) {
  std::vector<size_t> widths;
  for (const auto& row : rows) {
    widths.resize(row.size());
    for (size_t i = 0; i < row.size(); ++i) widths[i] = std::max(widths[i], Width(Cell(row[i])));
  }
  std::vector<std::string> lines;
  for (const auto& row : rows) {
    std::string& line = lines.emplace_back();
    for (size_t i = 0; i < row.size(); ++i) {
      const std::string cell = Cell(row[i]);
      line.append(cell).append(i + 1 < row.size() ? widths[i] - Width(cell) + 2 : 0, ' ');
    }
  }
  return lines;
}

void PrintTable(const Table& rows) {
  for (const std::string& line : FormatTable(rows)) absl::PrintF("%s\n", line);
}

void PrintBuffers(const std::vector<PublishedInfo>& buffers) {
  Table rows = {{"BUFFER", "OWNER", "DEVICE", "SIZE", "SESSIONS", "ADDRESS"}};
  for (const PublishedInfo& buffer : buffers) {
    rows.push_back({buffer.name,
                    buffer.tenant.empty() ? std::to_string(buffer.owner) : buffer.tenant,
                    std::to_string(buffer.device), FormatBytes(buffer.size),
                    std::to_string(buffer.sessions), absl::StrFormat("%#x", buffer.address)});
  }
  PrintTable(rows);
}

}  // namespace outboard::cli

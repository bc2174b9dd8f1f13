#include "client/cli/compile/source_text.h"

#include <algorithm>
#include <cstdint>
#include <optional>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "client/cli/compile/workspace.h"
#include "client/cli/status_macros.h"

namespace outboard::cli {
namespace {

constexpr size_t kMaxSourceMiB = 256;
constexpr uint32_t kByteOrderMark = 0xfeff;

// UTF-16 or UTF-32.
struct WideEncoding {
  size_t width;
  bool big_endian;

  uint32_t UnitAt(absl::string_view bytes, size_t offset) const {
    uint32_t unit = 0;
    for (size_t i = 0; i < width; ++i) {
      unit = unit << 8 | static_cast<uint8_t>(bytes[offset + (big_endian ? i : width - 1 - i)]);
    }
    return unit;
  }
};

// C++ starts with an ASCII character, so the first unit tells even where there is no mark.
std::optional<WideEncoding> DetectWideEncoding(absl::string_view bytes) {
  for (const WideEncoding encoding : {WideEncoding{4, false}, {4, true}, {2, false}, {2, true}}) {
    if (bytes.size() < encoding.width) continue;
    const uint32_t first = encoding.UnitAt(bytes, 0);
    if (first == kByteOrderMark || (first >= '\t' && first <= '~')) return encoding;
  }
  return std::nullopt;
}

void AppendUtf8(uint32_t c, std::string& text) {
  constexpr uint8_t kLeads[] = {0, 0xc0, 0xe0, 0xf0};
  const int tail = (c >= 0x80) + (c >= 0x800) + (c >= 0x10000);
  text += static_cast<char>(kLeads[tail] | c >> 6 * tail);
  for (int i = tail - 1; i >= 0; --i) text += static_cast<char>(0x80 | (c >> 6 * i & 0x3f));
}

std::string ToUtf8(absl::string_view bytes, WideEncoding encoding) {
  std::string text;
  uint32_t high_surrogate = 0;
  for (size_t offset = 0; offset + encoding.width <= bytes.size(); offset += encoding.width) {
    const uint32_t unit = encoding.UnitAt(bytes, offset);
    if (unit >> 10 == 0xd800 >> 10) {
      high_surrogate = unit & 0x3ff;
    } else if (unit >> 10 == 0xdc00 >> 10) {
      AppendUtf8(0x10000 + (high_surrogate << 10) + (unit & 0x3ff), text);
    } else {
      AppendUtf8(unit, text);
    }
  }
  return text;
}

}  // namespace

absl::StatusOr<SourceText> ReadSource(const std::filesystem::path& path) {
  const auto refusal = [&path](auto... why) {
    return absl::InvalidArgumentError(absl::StrCat("cannot compile ", path.string(), ": ", why...));
  };
  std::error_code error;
  if (is_directory(path, error)) return refusal("it is a folder, not a file of CUDA C++");
  SourceText source;
  std::string& text = source.text;
  ASSIGN_OR_RETURN(text, ReadFile(path, kMaxSourceMiB << 20));

  if (const std::optional<WideEncoding> encoding = DetectWideEncoding(text)) {
    text = ToUtf8(text, *encoding);
    source.recoded = true;
  }
  constexpr absl::string_view kUtf8Mark = "\xef\xbb\xbf";
  while (absl::StartsWith(text, kUtf8Mark)) text.erase(0, kUtf8Mark.size());
  // A C string's terminator, and the end-of-file mark of DOS.
  while (!text.empty() && (text.back() == '\0' || text.back() == '\x1a')) text.pop_back();
  text = absl::StrReplaceAll(text, {{"\r\r\n", "\n"}, {"\r\n", "\n"}});
  source.recoded |= absl::StrReplaceAll({{"\r", "\n"}}, &text) > 0;

  if (absl::StripAsciiWhitespace(text).empty()) return refusal("it is empty");
  if (const size_t nul = text.find('\0'); nul != std::string::npos) {
    const absl::string_view before(text.data(), nul);
    return refusal("it is not text (line ", std::count(before.begin(), before.end(), '\n') + 1,
                   " has a NUL byte); the source must be CUDA C++");
  }
  if (text.back() != '\n') text += '\n';
  return source;
}

}  // namespace outboard::cli

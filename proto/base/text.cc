#include "proto/base/text.h"

#include "absl/strings/str_cat.h"

namespace outboard {
namespace {

struct Character {
  char32_t code = 0;
  size_t size = 0;  // 0 if the bytes are not UTF-8.
};

Character FirstCharacter(std::string_view text) {
  const auto lead = static_cast<unsigned char>(text[0]);
  if (lead < 0x80) return {lead, 1};
  const size_t size = lead >= 0xF0 ? 4 : lead >= 0xE0 ? 3 : 2;
  if (lead < 0xC2 || lead > 0xF4 || text.size() < size) return {};
  char32_t code = lead & (0x7FU >> size);
  for (const unsigned char byte : text.substr(1, size - 1)) {
    if ((byte & 0xC0) != 0x80) return {};
    code = code << 6 | (byte & 0x3F);
  }
  constexpr char32_t kSmallest[] = {0, 0, 0x80, 0x800, 0x10000};
  const bool surrogate = code >= 0xD800 && code <= 0xDFFF;
  if (code < kSmallest[size] || code > 0x10FFFF || surrogate) return {};
  return {code, size};
}

std::string Escape(std::string_view text, size_t limit, bool keep_lines) {
  std::string result;
  while (!text.empty()) {
    if (result.size() >= limit) return result + "...";
    const auto [code, size] = FirstCharacter(text);
    const bool control = code < 0x20 || (code >= 0x7F && code < 0xA0);
    if (!control || (keep_lines && (code == '\n' || code == '\t'))) {
      result += text.substr(0, size);
      text.remove_prefix(size);
    } else {
      absl::StrAppend(&result, "\\x", absl::Hex(static_cast<uint8_t>(text[0]), absl::kZeroPad2));
      text.remove_prefix(1);
    }
  }
  return result;
}

}  // namespace

std::string Printable(std::string_view text, size_t limit) { return Escape(text, limit, true); }

std::string OneLine(std::string_view text, size_t limit) { return Escape(text, limit, false); }

std::string Quote(std::string_view name) { return absl::StrCat("\"", OneLine(name, 256), "\""); }

std::string CudaVersion(uint32_t version) {
  return absl::StrCat(version / 1000, ".", version % 1000 / 10);
}

}  // namespace outboard

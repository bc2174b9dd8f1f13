#include "server/supervisor/values.h"

#include <fcntl.h>
#include <sys/stat.h>

#include <cerrno>
#include <charconv>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_replace.h"
#include "absl/time/time.h"
#include "proto/base/text.h"
#include "proto/ipc/unique_fd.h"

namespace outboard::supervisor {

absl::StatusOr<Size> ToSize(const std::string& text) {
  static const std::map<std::string, double> kUnits = {
      {"", 1},       {"b", 1},      {"kb", 1e3},   {"mb", 1e6},         {"gb", 1e9},
      {"tb", 1e12},  {"k", kKiB},   {"m", kMiB},   {"g", kGiB},         {"t", 1024 * kGiB},
      {"kib", kKiB}, {"mib", kMiB}, {"gib", kGiB}, {"tib", 1024 * kGiB}};
  const size_t end = std::min(text.find_first_not_of("0123456789. "), text.size());
  const std::string unit = absl::AsciiStrToLower(absl::StripAsciiWhitespace(text.substr(end)));
  if (double number = 0; absl::SimpleAtod(text.substr(0, end), &number)) {
    if (unit == "%" && number <= 100) return Size{.share = number / 100};
    if (kUnits.contains(unit) && number * kUnits.at(unit) < 1e18)
      return Size{.at_least = static_cast<uint64_t>(number * kUnits.at(unit))};
  }
  return absl::InvalidArgumentError("takes a size such as 8GiB, 500MB or 50%, not " + Quote(text));
}

absl::StatusOr<Duration> ToDuration(const std::string& text, bool may_be_zero) {
  std::string plain = absl::StrReplaceAll(absl::AsciiStrToLower(text), {{" ", ""},
                                                                        {"seconds", "s"},
                                                                        {"second", "s"},
                                                                        {"sec", "s"},
                                                                        {"minutes", "m"},
                                                                        {"minute", "m"},
                                                                        {"min", "m"},
                                                                        {"hours", "h"},
                                                                        {"hour", "h"}});
  if (plain.find_first_not_of("-0123456789.") == std::string::npos) plain += 's';
  absl::Duration time;
  if (absl::ParseDuration(plain, &time) && time <= absl::Hours(24) &&
      (time >= absl::Milliseconds(10) || (may_be_zero && time == absl::ZeroDuration()))) {
    return absl::ToChronoMilliseconds(time);
  }
  return absl::InvalidArgumentError(
      "must be from 0.01 to 86400 seconds, such as 90s, 5min or 250ms, not " + Quote(text));
}

absl::StatusOr<uint64_t> ToNumber(const std::string& text, uint64_t least, uint64_t most) {
  const bool is_hex = text.starts_with("0x") || text.starts_with("0X");
  const char* const last = text.data() + text.size();
  uint64_t number = 0;
  const auto [end, error] =
      std::from_chars(text.data() + (is_hex ? 2 : 0), last, number, is_hex ? 16 : 10);
  if (error == std::errc() && end == last && number >= least && number <= most) return number;
  return absl::InvalidArgumentError(
      absl::StrFormat("takes a number from %d to %d, not %s", least, most, Quote(text)));
}

absl::StatusOr<std::string> ReadSmallFile(const std::string& path) {
  const std::string failure = "cannot read " + Quote(path);
  ASSIGN_OR_RETURN(const ipc::UniqueFd file,
                   ipc::Own(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK), failure));
  if (struct stat kind; fstat(file.get(), &kind) != 0 || !S_ISREG(kind.st_mode))
    return absl::InvalidArgumentError(failure + ": it is no ordinary file");
  std::string text(kMiB + 1, '\0');
  const ssize_t size = TEMP_FAILURE_RETRY(read(file.get(), text.data(), text.size()));
  if (size < 0) return SystemError(errno, failure);
  if (static_cast<size_t>(size) > kMiB)
    return absl::InvalidArgumentError(failure + ": it is past the limit of 1 MiB");
  return text.substr(0, size);
}

}  // namespace outboard::supervisor

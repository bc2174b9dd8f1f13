#include "server/supervisor/flags.h"

#include <pwd.h>

#include <CLI/CLI.hpp>
#include <cstdlib>
#include <optional>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "proto/base/text.h"

namespace outboard::supervisor {
namespace {

void CheckWindows(const Options& options) {
  constexpr uint64_t kEndOfUserSpace = uint64_t{1} << 47;
  const auto [low, high] = std::minmax(options.device_window_base, options.host_window_base);
  if (low == 0 || low % kGiB != 0 || high % kGiB != 0 || high > kEndOfUserSpace - kWindowSize ||
      high - low < kWindowSize) {
    throw CLI::ValidationError(
        "the windows' bases must be multiples of 0x40000000 (1 GiB), at least 0x40000000000 (4 "
        "TiB) "
        "apart, above 0, and at most 0x7c0000000000");
  }
}

std::chrono::milliseconds ToDuration(const std::string& flag, double seconds) {
  if (!(seconds >= 0.01 && seconds <= 86400)) {
    throw CLI::ValidationError(flag + " must be from 0.01 to 86400 seconds");
  }
  return std::chrono::round<std::chrono::milliseconds>(std::chrono::duration<double>(seconds));
}

// "8GiB", "8 GB", "512M" (which is MiB), "4096" or "50%".
Size ToSize(const std::string& flag, const std::string& text) {
  static const std::map<std::string, double> kUnits = {
      {"", 1},       {"b", 1},      {"kb", 1e3},   {"mb", 1e6},         {"gb", 1e9},
      {"tb", 1e12},  {"k", kKiB},   {"m", kMiB},   {"g", kGiB},         {"t", 1024 * kGiB},
      {"kib", kKiB}, {"mib", kMiB}, {"gib", kGiB}, {"tib", 1024 * kGiB}};
  const size_t end = std::min(text.find_first_not_of("0123456789."), text.size());
  const std::string unit = absl::AsciiStrToLower(absl::StripAsciiWhitespace(text.substr(end)));
  if (double number = 0; absl::SimpleAtod(text.substr(0, end), &number)) {
    if (unit == "%" && number <= 100) return {.share = number / 100};
    if (kUnits.contains(unit) && number * kUnits.at(unit) < 1e18)
      return {.at_least = static_cast<uint64_t>(number * kUnits.at(unit))};
  }
  throw CLI::ValidationError(flag + " takes a size such as 8GiB, 500MB or 50%, not " + Quote(text));
}

// "alice=0,2"
void AllowDevices(const std::string& rule, Options& options) {
  const size_t equals = rule.rfind('=');
  const std::string name = rule.substr(0, equals);
  const auto refuse = [&](const std::string& why) {
    return CLI::ValidationError("--allow-devices " + Quote(rule) + ": " + why);
  };
  if (equals == std::string::npos) throw refuse("write USER=INDEX[,INDEX...]");
  std::optional<uid_t> user;
  if (uid_t id = 0; absl::SimpleAtoi(name, &id)) {
    user = id;
  } else if (name != "*") {
    const passwd* entry = getpwnam(name.c_str());
    if (entry == nullptr) throw refuse("there is no user " + Quote(name));
    user = entry->pw_uid;
  }
  std::set<uint32_t>& devices = options.allowed_devices[user];
  const std::vector<std::string> words =
      absl::StrSplit(rule.substr(equals + 1), ',', absl::SkipEmpty());
  for (const std::string& word : words) {
    uint32_t index = 0;
    if (!absl::SimpleAtoi(word, &index)) throw refuse(Quote(word) + " is no device's index");
    devices.insert(index);
  }
}

void AddSharingFlags(CLI::App& app, Options& options) {
  const auto add_size = [&](const std::string& flag, Size& size, const std::string& help) {
    app.add_option_function<std::string>(
           flag, [flag, &size](const std::string& text) { size = ToSize(flag, text); }, help)
        ->type_name("SIZE");
  };
  for (const auto& [who, limits] :
       {std::pair("user", &options.user), std::pair("session", &options.session)}) {
    const std::string flag = std::string("--") + who;
    const std::string each = std::string(" that each ") + who + " may have";
    add_size(flag + "-device-memory", limits->device_memory,
             "The memory of a device" + each + ", such as 8GiB or 50%. The default is all");
    add_size(flag + "-host-memory", limits->host_memory,
             "The pinned memory" + each + ". The default is 50%");
    add_size(flag + "-module-memory", limits->module_memory,
             "The module images" + each +
                 ". The default is 10% of the host's memory, and at least 1 GiB");
  }
  app.add_option("--user-sessions", options.user_sessions, "The sessions that each user may have")
      ->type_name("COUNT")
      ->check(CLI::Range(1, 1000000))
      ->capture_default_str();
  app.add_flag("--allow-export", options.allow_export,
               "Hand out published buffers' descriptors despite --user-device-memory. Users can "
               "then exceed that limit");
  app.add_option_function<std::vector<std::string>>(
         "--allow-devices",
         [&](const std::vector<std::string>& rules) {
           for (const std::string& rule : rules) AllowDevices(rule, options);
         },
         "The devices that a user may use; * stands for all who are not named. It can be repeated")
      ->type_name("USER=INDEX[,INDEX...]");
  app.add_option_function<double>(
         "--group-linger",
         [&](double seconds) {
           options.group_linger = seconds == 0 ? Duration() : ToDuration("--group-linger", seconds);
         },
         "How long a group's worker stays after its last member (default 60)")
      ->type_name("SECONDS");
  app.add_option_function<double>(
         "--group-loss-window",
         [&](double seconds) {
           options.group_loss_window = ToDuration("--group-loss-window", seconds);
         },
         "A member that has work running at two losses within this time leaves its group (default "
         "300)")
      ->type_name("SECONDS");
  app.add_option(
         "--group-queues", options.group_queues,
         "The hardware queues of a group's worker. With more, it starts and recovers more slowly")
      ->type_name("COUNT")
      ->check(CLI::Range(2, 32))
      ->capture_default_str();
}

}  // namespace

Options ParseFlags(int argc, char** argv) {
  Options options;
  double timeout = Seconds(options.timeouts.call);
  std::optional<double> load_timeout, max_kernel_time;
  CLI::App app("Runs the CUDA driver outside the programs that use it.", "outboard-server");
  app.set_version_flag("--version", OUTBOARD_VERSION);
  app.add_option("--socket", options.socket,
                 "Where to listen. The default is $XDG_RUNTIME_DIR/outboard/outboard.sock or, for "
                 "root, /run/outboard/outboard.sock")
      ->type_name("PATH");
  app.add_option("--socket-group", options.socket_group,
                 "The group that may connect. The default is the server's own")
      ->type_name("NAME");
  app.add_option("--driver", options.driver,
                 "NVIDIA's driver wherever it is, the CPU driver, or a file")
      ->type_name("auto|cpu|PATH");
  app.add_option("--driver-search", options.driver_search,
                 "The folders in which `auto` looks for libcuda.so.1, in place of the usual ones")
      ->type_name("DIR[:DIR...]")
      ->delimiter(':');
  app.add_option("--driver-timeout", timeout, "When a driver call counts as hung")
      ->type_name("SECONDS")
      ->capture_default_str();
  app.add_option("--load-timeout", load_timeout,
                 "The same for loading a module, and for long work on host memory. The default is "
                 "20 times as long")
      ->type_name("SECONDS");
  app.add_option("--max-kernel-time", max_kernel_time,
                 "Caps the time that any one kernel may run. The default is no limit")
      ->type_name("SECONDS");
  app.add_option("--spare-workers", options.spare_workers,
                 "Workers to keep ready on each device, so that opening and recovering a session "
                 "need not wait for a context. Each takes device memory: about 530 MiB on an H100")
      ->type_name("COUNT")
      ->envname("OUTBOARD_SPARE_WORKERS")
      ->check(CLI::Range(0, 64))
      ->capture_default_str();
  AddSharingFlags(app, options);
  app.add_option("--device-window-base", options.device_window_base,
                 "The lowest address of device buffers (default 0x200000000000)")
      ->type_name("ADDRESS");
  app.add_option("--host-window-base", options.host_window_base,
                 "The lowest address of host buffers (default 0x280000000000)")
      ->type_name("ADDRESS");
  app.add_flag("--private", options.is_private)->group("");
  try {
    app.parse(argc, argv);
    CheckWindows(options);
    options.timeouts = {.call = ToDuration("--driver-timeout", timeout)};
    if (load_timeout) options.timeouts.load = ToDuration("--load-timeout", *load_timeout);
    if (max_kernel_time) {
      options.max_kernel_time_ms = ToDuration("--max-kernel-time", *max_kernel_time).count();
    }
  } catch (const CLI::ParseError& error) {
    std::exit(app.exit(error) == 0 ? 0 : 2);
  }
  return options;
}

}  // namespace outboard::supervisor

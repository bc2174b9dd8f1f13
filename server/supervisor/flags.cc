#include "server/supervisor/flags.h"

#include <CLI/CLI.hpp>
#include <cstdlib>
#include <optional>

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

}  // namespace

Options ParseFlags(int argc, char** argv) {
  Options options;
  double timeout = Seconds(options.driver_timeout);
  std::optional<double> max_kernel_time;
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
  app.add_option("--driver-timeout", timeout,
                 "When a driver call counts as hung; loading a module may take 20 times as long")
      ->type_name("SECONDS")
      ->capture_default_str();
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
    options.driver_timeout = ToDuration("--driver-timeout", timeout);
    if (max_kernel_time) {
      options.max_kernel_time_ms = ToDuration("--max-kernel-time", *max_kernel_time).count();
    }
  } catch (const CLI::ParseError& error) {
    std::exit(app.exit(error) == 0 ? 0 : 2);
  }
  return options;
}

}  // namespace outboard::supervisor

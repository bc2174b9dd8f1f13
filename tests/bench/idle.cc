// What it costs to have a device open and do nothing with it.

#include <unistd.h>

#include <cstdlib>
#include <optional>
#include <string>
#include <string_view>
#include <thread>

#include "tests/bench/counter.h"
#include "tests/bench/cpu_meter.h"
#include "tests/bench/workloads.h"

namespace outboard::bench {
namespace {

Samples OwnAmount(std::string_view field, double divisor) {
  const std::optional<std::string> text = StatusField(getpid(), field);
  return text ? Samples{std::strtod(text->c_str(), nullptr) / divisor} : Samples{};
}

Samples MillisecondsPerSecond(const CpuMeter& meter, Seconds period) {
  const std::optional<Seconds> used = meter.used();
  return used ? Samples{*used / period * 1e3} : Samples{};
}

}  // namespace

Figures Idle(const Side& side) {
  Backend& backend = side.backend;
  const Scale& scale = side.scale;
  ASSIGN_OR_RETURN(const Peers peers, backend.FindPeers());
  ASSIGN_OR_RETURN(Counter counter, Counter::Create(backend, "launches"));
  RETURN_IF_ERROR(counter.Increment());
  RETURN_IF_ERROR(counter.Check());
  std::this_thread::sleep_for(scale.idle / 5);  // Spinning just after work is not idling.

  const CpuMeter worker(peers.worker, "outboard-worker");
  const CpuMeter server(peers.server, "outboard-server");
  const CpuMeter own;
  std::this_thread::sleep_for(scale.idle);
  std::vector<Samples> figures = {
      MillisecondsPerSecond(own, scale.idle), OwnAmount("VmRSS:", 1024), OwnAmount("Threads:", 1),
      MillisecondsPerSecond(worker, scale.idle), MillisecondsPerSecond(server, scale.idle)};

  // The device was still there to be used.
  RETURN_IF_ERROR(counter.Increment());
  RETURN_IF_ERROR(counter.Check());
  return figures;
}

}  // namespace outboard::bench

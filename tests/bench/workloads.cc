#include "tests/bench/workloads.h"

namespace outboard::bench {

std::vector<Workload> Workloads(const Scale& scale) {
  using enum Kind;
  const std::string size = std::to_string(scale.copy_bytes >> 20) + " MiB";
  return {
      // It comes first, while the process has done nothing else.
      {Idle,
       {// Waking from the sleep that is measured takes some microseconds, so it cannot be 0.
        {"idle_cpu", "Idle client: CPU", "ms/s", kAmount, 1},
        {"idle_memory", "Idle client: resident memory", "MiB", kAmount, 12},
        {"idle_threads", "Idle client: threads", "", kAmount},
        {"idle_worker_cpu", "Idle worker: CPU", "ms/s", kAmount},
        {"idle_server_cpu", "Idle server: CPU", "ms/s", kAmount}}},
      {LaunchAndWait, {{"launch_wait", "Launch and wait", "us", kTime, 1.2}}},
      {LaunchWaitAndRead, {{"launch_wait_read", "Launch, wait, read 4 bytes", "us", kTime}}},
      {SustainedLaunches, {{"launch_sustained", "Sustained launches, each", "us", kTime, 1.15}}},
      {LaunchCall, {{"launch_call", "Caller's time for a launch", "us", kTime}}},
      {PinnedCopies,
       {{"pinned_to_device", size + " pinned, to device", "GB/s", kThroughput, 0.95},
        {"pinned_from_device", size + " pinned, from device", "GB/s", kThroughput, 0.95}}},
      {OrdinaryCopies,
       {{"ordinary_to_device", size + " ordinary, to device", "GB/s", kThroughput, 1},
        {"ordinary_from_device", size + " ordinary, from device", "GB/s", kThroughput, 1}}},
      {AllocateAndFree, {{"allocate_free", "Allocate and free 1 MiB", "us", kTime, 0.05}}},
  };
}

}  // namespace outboard::bench

// The workloads on the driver API, whoever's library has it. It shares no code with the worker.
//
// It is what a careful CUDA program does: the primary context with its default waits, which spin,
// and one non-blocking stream. The context, module and stream last as long as the process.

#ifndef OUTBOARD_TESTS_BENCH_DRIVER_BACKEND_H_
#define OUTBOARD_TESTS_BENCH_DRIVER_BACKEND_H_

#include <functional>
#include <memory>
#include <string>

#include "tests/bench/backend.h"

namespace outboard::bench {

// Both are null for a library with no server behind it.
struct ServerView {
  std::function<absl::StatusOr<size_t>()> count_spares;
  std::function<absl::StatusOr<Peers>()> find_peers;
};

absl::StatusOr<std::unique_ptr<Backend>> OpenDriverBackend(const char* library, const char* uuid,
                                                           const std::string& image,
                                                           ServerView server = {});

}  // namespace outboard::bench

#endif  // OUTBOARD_TESTS_BENCH_DRIVER_BACKEND_H_

// Buffers and modules that a program must have back after a fault, with the checks that it has.

#ifndef OUTBOARD_TESTS_BENCH_HOLDINGS_H_
#define OUTBOARD_TESTS_BENCH_HOLDINGS_H_

#include <cstdint>
#include <memory>
#include <span>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "tests/bench/counter.h"
#include "tests/bench/side.h"

namespace outboard::bench {

// Buffer i holds the sequence that starts at 0, from its word i on. Any two buffers thus differ in
// every word, and yet the host's copy of them all is hardly larger than one.
class Holdings {
 public:
  // Allocates the buffers and loads the modules on `backend`. Fill() or Upload() comes next.
  static absl::StatusOr<Holdings> Create(const Side& side, Backend& backend,
                                         const Holding& holding);

  // Gives the buffers their contents, with kernels or from the host's copy.
  absl::Status Fill();
  absl::Status Upload(std::span<const uint64_t> copy);
  static size_t CopyBytes(const Holding& holding) {
    return holding.buffer_bytes + holding.buffers * sizeof(uint64_t);
  }

  // Adds a buffer, or frees the one that was added last.
  absl::Status Push(size_t size);
  void Pop();
  size_t bytes() const { return bytes_; }

  // Launches a kernel with an illegal address, and succeeds when that has been reported.
  absl::Status Fault();

  // Runs a kernel on the last 4 KiB of the first buffer, and reads and checks its result.
  absl::Status FirstResult();

  // Checks every word, and runs a kernel of every module.
  absl::Status CheckAll();

 private:
  Holdings(Backend& backend, Counter counter) : backend_(&backend), counter_(std::move(counter)) {}

  Backend* backend_;
  Counter counter_;
  std::vector<std::unique_ptr<Memory>> buffers_;
  size_t bytes_ = 0;
  std::vector<KernelId> kernels_;  // One of each module.
};

}  // namespace outboard::bench

#endif  // OUTBOARD_TESTS_BENCH_HOLDINGS_H_

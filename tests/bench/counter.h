// A word of device memory that kernels add to, beside what it ought to hold.

#ifndef OUTBOARD_TESTS_BENCH_COUNTER_H_
#define OUTBOARD_TESTS_BENCH_COUNTER_H_

#include <cstdint>
#include <memory>
#include <span>
#include <utility>

#include "absl/strings/str_cat.h"
#include "proto/base/status.h"
#include "tests/bench/backend.h"

namespace outboard::bench {

class Counter {
 public:
  // `what` is for messages, such as "launches that ran".
  static absl::StatusOr<Counter> Create(Backend& backend, const char* what) {
    static constexpr uint32_t kZero = 0;
    ASSIGN_OR_RETURN(std::unique_ptr<Memory> memory, backend.Allocate(sizeof kZero));
    RETURN_IF_ERROR(backend.Write(*memory, std::as_bytes(std::span(&kZero, 1))));
    RETURN_IF_ERROR(backend.Wait());
    return Counter(backend, std::move(memory), what);
  }

  // Queues the smallest kernel that leaves a trace.
  absl::Status Increment() { return backend_->Launch(kIncrement, {}, {Expect(1)}); }

  // Gives the word to pass to a kernel that is to add `amount`.
  const Memory& Expect(uint32_t amount) {
    expected_ += amount;
    return *memory_;
  }

  // Reads the word, after all work so far.
  absl::Status Check() const {
    uint32_t found = ~expected_;
    RETURN_IF_ERROR(backend_->Read(*memory_, std::as_writable_bytes(std::span(&found, 1))));
    if (found == expected_) return absl::OkStatus();
    return absl::DataLossError(
        absl::StrCat("wrong result: counted ", found, " ", what_, ", expected ", expected_));
  }

 private:
  Counter(Backend& backend, std::unique_ptr<Memory> memory, const char* what)
      : backend_(&backend), memory_(std::move(memory)), what_(what) {}

  Backend* backend_;
  std::unique_ptr<Memory> memory_;
  const char* what_;
  uint32_t expected_ = 0;
};

}  // namespace outboard::bench

#endif  // OUTBOARD_TESTS_BENCH_COUNTER_H_

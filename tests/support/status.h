// Assertions about absl::Status and absl::StatusOr.

#ifndef OUTBOARD_TESTS_SUPPORT_STATUS_H_
#define OUTBOARD_TESTS_SUPPORT_STATUS_H_

#include <gtest/gtest.h>

#include <source_location>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"

namespace outboard::test {

using Code = absl::StatusCode;

inline absl::Status StatusOf(const absl::Status& status) { return status; }
template <typename T>
absl::Status StatusOf(const absl::StatusOr<T>& result) {
  return result.status();
}

testing::AssertionResult HasStatus(const absl::Status& status, Code code,
                                   const std::vector<std::string>& facts = {});

// Fails the test and ends it, also from within a helper function.
[[noreturn]] void Abandon(const std::string& why,
                          std::source_location where = std::source_location::current());

// The value of a call that the test cannot go on without.
template <typename T>
T Must(absl::StatusOr<T> result, std::source_location where = std::source_location::current()) {
  if (!result.ok()) Abandon(result.status().ToString(), where);
  return *std::move(result);
}
void Must(const absl::Status& status, std::source_location where = std::source_location::current());

}  // namespace outboard::test

#define EXPECT_OK(...) \
  EXPECT_TRUE(         \
      ::outboard::test::HasStatus(::outboard::test::StatusOf(__VA_ARGS__), absl::StatusCode::kOk))
#define ASSERT_OK(...) \
  ASSERT_TRUE(         \
      ::outboard::test::HasStatus(::outboard::test::StatusOf(__VA_ARGS__), absl::StatusCode::kOk))

// Expects a failure with this code, whose message holds each of the facts that follow:
//   EXPECT_ERROR(module.GetKernel("sub"), Code::kNotFound, "sub", "add");
#define EXPECT_ERROR(result, code, ...) \
  EXPECT_TRUE(::outboard::test::HasStatus(::outboard::test::StatusOf(result), code, {__VA_ARGS__}))

#endif  // OUTBOARD_TESTS_SUPPORT_STATUS_H_

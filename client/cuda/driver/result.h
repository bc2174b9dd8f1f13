// Failures as CUresults, and the little that the library prints.

#ifndef OUTBOARD_CLIENT_CUDA_DRIVER_RESULT_H_
#define OUTBOARD_CLIENT_CUDA_DRIVER_RESULT_H_

#include <cuda.h>

#include <cstdio>
#include <cstring>
#include <string_view>

#include "absl/status/status.h"

#define RETURN_IF_FAILED(call)                                                    \
  do {                                                                            \
    if (const CUresult failure = (call); failure != CUDA_SUCCESS) return failure; \
  } while (false)

namespace outboard::cuda {

// The driver's own code, if the failure was the driver's.
CUresult ToResult(const absl::Status& status);

// "CUDA_ERROR_NOT_FOUND", say, or null if cuda.h has no such result.
const char* NameOf(int result);

// Names `what` on stderr, once, and returns CUDA_ERROR_NOT_SUPPORTED.
CUresult NotSupported(std::string_view what);

// Whether OUTBOARD_VERBOSE asks for each failure and its cause.
bool IsVerbose();

// A message of ours on stderr.
void Say(std::string_view text);
void SayOnce(std::string_view text);

// It raises no SIGPIPE.
void Print(std::FILE* file, std::string_view text);

// C lets an enum hold any number, and C++ does not.
template <typename Enum>
int NumberOf(const Enum& value) {
  static_assert(sizeof value == sizeof(int));
  int number = 0;
  std::memcpy(&number, &value, sizeof number);
  return number;
}

// Stores the answer of a call that has one.
template <typename T, typename Value>
CUresult Answer(T* output, const Value& value) {
  if (output == nullptr) return CUDA_ERROR_INVALID_VALUE;
  *output = static_cast<T>(value);
  return CUDA_SUCCESS;
}

template <typename T, typename Value>
void AnswerIfAsked(T* output, const Value& value) {
  if (output != nullptr) *output = static_cast<T>(value);
}

}  // namespace outboard::cuda

#endif  // OUTBOARD_CLIENT_CUDA_DRIVER_RESULT_H_

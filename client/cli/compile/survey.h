// Finds a source's kernels and variables in an object file that g++ made of it.
//
// kernels/cpu/language.h turns CUDA's keywords into marks, and each function and variable has a
// section of its own:
//   __global__             the section has an alignment of kKernelMark
//   __device__ variable    the section has an alignment of kVariableMark
//   __launch_bounds__(n)   n no-ops come before the function
//   __shared__             a thread-local section that the kernel's relocations lead to
//   extern __shared__      a thread-local symbol that is not defined

#ifndef OUTBOARD_CLIENT_CLI_COMPILE_SURVEY_H_
#define OUTBOARD_CLIENT_CLI_COMPILE_SURVEY_H_

#include <cstdint>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"

namespace outboard::cli {

inline constexpr uint64_t kKernelMark = 2048;
inline constexpr uint64_t kVariableMark = 1024;

struct Survey {
  struct Kernel {
    std::string symbol;
    uint64_t static_shared_bytes;
    uint64_t launch_bound;  // 0 for none.
  };
  struct Variable {
    std::string symbol;
    uint64_t size;
    bool is_inline;  // Or a template's. Optimization may leave it out.
  };

  std::vector<Kernel> kernels;
  std::vector<Variable> variables;
  std::vector<std::string> dynamic_shared;
};

absl::StatusOr<Survey> SurveyObject(absl::string_view object);

}  // namespace outboard::cli

#endif  // OUTBOARD_CLIENT_CLI_COMPILE_SURVEY_H_

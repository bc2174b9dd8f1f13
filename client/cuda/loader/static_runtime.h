// Finds NVIDIA's static runtime in a file, and decides whether all of its public functions can be
// redirected. Both the loader module and `outboard exec --check` go by this decision.

#ifndef OUTBOARD_CLIENT_CUDA_LOADER_STATIC_RUNTIME_H_
#define OUTBOARD_CLIENT_CUDA_LOADER_STATIC_RUNTIME_H_

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>

#include "client/cuda/loader/elf_file.h"

namespace outboard::cuda::loader {

// The size of the jump that replaces the start of each function. A shorter function gives up the
// padding that follows it.
inline constexpr size_t kJumpSize = 13;

// CUDA 13.5 has 458 functions, and its longest name has 54 characters.
inline constexpr size_t kMostFunctions = 768;
inline constexpr size_t kLongestName = 110;

enum class Verdict { kAbsent, kRedirectable, kStripped, kTooOld, kIncomplete, kInconsistent };

// For the last four verdicts, this gives a clause such as "the file is stripped", with the cure.
const char* ObstacleOf(Verdict verdict);

// A test that reads only the file's first page. Few files without the runtime pass it.
bool MayContainRuntime(const ElfFile& file);

class StaticRuntime {
 public:
  struct Function {
    std::string_view name;  // It points into the file.
    uint64_t address = 0;
  };

  // The other methods are valid after kRedirectable.
  Verdict Find(const ElfFile& file);

  // Sorted by address. All of them lie in one executable segment.
  std::span<const Function> functions() const { return {functions_.data(), count_}; }

  // The addresses from the first function to the end of the last one's jump.
  uint64_t start() const { return functions().front().address; }
  uint64_t end() const { return functions().back().address + kJumpSize; }

 private:
  Verdict FindFunctionsOfFirstRelease(const SymbolTable& table);
  bool AddLaterFunctions(const SymbolTable& table);
  bool HasRoomForJumps(const ElfFile& file) const;
  void SortByAddress();

  std::array<Function, kMostFunctions> functions_ = {};
  size_t count_ = 0;
};

}  // namespace outboard::cuda::loader

#endif  // OUTBOARD_CLIENT_CUDA_LOADER_STATIC_RUNTIME_H_

#include "client/cli/check/runtime_calls.h"

#include <algorithm>
#include <cstdint>
#include <cstring>

namespace outboard::cli {
namespace {

// Whether these two bytes end an opcode that a 32-bit distance follows.
bool TakesDistance(uint8_t first, uint8_t second) {
  const bool is_call_or_jump = second == 0xe8 || second == 0xe9;
  const bool is_branch = first == 0x0f && (second & 0xf0) == 0x80;
  const bool is_lea = first == 0x8d && (second & 0xc7) == 0x05;
  return is_call_or_jump || is_branch || is_lea;
}

}  // namespace

// The search tries each byte, and decodes no instruction. Other bytes would have to give a
// function's exact address to pass for a call.
std::set<std::string> FindRuntimeCalls(const cuda::loader::ElfFile& file,
                                       const cuda::loader::StaticRuntime& runtime) {
  using Function = cuda::loader::StaticRuntime::Function;
  const auto functions = runtime.functions();
  const uint64_t start = runtime.start(), end = runtime.end();
  std::set<std::string> names;
  for (const Elf64_Phdr& segment : file.Segments()) {
    if (segment.p_type != PT_LOAD || (segment.p_flags & PF_X) == 0) continue;
    const auto code = file.AtOffset<uint8_t>(segment.p_offset, segment.p_filesz);
    for (size_t at = 2; at + sizeof(int32_t) <= code.size(); ++at) {
      if (!TakesDistance(code[at - 2], code[at - 1])) continue;
      const uint64_t next = segment.p_vaddr + at + sizeof(int32_t);
      if (next >= start && next < end) continue;
      int32_t distance = 0;
      std::memcpy(&distance, &code[at], sizeof distance);
      const uint64_t target = next + distance;
      const auto found = std::ranges::lower_bound(functions, target, {}, &Function::address);
      if (found != functions.end() && found->address == target) names.emplace(found->name);
    }
  }
  return names;
}

}  // namespace outboard::cli

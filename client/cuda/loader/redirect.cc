#include "client/cuda/loader/redirect.h"

#include <sys/auxv.h>
#include <sys/mman.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>

#include "client/cuda/loader/elf_file.h"
#include "client/cuda/loader/nvidia_libraries.h"
#include "client/cuda/loader/say.h"
#include "client/cuda/loader/slots.h"
#include "client/cuda/loader/static_runtime.h"

namespace outboard::cuda::loader {
namespace {

// These are too large for a small stack. The dynamic loader's lock guards them.
constinit StaticRuntime g_found;
constinit std::array<Jump, kMostFunctions> g_jumps = {};

uint8_t* InMemory(const link_map& object, uint64_t address) {
  return reinterpret_cast<uint8_t*>(object.l_addr + address);  // NOLINT(performance-no-int-to-ptr)
}

bool IsFileOf(const ElfFile& file, const link_map& object) {
  const Elf64_Phdr* const dynamic = file.FindSegment(PT_DYNAMIC);
  return dynamic != nullptr &&
         InMemory(object, dynamic->p_vaddr) == reinterpret_cast<uint8_t*>(object.l_ld);
}

// Gives the obstacle, or null once all jumps are written.
const char* WriteJumps(const ElfFile& file, const link_map& object, const char* runtime) {
  const auto functions = g_found.functions();
  for (size_t i = 0; i < functions.size(); ++i) {
    const std::optional<Jump> jump = JumpTo(runtime, functions[i].name);
    if (!jump.has_value()) return "it has too many functions that CUDA 13 lacks";
    g_jumps[i] = *jump;
  }

  const uint64_t first_page = g_found.start() & -getauxval(AT_PAGESZ);
  const auto protect = [&](int access) {
    return mprotect(InMemory(object, first_page), g_found.end() - first_page, access) == 0;
  };
  // The pages stay executable, because a security policy might not let them become so again.
  if (!protect(PROT_READ | PROT_WRITE | PROT_EXEC))
    return "this process may not change its code; build the file with -cudart shared";
  const bool is_unchanged = std::ranges::all_of(functions, [&](const auto& function) {
    return std::memcmp(InMemory(object, function.address),
                       file.AtAddress<char>(function.address, kJumpSize).data(), kJumpSize) == 0;
  });
  for (size_t i = 0; is_unchanged && i < functions.size(); ++i)
    std::ranges::copy(g_jumps[i], InMemory(object, functions[i].address));
  const uint32_t flags = file.SegmentOf(g_found.start(), g_found.end() - g_found.start())->p_flags;
  protect(PROT_READ | PROT_EXEC | ((flags & PF_W) != 0 ? PROT_WRITE : 0));
  return is_unchanged ? nullptr : "its code differs from the file, as under a breakpoint";
}

bool IsVerbose() {
  const char* const value = std::getenv("OUTBOARD_VERBOSE");
  return value != nullptr && *value != '\0' && std::strcmp(value, "0") != 0;
}

// A runtime that is left alone is refused at its first use. Until then nothing is printed, because
// many programs load libraries that they never use.
void RedirectFile(const ElfFile& file, const char* name, const link_map& object,
                  const char* (*find_runtime)()) {
  if (!MayContainRuntime(file) || NvidiaProductOf(file, name) != nullptr) return;
  const char* const runtime = find_runtime();
  if (runtime == nullptr) return;
  const Verdict verdict = g_found.Find(file);
  if (verdict == Verdict::kAbsent) return;
  const char* const obstacle =
      verdict == Verdict::kRedirectable ? WriteJumps(file, object, runtime) : ObstacleOf(verdict);
  if (obstacle != nullptr && IsVerbose())
    Say("the static runtime in ", name, " is not redirected: ", obstacle);
}

}  // namespace

void RedirectStaticRuntime(const link_map& object, const char* (*find_runtime)()) {
  const bool is_program = *object.l_name == '\0';
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  const auto* const started = reinterpret_cast<const char*>(getauxval(AT_EXECFN));
  const char* const name = is_program && started != nullptr ? started : object.l_name;
  // The second path serves without /proc, and when the dynamic loader was run as a command.
  for (const char* const path : {is_program ? "/proc/self/exe" : nullptr, name}) {
    if (path == nullptr) continue;
    const ElfFile file(path);
    if (IsFileOf(file, object)) return RedirectFile(file, name, object, find_runtime);
  }
}

}  // namespace outboard::cuda::loader

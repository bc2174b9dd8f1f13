#include "client/cuda/loader/slots.h"

#include <dlfcn.h>

#include <algorithm>
#include <atomic>
#include <cstring>

#include "client/cuda/common/refusal_link.h"
#include "client/cuda/loader/say.h"

namespace outboard::cuda::loader {

struct Slot {
  std::atomic<void*> target = nullptr;  // It comes first, as the jump expects.
  std::atomic<bool> has_refused = false;
  char name[kLongestName + 1] = {};
};

// NOLINTBEGIN(readability-identifier-naming,misc-use-internal-linkage): the assembly names these.
extern "C" {
void outboard_enter_unbound();
void outboard_enter_absent();
[[gnu::used]] void outboard_bind_slots();
[[gnu::used]] int outboard_refuse_slot(Slot* slot);
}
// NOLINTEND(readability-identifier-naming,misc-use-internal-linkage)

// Both get the slot in r11. No function of the runtime takes a floating-point argument, so only the
// integer registers are saved.
asm(R"(
  .pushsection .text
  .globl outboard_enter_unbound, outboard_enter_absent
  .hidden outboard_enter_unbound, outboard_enter_absent

  .type outboard_enter_unbound, @function
outboard_enter_unbound:
  .cfi_startproc
  endbr64
  .irp register, rdi, rsi, rdx, rcx, r8, r9, r11
  push %\register
  .cfi_adjust_cfa_offset 8
  .endr
  call outboard_bind_slots
  .irp register, r11, r9, r8, rcx, rdx, rsi, rdi
  pop %\register
  .cfi_adjust_cfa_offset -8
  .endr
  jmp *(%r11)
  .cfi_endproc
  .size outboard_enter_unbound, . - outboard_enter_unbound

  .type outboard_enter_absent, @function
outboard_enter_absent:
  .cfi_startproc
  endbr64
  mov %r11, %rdi
  jmp outboard_refuse_slot
  .cfi_endproc
  .size outboard_enter_absent, . - outboard_enter_absent
  .popsection
)");

namespace {

// Slots are added under the dynamic loader's lock, and are never removed. Binding takes no lock.
// Threads that race store the same addresses.
constinit std::array<Slot, kMostFunctions> g_slots;
constinit std::atomic<size_t> g_slot_count = 0;
constinit std::atomic<const char*> g_runtime_path = nullptr;
constinit std::atomic<decltype(&outboard_drop_in_refuse)> g_refuse = nullptr;
constinit std::atomic<bool> g_has_failed = false;

template <typename Function>
void* AddressOf(Function* function) {
  return reinterpret_cast<void*>(function);
}

// These stand in for the runtime's functions if our library cannot be loaded.
constexpr int kSharedObjectInitFailed = 303;
int GiveError() { return kSharedObjectInitFailed; }
const char* GiveErrorName() { return "cudaErrorSharedObjectInitFailed"; }
std::array<int, 5> GiveChannelFormat(int x, int y, int z, int w, int kind) {
  return {x, y, z, w, kind};
}

void* StandInFor(std::string_view name) {
  if (name == "cudaGetErrorName" || name == "cudaGetErrorString") return AddressOf(GiveErrorName);
  return name == "cudaCreateChannelDesc" ? AddressOf(GiveChannelFormat) : AddressOf(GiveError);
}

// The library goes into the program's namespace, where it is shared with objects that link it.
void* LoadRuntime() {
  if (g_has_failed) return nullptr;
  void* const library = dlmopen(LM_ID_BASE, g_runtime_path, RTLD_LAZY | RTLD_LOCAL);
  void* const refuse = library != nullptr ? dlsym(library, "outboard_drop_in_refuse") : nullptr;
  if (refuse != nullptr) {
    g_refuse = reinterpret_cast<decltype(&outboard_drop_in_refuse)>(refuse);
    return library;
  }
  const char* const reason = dlerror();
  if (!g_has_failed.exchange(true))
    Say("cannot load Outboard's CUDA runtime: ",
        reason != nullptr ? reason : g_runtime_path.load());
  return nullptr;
}

Slot* SlotOf(std::string_view name) {
  const size_t count = g_slot_count;
  for (Slot& slot : std::span(g_slots.data(), count)) {
    if (slot.name[name.size()] == '\0' && name == slot.name) return &slot;
  }
  if (count == g_slots.size()) return nullptr;
  Slot& added = g_slots[count];
  std::ranges::copy(name, added.name);
  added.target = AddressOf(outboard_enter_unbound);
  g_slot_count = count + 1;
  return &added;
}

}  // namespace

// All slots are bound at once, so that later calls never wait for the dynamic loader's lock.
void outboard_bind_slots() {
  void* const library = LoadRuntime();
  for (Slot& slot : std::span(g_slots.data(), g_slot_count)) {
    if (slot.target != AddressOf(outboard_enter_unbound)) continue;
    void* const function = library != nullptr ? dlsym(library, slot.name) : StandInFor(slot.name);
    slot.target = function != nullptr ? function : AddressOf(outboard_enter_absent);
  }
}

int outboard_refuse_slot(Slot* slot) {
  return g_refuse.load()(slot->name, /*is_first=*/!slot->has_refused.exchange(true));
}

std::optional<Jump> JumpTo(const char* runtime, std::string_view name) {
  g_runtime_path = runtime;
  const auto slot = reinterpret_cast<uintptr_t>(SlotOf(name));
  if (slot == 0) return std::nullopt;
  // movabs $slot, %r11; jmp *(%r11)
  Jump jump = {0x49, 0xbb, 0, 0, 0, 0, 0, 0, 0, 0, 0x41, 0xff, 0x23};
  std::memcpy(&jump[2], &slot, sizeof slot);
  return jump;
}

}  // namespace outboard::cuda::loader

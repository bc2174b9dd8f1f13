// The table through which redirected functions reach our libcudart.so.13, for x86-64.
//
// It works as a procedure linkage table does. Each name has one slot, which all objects share. A
// redirected function loads its slot's address into r11, and jumps to where the slot points. A new
// slot points at code that loads the library and fills in the slots. That cannot be done earlier,
// because the dynamic loader is still at work when it shows the module an object.

#ifndef OUTBOARD_CLIENT_CUDA_LOADER_SLOTS_H_
#define OUTBOARD_CLIENT_CUDA_LOADER_SLOTS_H_

#include <array>
#include <cstdint>
#include <optional>
#include <string_view>

#include "client/cuda/loader/static_runtime.h"

namespace outboard::cuda::loader {

using Jump = std::array<uint8_t, kJumpSize>;

// Gives code that jumps to the function `name` of the library at `runtime`, or nothing if the table
// is full. The path must last. The caller holds the dynamic loader's lock.
std::optional<Jump> JumpTo(const char* runtime, std::string_view name);

}  // namespace outboard::cuda::loader

#endif  // OUTBOARD_CLIENT_CUDA_LOADER_SLOTS_H_

// What a CPU module and the CPU driver agree on.
//
// A module is a shared object with an ELF note, which the driver checks before it loads any code,
// and one exported Module. Users keep compiled modules, so any change here needs a new kAbiVersion.

#ifndef OUTBOARD_KERNELS_CPU_ABI_H_
#define OUTBOARD_KERNELS_CPU_ABI_H_

#include <cstdint>

namespace outboard::cpu {

inline constexpr uint32_t kAbiVersion = 1;

// The one part that no version may change.
struct Note {
  uint32_t name_size = sizeof "Outboard";
  uint32_t value_size = sizeof(uint32_t);
  uint32_t type = 1;
  char name[12] = "Outboard";
  uint32_t version = kAbiVersion;
};

inline constexpr char kModuleSymbol[] = "outboard_cpu_module";

// The limits are an H100's.
inline constexpr uint32_t kWarpSize = 32;
inline constexpr uint32_t kMaxThreadsPerBlock = 1024;
inline constexpr uint32_t kMaxParameterBytes = 32764;
inline constexpr uint32_t kDefaultSharedBytes = 48 * 1024;  // Also the most that may be static.
inline constexpr uint32_t kMaxSharedBytes = 227 * 1024;

struct Index {
  uint32_t x, y, z;
};

struct Block;

struct Exchange {
  uint32_t lanes;          // Those that took part.
  const uint64_t* values;  // By lane. Valid until the thread next waits.
};

// What a kernel's thread may ask of the driver. The block's other threads run while it waits.
struct Services {
  // Waits for each thread of the block that has not returned, and counts their votes.
  uint32_t (*sync_block)(Block* block, bool vote);
  // Waits for each lane in `mask` that has not returned. With a mask of 0, it meets whichever lanes
  // do the same.
  Exchange (*sync_warp)(Block* block, uint32_t mask, uint64_t value);
  void (*sleep)(Block* block, uint32_t nanoseconds);
  // These two end the context, and do not return.
  void (*trap)();
  void (*fail_assertion)(const Block* block, Index thread, const char* condition, const char* file,
                         uint32_t line, const char* function);
};

// One block of a launch. It stays on one thread of the host, which runs no other block meanwhile.
struct Block {
  const Services* services;
  const void* parameters;  // Laid out as Kernel::parameters says, at any alignment.
  Index grid_size;
  Index size;
  Index index;
  Index next_thread;  // The first that has not started; its z is size.z once all have.
};

struct Parameter {
  uint32_t offset;
  uint32_t size;
};

struct Kernel {
  const char* symbol;
  // Runs threads from Block::next_thread until none is left. When one waits, the driver calls this
  // again on another stack, so a kernel that never waits needs one call for each block.
  void (*run)(Block* block);
  const Parameter* parameters;
  uint32_t parameter_count;
  uint32_t static_shared_bytes;
  uint32_t max_threads;
};

struct Global {
  const char* symbol;
  void* address;  // Null if the compiler found no use for it.
  uint64_t size;
};

// Each list ends with an entry whose symbol is null.
struct Module {
  const Kernel* kernels;
  const Global* globals;
};

}  // namespace outboard::cpu

#endif  // OUTBOARD_KERNELS_CPU_ABI_H_

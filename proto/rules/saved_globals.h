// The layout of a store: device memory in which modules' globals outlast their worker. The
// supervisor holds the store and deals out its slots. The worker fills them.

#ifndef OUTBOARD_PROTO_RULES_SAVED_GLOBALS_H_
#define OUTBOARD_PROTO_RULES_SAVED_GLOBALS_H_

#include <cstdint>

#include "proto/base/host.h"

namespace outboard::rules {

// A slot saves one word of 8 bytes. It has three fields, and the store has an array for each.
struct GlobalsStore {
  static constexpr uint64_t kWordSize = 8;
  static constexpr uint64_t kSlotSize = 2 * kWordSize + 1;

  uint64_t slots() const { return size / kSlotSize; }

  // Where the word is in the present worker, with its size in the top byte. It is 0 for no word.
  uint64_t source(uint64_t slot) const { return address + slot * kWordSize; }
  uint64_t value(uint64_t slot) const { return source(slots() + slot); }
  // A byte that says whether the word has ever differed from what loading the module put there.
  uint64_t changed(uint64_t slot) const { return value(slots()) + slot; }

  uint64_t address = 0;
  uint64_t size = 0;
};

// Each fence behind a kernel reads all saved globals, so this bounds what a module adds to a wait.
inline constexpr uint64_t kMaxSavedPerModule = 8 * kMiB;

}  // namespace outboard::rules

#endif  // OUTBOARD_PROTO_RULES_SAVED_GLOBALS_H_

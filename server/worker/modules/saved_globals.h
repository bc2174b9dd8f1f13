// Ties modules' globals to the slots in which they outlast the worker.
//
// The driver owns a global's memory, so that dies with the worker, and it cannot be read after a
// fault. The `save` kernel therefore copies each changed word to its slot whenever a stream reports
// its progress (graphs/save_launches.h). proto/rules/saved_globals.h has the slots' layout.
//
// A new worker gets back only the words that have changed. The others may hold addresses, which the
// driver has set to this worker's. A worker may die at any step of that, and the next one repeats
// it.

#ifndef OUTBOARD_SERVER_WORKER_MODULES_SAVED_GLOBALS_H_
#define OUTBOARD_SERVER_WORKER_MODULES_SAVED_GLOBALS_H_

#include <cstdint>
#include <map>
#include <set>
#include <span>
#include <vector>

#include "proto/base/status.h"
#include "proto/rules/saved_globals.h"
#include "server/worker/driver/context.h"

namespace outboard::worker {

struct Variable {
  // It starts a word, and its last word may be short.
  uint64_t words() const { return RoundUp(size, kWordSize) / kWordSize; }

  static constexpr uint64_t kWordSize = rules::GlobalsStore::kWordSize;
  uint64_t address;
  uint64_t size;
  bool is_constant = false;
};

// The slots of one module.
struct Slots {
  rules::GlobalsStore store;
  uint64_t first = 0;
  uint64_t count = 0;
  bool kernels_write = false;  // Some of the variables are not constant.
};

// Each member has one, for its memory thread. No call waits for kernels.
class SavedGlobals {
 public:
  explicit SavedGlobals(Context& context) : context_(context) {}

  // Notes the variables of a module that has just been loaded, in the order of their slots.
  void Add(uint64_t module, std::vector<Variable> variables);
  // Gives the module its slots. If there are old addresses, it puts back what the slots have
  // saved. See WorkerRequest.SaveGlobals.
  absl::StatusOr<Slots> Attach(uint64_t module, const rules::GlobalsStore& store, uint64_t first,
                               std::span<const uint64_t> old_addresses);
  // Call it before the module is unloaded. Later saves leave its variables alone.
  void Remove(uint64_t module);

 private:
  struct Module {
    std::vector<Variable> variables;
    Slots slots;
  };

  absl::Status Restore(const Module& module, std::span<uint64_t> values,
                       std::span<uint8_t> changed);
  template <typename T>
  absl::Status Download(std::span<T> to, uint64_t from);
  template <typename T>
  absl::Status Upload(uint64_t to, std::span<T> from);
  absl::Status ClearSources(const rules::GlobalsStore& store, uint64_t first, uint64_t count);
  absl::Status Finish();

  Context& context_;
  std::map<uint64_t, Module> modules_;
  std::set<uint64_t> known_stores_;  // By address.
};

}  // namespace outboard::worker

#endif  // OUTBOARD_SERVER_WORKER_MODULES_SAVED_GLOBALS_H_

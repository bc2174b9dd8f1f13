#include "server/worker/modules/saved_globals.h"

#include <algorithm>
#include <functional>
#include <utility>

namespace outboard::worker {
namespace {

// A kernel may have stored the address of one of its module's variables in another. Each worker has
// its variables at a random place, so other data is most unlikely to look like such an address.
void Relocate(std::span<const Variable> variables, std::span<const uint64_t> old_addresses,
              std::span<uint64_t> values) {
  std::map<uint64_t, const Variable*, std::greater<>> by_old_address;
  for (size_t i = 0; i < old_addresses.size(); ++i)
    by_old_address[old_addresses[i]] = &variables[i % variables.size()];
  for (uint64_t& value : values) {
    const auto below = by_old_address.lower_bound(value);
    if (below == by_old_address.end()) continue;
    const uint64_t offset = value - below->first;  // A pointer may be just past the end.
    if (offset <= below->second->size) value = below->second->address + offset;
  }
}

}  // namespace

template <typename T>
absl::Status SavedGlobals::Download(std::span<T> to, uint64_t from) {
  RETURN_IF_ERROR(
      OUTBOARD_CU(context_, cuMemcpyAsync(reinterpret_cast<CUdeviceptr>(to.data()), from,
                                          to.size_bytes(), context_.zeroing_queue())));
  return Finish();
}

// The driver has taken the bytes when this returns, as the memory is not pinned.
template <typename T>
absl::Status SavedGlobals::Upload(uint64_t to, std::span<T> from) {
  return OUTBOARD_CU(
      context_, cuMemcpyHtoDAsync(to, from.data(), from.size_bytes(), context_.zeroing_queue()));
}

absl::Status SavedGlobals::ClearSources(const rules::GlobalsStore& store, uint64_t first,
                                        uint64_t count) {
  return OUTBOARD_CU(context_,
                     cuMemsetD32Async(store.source(first), 0, 2 * count, context_.zeroing_queue()));
}

absl::Status SavedGlobals::Finish() {
  return OUTBOARD_CU(context_, cuStreamSynchronize(context_.zeroing_queue()));
}

void SavedGlobals::Add(uint64_t module, std::vector<Variable> variables) {
  modules_[module] = {std::move(variables)};
}

absl::StatusOr<Slots> SavedGlobals::Attach(uint64_t id, const rules::GlobalsStore& store,
                                           uint64_t first,
                                           std::span<const uint64_t> old_addresses) {
  Module& module = modules_.at(id);
  std::vector<uint64_t> sources;
  for (const Variable& variable : module.variables) {
    for (uint64_t offset = 0; offset < variable.size; offset += Variable::kWordSize) {
      const uint64_t size = std::min(Variable::kWordSize, variable.size - offset);
      sources.push_back((variable.address + offset) | size << 56);
    }
  }
  module.slots = {store, first, sources.size(),
                  !std::ranges::all_of(module.variables, &Variable::is_constant)};

  // A store still has the addresses of the last worker.
  if (!known_stores_.contains(store.address))
    RETURN_IF_ERROR(ClearSources(store, 0, store.slots()));
  known_stores_.insert(store.address);

  std::vector<uint64_t> values(sources.size());
  std::vector<uint8_t> changed(sources.size());
  if (!old_addresses.empty()) {
    RETURN_IF_ERROR(Download(std::span(values), store.value(first)));
    RETURN_IF_ERROR(Download(std::span(changed), store.changed(first)));
    Relocate(module.variables, old_addresses, values);
  }
  RETURN_IF_ERROR(Restore(module, values, changed));
  RETURN_IF_ERROR(Upload(store.value(first), std::span(values)));
  RETURN_IF_ERROR(Upload(store.changed(first), std::span(changed)));
  // These come last, as the saves of other modules may be running over the slots.
  RETURN_IF_ERROR(Upload(store.source(first), std::span(sources)));
  RETURN_IF_ERROR(Finish());
  return module.slots;
}

// Writes the changed values to the variables, and takes the other values from them.
absl::Status SavedGlobals::Restore(const Module& module, std::span<uint64_t> values,
                                   std::span<uint8_t> changed) {
  for (const Variable& variable : module.variables) {
    std::vector<uint64_t> words(variable.words());
    const std::span bytes = std::as_writable_bytes(std::span(words)).first(variable.size);
    RETURN_IF_ERROR(Download(bytes, variable.address));
    bool differs = false;
    for (size_t i = 0; i < words.size(); ++i) {
      if (changed[i] != 0) differs |= std::exchange(words[i], values[i]) != values[i];
      values[i] = words[i];
    }
    if (differs) RETURN_IF_ERROR(Upload(variable.address, bytes));
    values = values.subspan(words.size());
    changed = changed.subspan(words.size());
  }
  return absl::OkStatus();
}

// A save that has read a source already is a running kernel, for which the unload waits.
void SavedGlobals::Remove(uint64_t id) {
  const auto module = modules_.extract(id);
  if (!module || module.mapped().slots.count == 0) return;
  const Slots& slots = module.mapped().slots;
  context_.Require(ClearSources(slots.store, slots.first, slots.count));
  context_.Require(Finish());
}

}  // namespace outboard::worker

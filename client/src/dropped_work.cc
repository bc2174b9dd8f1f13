#include "client/src/dropped_work.h"

#include <map>

#include "client/src/per_thread.h"

namespace outboard::client {

uint32_t& DroppedWork::LastLossHeard(uint32_t epoch) const {
  auto& heard = PerThread<std::map<std::weak_ptr<const char>, uint32_t, std::owner_less<>>>();
  if (const auto found = heard.find(token_); found != heard.end()) return found->second;
  std::erase_if(heard, [](const auto& note) { return note.first.expired(); });
  return heard[token_] = epoch - 1;
}

}  // namespace outboard::client

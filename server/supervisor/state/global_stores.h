// The device memory in which a session's workers save its modules' globals.
// proto/rules/saved_globals.h has the layout.

#ifndef OUTBOARD_SERVER_SUPERVISOR_STATE_GLOBAL_STORES_H_
#define OUTBOARD_SERVER_SUPERVISOR_STATE_GLOBAL_STORES_H_

#include <cstdint>
#include <memory>
#include <vector>

#include "outboard/wire/worker.pb.h"
#include "proto/base/mutex.h"
#include "proto/base/status.h"
#include "server/supervisor/state/buffers.h"
#include "server/supervisor/state/session_state.h"

namespace outboard::supervisor {

// Safe from many threads.
class GlobalStores final : public SessionState {
 public:
  explicit GlobalStores(Buffers& buffers) : buffers_(buffers) {}

  absl::Status Restore(Member& member) override;
  std::shared_ptr<void> Close() override;

  // Finds `count` slots, in a new store if need be. They are free again when the result is
  // destroyed.
  absl::StatusOr<std::shared_ptr<const wire::Slots>> Take(Member& member, uint64_t count);

 private:
  struct Store;

  std::vector<std::shared_ptr<Store>> stores() const;

  Buffers& buffers_;
  mutable Mutex mutex_;
  std::vector<std::shared_ptr<Store>> stores_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace outboard::supervisor

#endif  // OUTBOARD_SERVER_SUPERVISOR_STATE_GLOBAL_STORES_H_

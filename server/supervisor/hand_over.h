// How published buffers get from one server to the next. Each is a descriptor and a record.
//
// Under systemd, both are in its store from the moment of publishing, which covers a crash too.
// Otherwise the next server asks the running one, on its socket:
//
//   next:    TakeOver                                              binds ─► TookOver
//   running:    └─► drains ─► closes its sockets ─► the buffers ─► end ─┘      └─► exits
//
// Until the last message the running server keeps all, and if the next one fails, it goes on.

#ifndef OUTBOARD_SERVER_SUPERVISOR_HAND_OVER_H_
#define OUTBOARD_SERVER_SUPERVISOR_HAND_OVER_H_

#include <map>
#include <string>
#include <vector>

#include "outboard/wire/side.pb.h"
#include "proto/base/status.h"
#include "proto/ipc/unique_fd.h"

namespace outboard::supervisor {

inline constexpr uint32_t kHandOverVersion = 1;

// Of all users together, under systemd. It leaves room for serials of ten digits in their names.
inline constexpr size_t kMostStored = 5000;

struct Heirloom {
  wire::HandOverRecord record;
  ipc::UniqueFd memory;
};

// With no descriptor, the memory is in the store already.
absl::Status StoreBuffer(const wire::HandOverRecord& record, int memory);
void DiscardBuffer(const wire::HandOverRecord& record, bool with_memory);

struct Stored {
  std::vector<Heirloom> buffers;
  uint64_t last_serial = 0;
};

// Discards what a crash has left half done. What a later release wrote stays in the store for it.
Stored ReadStore(std::map<std::string, ipc::UniqueFd> descriptors);

// The next server's side. It gives up when `stop` turns readable.
absl::StatusOr<std::vector<Heirloom>> AskForBuffers(int connection, int stop);
absl::Status ConfirmTakeOver(int connection);

// The running server's side.
absl::Status SendBuffer(int connection, const wire::HandOverRecord& record, int memory);
absl::Status AwaitConfirmation(int connection);

}  // namespace outboard::supervisor

#endif  // OUTBOARD_SERVER_SUPERVISOR_HAND_OVER_H_

// The writes and fills of one global that a recovery must repeat.
//
// The worker saves most globals whenever it reports progress. For those, the log needs only the
// writes that are not known to be done. For a global that is too large to be saved, it has the
// latest bytes of all writes.

#ifndef OUTBOARD_CLIENT_SRC_SESSION_GLOBAL_WRITE_LOG_H_
#define OUTBOARD_CLIENT_SRC_SESSION_GLOBAL_WRITE_LOG_H_

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "client/src/session/sparse_bytes.h"
#include "client/src/transport/session_stub.h"
#include "client/src/transport/transport.h"
#include "proto/base/status.h"

namespace outboard::client {

// For one thread at a time.
class GlobalWriteLog {
 public:
  GlobalWriteLog(uint32_t global, bool is_saved) : is_saved_(is_saved) {
    global_.set_global(global);
  }

  // Records a write of `contents` to `rows`, which the stream has just queued. Returns true if the
  // log has grown, so that it is worth asking the server how far the stream has got.
  bool Add(const Transport& transport, uint32_t stream, const Rows& rows,
           std::string_view contents);

  // Whether the log of an unsaved global may have the wrong order, as two streams wrote at once.
  bool is_ambiguous() const { return is_ambiguous_; }

  // Call it at each loss. Kernels may have changed what a finished write put there.
  void ForgetDoneBeforeLoss(const SessionStub& stub);
  // Queues the writes that a new worker lacks. It can be repeated until Restart is called.
  absl::Status Replay(Transport& transport, uint32_t stream, Time deadline) const;
  // Call it when those writes are done.
  void Restart();

 private:
  struct Write {
    uint32_t epoch;
    Mark mark;
    Rows rows;
    std::string contents;
  };

  void ForgetDone(const Transport& transport);

  v1::Place global_;
  const bool is_saved_;

  std::vector<Write> unfinished_;  // In the order of the calls.
  uint64_t bytes_ = 0;             // What they take.
  uint64_t bytes_to_trim_at_ = 0;

  SparseBytes all_;
  Mark latest_;
  bool is_ambiguous_ = false;
};

}  // namespace outboard::client

#endif  // OUTBOARD_CLIENT_SRC_SESSION_GLOBAL_WRITE_LOG_H_

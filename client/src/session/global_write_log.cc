#include "client/src/session/global_write_log.h"

#include "proto/base/host.h"

namespace outboard::client {

bool GlobalWriteLog::Add(const Transport& transport, uint32_t stream, const Rows& rows,
                         std::string_view contents) {
  const Mark mark{stream, transport.Last(stream)};
  if (!is_saved_) {
    is_ambiguous_ |= latest_.stream != stream && transport.Reached(latest_.stream) < latest_.number;
    latest_ = mark;
    all_.Put(rows, contents);
    return false;
  }
  const bool is_due = bytes_ > bytes_to_trim_at_;
  if (is_due) ForgetDone(transport);
  const bool has_grown = is_due && bytes_ > 64 * kKiB;
  unfinished_.push_back({transport.epoch(), mark, rows, std::string(contents)});
  bytes_ += sizeof(Write) + contents.size();
  return has_grown;
}

// The next pass comes when the log has doubled, so each write costs the same on average.
void GlobalWriteLog::ForgetDone(const Transport& transport) {
  std::erase_if(unfinished_, [&](const Write& write) {
    const bool is_done = transport.Reached(write.mark.stream) >= write.mark.number;
    if (is_done) bytes_ -= sizeof(Write) + write.contents.size();
    return is_done;
  });
  bytes_to_trim_at_ = 2 * bytes_;
}

void GlobalWriteLog::ForgetDoneBeforeLoss(const SessionStub& stub) {
  std::erase_if(unfinished_,
                [&](const Write& write) { return stub.DoneBeforeLoss(write.epoch, write.mark); });
}

absl::Status GlobalWriteLog::Replay(Transport& transport, uint32_t stream, Time deadline) const {
  SparseBytes dropped;
  for (const Write& write : unfinished_) dropped.Put(write.rows, write.contents);
  return (is_saved_ ? dropped : all_).Replay(transport, stream, global_, deadline);
}

void GlobalWriteLog::Restart() {
  unfinished_.clear();
  bytes_ = bytes_to_trim_at_ = 0;
  latest_ = {};
  is_ambiguous_ = false;
}

}  // namespace outboard::client

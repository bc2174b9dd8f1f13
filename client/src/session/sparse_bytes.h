// A sparse array of bytes, which knows which of its bytes have been written.

#ifndef OUTBOARD_CLIENT_SRC_SESSION_SPARSE_BYTES_H_
#define OUTBOARD_CLIENT_SRC_SESSION_SPARSE_BYTES_H_

#include <array>
#include <bitset>
#include <cstdint>
#include <map>
#include <string>
#include <string_view>

#include "client/src/transport/transport.h"
#include "proto/base/status.h"

namespace outboard::client {

// A part of a global: `count` rows of `size` bytes, which start `pitch` bytes apart.
struct Rows {
  uint64_t offset = 0;
  uint64_t size = 0;
  uint64_t count = 1;
  uint64_t pitch = 0;

  uint64_t end() const { return offset + (count - 1) * pitch + size; }
};

// The bytes are kept in two layers. The lower layer has runs of whole pages that repeat a pattern,
// so that a large fill costs next to nothing. The upper layer has single pages, so that a small
// write costs the same whatever was there before.
class SparseBytes {
 public:
  static constexpr uint64_t kPageSize = 1024;
  using Mask = std::bitset<kPageSize>;
  struct Page {
    std::array<char, kPageSize> bytes = {};
    Mask written;
  };

  // `contents` fill one row after the other, and repeat if they are too few.
  void Put(const Rows& rows, std::string_view contents);

  // Queues commands that copy the written bytes to the memory at `start`. That memory's other bytes
  // stay as they are.
  absl::Status Replay(Transport& transport, uint32_t stream, const v1::Place& start,
                      Time deadline) const;

 private:
  struct Run {
    uint64_t first;
    std::string pattern;  // Each page starts with it.
  };

  void PutRun(const Rows& row, std::string_view pattern);
  void PutPages(const Rows& rows, std::string_view contents, uint64_t next);
  // Forgets the pages from `first` to before `end`.
  void Erase(uint64_t first, uint64_t end);
  void SplitRunAt(uint64_t index);

  std::map<uint64_t, Run> runs_;  // By the page after their last. They do not overlap.
  std::map<uint64_t, Page> pages_;
};

}  // namespace outboard::client

#endif  // OUTBOARD_CLIENT_SRC_SESSION_SPARSE_BYTES_H_

// What the program has written to one global, to be written again after a recovery.

#ifndef OUTBOARD_CLIENT_SRC_SHADOW_H_
#define OUTBOARD_CLIENT_SRC_SHADOW_H_

#include <cstdint>
#include <map>
#include <span>
#include <string>

#include "client/src/transport.h"
#include "proto/base/status.h"

namespace outboard::client {

// It takes no more memory than the bytes that it has to keep, so a fill costs next to none.
class Shadow {
 public:
  // At most rules::kMaxChunk bytes.
  void Write(uint64_t offset, std::span<const char> data);
  void Fill(uint64_t offset, uint64_t size, const std::string& pattern);

  // Queues commands that put it all in a global.
  absl::Status Replay(Transport& transport, uint32_t stream, uint32_t global, Time deadline) const;

 private:
  struct Piece {
    uint64_t size;
    std::string bytes;  // If there are fewer than `size`, they repeat.

    bool is_fill() const { return bytes.size() < size; }
  };

  void Put(uint64_t offset, Piece piece);
  void SplitAt(uint64_t offset);

  std::map<uint64_t, Piece> pieces_;  // By offset. They do not overlap.
};

}  // namespace outboard::client

#endif  // OUTBOARD_CLIENT_SRC_SHADOW_H_

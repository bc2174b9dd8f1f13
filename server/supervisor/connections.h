// Counts open connections against limits.

#ifndef OUTBOARD_SERVER_SUPERVISOR_CONNECTIONS_H_
#define OUTBOARD_SERVER_SUPERVISOR_CONNECTIONS_H_

#include <sys/types.h>

#include <map>
#include <mutex>
#include <string>

#include "proto/base/status.h"
#include "proto/base/time.h"

namespace outboard::supervisor {

// gRPC does not say when it closes a connection, so we look, but only once it matters. Safe from
// many threads.
class Connections {
 public:
  enum class WhenFull { kRefuse, kEndOldest };

  Connections(size_t most_for_each, size_t most, WhenFull when_full = WhenFull::kRefuse)
      : most_for_each_(most_for_each), most_(most), when_full_(when_full) {}

  // Counts a connection for as long as the descriptor stays open. It never blocks.
  absl::Status Admit(int socket, const std::string& peer);

 private:
  struct Connection {
    ino_t inode;
    std::string peer;
    Time since;
  };
  using All = std::map<int, Connection>;

  absl::Status CheckRoom(const std::string& peer) const;
  void EndOldest();
  All::iterator Forget(All::iterator connection);

  const size_t most_for_each_, most_;
  const WhenFull when_full_;
  std::mutex mutex_;
  All all_;
  std::map<std::string, size_t> counts_;
  Time next_count_;
};

}  // namespace outboard::supervisor

#endif  // OUTBOARD_SERVER_SUPERVISOR_CONNECTIONS_H_

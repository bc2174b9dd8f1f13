#include "server/supervisor/connections.h"

#include <fcntl.h>
#include <sys/socket.h>
#include <sys/stat.h>

#include <algorithm>

#include "absl/strings/str_format.h"
#include "proto/ipc/unique_fd.h"

namespace outboard::supervisor {
namespace {

ino_t InodeOf(int descriptor) {
  struct stat file = {};
  return fstat(descriptor, &file) == 0 && S_ISSOCK(file.st_mode) ? file.st_ino : 0;
}

}  // namespace

absl::Status Connections::Admit(int socket, const std::string& peer) {
  const std::lock_guard lock(mutex_);
  if (all_.contains(socket)) Forget(all_.find(socket));
  if (!CheckRoom(peer).ok() && HasPassed(next_count_)) {
    const Time began = Clock::now();
    for (auto each = all_.begin(); each != all_.end();)
      each = InodeOf(each->first) == each->second.inode ? std::next(each) : Forget(each);
    // A peer that keeps knocking must not keep the listener counting.
    if (!CheckRoom(peer).ok()) next_count_ = In(4 * (Clock::now() - began));
  }
  if (when_full_ == WhenFull::kEndOldest && all_.size() >= most_) EndOldest();
  RETURN_IF_ERROR(CheckRoom(peer));
  all_[socket] = {InodeOf(socket), peer, Clock::now()};
  ++counts_[peer];
  return absl::OkStatus();
}

absl::Status Connections::CheckRoom(const std::string& peer) const {
  if (const auto own = counts_.find(peer); own != counts_.end() && own->second >= most_for_each_) {
    return absl::ResourceExhaustedError(
        absl::StrFormat("%s has %d connections to the server, and its limit is %d", peer,
                        own->second, most_for_each_));
  }
  if (all_.size() < most_) return absl::OkStatus();
  return absl::ResourceExhaustedError(absl::StrFormat("the server has its %d connections", most_));
}

void Connections::EndOldest() {
  const auto oldest =
      std::ranges::min_element(all_, {}, [](auto& each) { return each.second.since; });
  // gRPC may close it at any moment, and the number then go to another. A copy stays what it is.
  const ipc::UniqueFd copy(fcntl(oldest->first, F_DUPFD_CLOEXEC, 0));
  if (InodeOf(copy.get()) == oldest->second.inode) shutdown(copy.get(), SHUT_RDWR);
  Forget(oldest);
}

Connections::All::iterator Connections::Forget(All::iterator connection) {
  if (--counts_.at(connection->second.peer) == 0) counts_.erase(connection->second.peer);
  return all_.erase(connection);
}

}  // namespace outboard::supervisor

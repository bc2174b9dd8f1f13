// Carries a user's identity from the side connection, where the kernel vouches for it, to gRPC.

#ifndef OUTBOARD_SERVER_SUPERVISOR_TOKENS_H_
#define OUTBOARD_SERVER_SUPERVISOR_TOKENS_H_

#include <sys/types.h>

#include <mutex>
#include <optional>
#include <string>
#include <unordered_map>

namespace outboard::supervisor {

// 128 bits that nobody can guess, in hexadecimal.
std::string RandomId();

// Each user has one token for the server's life. Safe from many threads.
class Tokens {
 public:
  std::string Issue(uid_t user);
  std::optional<uid_t> UserOf(const std::string& token) const;

 private:
  mutable std::mutex mutex_;
  std::unordered_map<uid_t, std::string> by_user_;
  std::unordered_map<std::string, uid_t> by_token_;
};

}  // namespace outboard::supervisor

#endif  // OUTBOARD_SERVER_SUPERVISOR_TOKENS_H_

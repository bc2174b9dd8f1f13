// The meters of each user and each session, with the operator's limits.

#ifndef OUTBOARD_SERVER_SUPERVISOR_ACCOUNTS_H_
#define OUTBOARD_SERVER_SUPERVISOR_ACCOUNTS_H_

#include <sys/types.h>

#include <map>
#include <memory>
#include <mutex>
#include <vector>

#include "outboard/v1/types.pb.h"
#include "proto/base/status.h"
#include "proto/base/time.h"
#include "server/supervisor/meter.h"
#include "server/supervisor/options.h"

namespace outboard::supervisor {

// The server's own user and root see, and can end, what is anybody's.
bool IsAdministrator(uid_t user);

// One user's. Safe from many threads.
class Account {
 public:
  Account(const Options& options, uid_t user);

  absl::StatusOr<Charge> TakeSession() const { return Charge::Take({sessions_}, 1); }
  // Releases are counted apart, so that a user at the limit has a way out.
  absl::StatusOr<Charge> TakeCall(bool release) const {
    return Charge::Take({release ? releases_ : calls_}, 1);
  }
  std::shared_ptr<Meter> DeviceMemory(const v1::Device& device);

  // Held while a group is given a device, so that members that start together come to the same.
  std::timed_mutex& placing_group() { return placing_group_; }

  // Counts a connection for as long as the descriptor stays open.
  absl::Status AdmitConnection(int socket);

 private:
  friend class Budget;

  const Options& options_;
  const std::string name_;
  const std::shared_ptr<Meter> host_, modules_, descriptors_, sessions_, calls_, releases_;
  std::timed_mutex placing_group_;

  std::mutex mutex_;
  std::map<uint32_t, std::shared_ptr<Meter>> devices_;
  std::map<int, ino_t> connections_;
  Time next_count_;
};

// Safe from many threads.
class Accounts {
 public:
  explicit Accounts(const Options& options) : options_(options) {}

  Account& Of(uid_t user) {
    const std::lock_guard lock(mutex_);
    return accounts_.try_emplace(user, options_, user).first->second;
  }

 private:
  const Options& options_;
  std::mutex mutex_;
  std::map<uid_t, Account> accounts_;
};

// One session's. Each charge goes on its user's meter too. Safe from many threads.
class Budget {
 public:
  // `device_total` counts for all users. `device_limit` is the client's own wish, or 0.
  Budget(Account& account, const v1::Device& device, std::shared_ptr<Meter> device_total,
         uint64_t device_limit);

  absl::StatusOr<Charge> TakeMemory(v1::MemoryKind kind, uint64_t bytes) const;
  // Device memory that is in no buffer.
  absl::StatusOr<Charge> TakeOverhead(uint64_t bytes) const;
  Charge ForceOverhead(uint64_t bytes) const;
  absl::StatusOr<Charge> TakeForUser(uint64_t device_bytes) const;
  absl::StatusOr<Charge> TakeModule(uint64_t bytes) const;
  absl::StatusOr<Charge> TakeDescriptors(uint64_t count) const;

  // Leaves a charge to the user alone.
  void Exempt(Charge& charge) const;

  bool has_device_limit() const { return device_limit() != kNoLimit; }
  uint64_t device_limit() const { return std::min(device_->limit(), users_device_->limit()); }
  // What the limits on device memory leave.
  uint64_t device_room() const {
    const auto room = [](const Meter& meter) {
      return meter.limit() - std::min(meter.limit(), meter.used());
    };
    return std::min(room(*device_), room(*users_device_));
  }
  // Buffers that have been freed but are still in use.
  uint64_t returning() const { return buffers_->returning() + host_->returning(); }

  void Describe(v1::Session& session) const;

 private:
  const Account& account_;
  const uint64_t device_size_;
  const std::shared_ptr<Meter> device_total_, users_device_;
  const std::shared_ptr<Meter> device_, buffers_, overhead_, host_, modules_, descriptors_;
};

}  // namespace outboard::supervisor

#endif  // OUTBOARD_SERVER_SUPERVISOR_ACCOUNTS_H_

// Published buffers, by owner and name.

#ifndef OUTBOARD_SERVER_SUPERVISOR_PUBLICATIONS_H_
#define OUTBOARD_SERVER_SUPERVISOR_PUBLICATIONS_H_

#include <sys/types.h>

#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "outboard/v1/outboard.pb.h"
#include "proto/base/status.h"
#include "server/supervisor/accounts.h"
#include "server/supervisor/allocation.h"

namespace outboard::supervisor {

// Safe from many threads.
class Publications {
 public:
  struct Found {
    std::shared_ptr<Allocation> allocation;
    v1::Published info;
  };

  // `budget` is that of the session that has allocated it.
  absl::Status Publish(uid_t owner, uint32_t device, const Budget& budget,
                       const std::shared_ptr<Allocation>& allocation,
                       const v1::PublishRequest& request);

  // One that was not granted to the user is as good as none.
  absl::StatusOr<Found> Find(uid_t user, const v1::PublishedName& name, bool for_writing) const;

  std::vector<v1::Published> List(uid_t user) const;
  absl::Status Remove(uid_t user, const v1::PublishedName& name);

 private:
  enum class Access { kNone, kRead, kWrite };
  using Key = std::pair<uid_t, std::string>;
  struct Entry {
    std::shared_ptr<Allocation> allocation;
    uint32_t device;
    std::string metadata;
    std::vector<v1::PublishRequest::Grant> grants;
    Charge metadata_charge;
  };
  using Entries = std::map<Key, Entry>;

  static Access AccessOf(uid_t user, const Entries::value_type& entry);
  static v1::Published Describe(const Entries::value_type& entry, Access access);

  mutable std::mutex mutex_;
  Entries entries_;
};

}  // namespace outboard::supervisor

#endif  // OUTBOARD_SERVER_SUPERVISOR_PUBLICATIONS_H_

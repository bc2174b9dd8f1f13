#include "server/supervisor/publications.h"

#include <algorithm>

#include "absl/strings/str_format.h"
#include "proto/base/text.h"
#include "proto/rules/names.h"
#include "server/supervisor/log.h"

namespace outboard::supervisor {
namespace {

constexpr size_t kMostPerUser = 4096;

uid_t OwnerOf(const v1::PublishedName& name, uid_t caller) {
  return name.has_owner() ? name.owner() : caller;
}

absl::Status NoSuchName(uid_t owner, const std::string& name) {
  return absl::NotFoundError(
      absl::StrFormat("user %d has published no buffer %s for this user", owner, Quote(name)));
}

}  // namespace

Publications::Access Publications::AccessOf(uid_t user, const Entries::value_type& entry) {
  Access access = user == entry.first.first ? Access::kWrite : Access::kNone;
  for (const v1::PublishRequest::Grant& grant : entry.second.grants) {
    if (grant.has_user() && grant.user() != user) continue;
    access = std::max(access, grant.write() ? Access::kWrite : Access::kRead);
  }
  return access;
}

v1::Published Publications::Describe(const Entries::value_type& entry, Access access) {
  const Allocation& allocation = *entry.second.allocation;
  v1::Published info;
  info.set_owner(entry.first.first);
  info.set_name(entry.first.second);
  info.set_device(entry.second.device);
  info.set_address(allocation.address);
  info.set_size(allocation.buffer.size());
  info.set_mapped_size(allocation.mapped_size);
  info.set_sessions(allocation.users() - 1);
  info.set_writable(access == Access::kWrite);
  return info;
}

absl::Status Publications::Publish(uid_t owner, uint32_t device, const Budget& budget,
                                   const std::shared_ptr<Allocation>& allocation,
                                   const v1::PublishRequest& request) {
  RETURN_IF_ERROR(
      rules::CheckPublication(request.name(), request.metadata().size(), request.grants_size()));
  ASSIGN_OR_RETURN(Charge metadata, budget.TakeModule(request.metadata().size()));
  budget.Exempt(metadata);

  Entries::node_type replaced;  // Closing device memory can block, so not under the lock.
  const std::lock_guard lock(mutex_);
  const Key key(owner, request.name());
  size_t count = 0;
  for (auto each = entries_.lower_bound({owner, ""});
       each != entries_.end() && each->first.first == owner; ++each, ++count) {
    if (each->second.allocation != allocation) continue;
    if (each->first == key) break;
    return absl::AlreadyExistsError("the buffer is published already, as " +
                                    Quote(each->first.second));
  }
  if (entries_.contains(key)) {
    const Entry& known = entries_.at(key);
    const auto same_grant = [](const auto& a, const auto& b) {
      return a.SerializeAsString() == b.SerializeAsString();
    };
    if (known.allocation == allocation && known.metadata == request.metadata() &&
        std::ranges::equal(known.grants, request.grants(), same_grant)) {
      return absl::OkStatus();
    }
    if (!request.replace())
      return absl::AlreadyExistsError("this user has published a buffer " + Quote(request.name()) +
                                      "; remove or replace it");
    replaced = entries_.extract(key);
    replaced.mapped().allocation->DropUser();
  } else if (count >= kMostPerUser) {
    return absl::ResourceExhaustedError(absl::StrFormat(
        "user %d has %d published buffers, and its limit is %d", owner, count, kMostPerUser));
  }

  allocation->AddUser();
  budget.Exempt(allocation->bytes);
  budget.Exempt(allocation->descriptor);
  entries_.emplace(key, Entry{allocation,
                              device,
                              request.metadata(),
                              {request.grants().begin(), request.grants().end()},
                              std::move(metadata)});
  return absl::OkStatus();
}

absl::StatusOr<Publications::Found> Publications::Find(uid_t user, const v1::PublishedName& name,
                                                       bool for_writing) const {
  const uid_t owner = OwnerOf(name, user);
  const std::lock_guard lock(mutex_);
  const auto found = entries_.find({owner, name.name()});
  const Access access = found == entries_.end() ? Access::kNone : AccessOf(user, *found);
  if (access == Access::kNone) return NoSuchName(owner, name.name());
  if (for_writing && access != Access::kWrite) {
    return absl::PermissionDeniedError(
        absl::StrFormat("user %d has granted %s for reading alone", owner, Quote(name.name())));
  }
  Found result{found->second.allocation, Describe(*found, access)};
  result.info.set_metadata(found->second.metadata);
  return result;
}

std::vector<v1::Published> Publications::List(uid_t user) const {
  const bool sees_all = IsAdministrator(user);
  std::vector<v1::Published> list;
  const std::lock_guard lock(mutex_);
  for (const auto& entry : entries_) {
    const Access access = AccessOf(user, entry);
    if (sees_all || access != Access::kNone) list.push_back(Describe(entry, access));
  }
  return list;
}

absl::Status Publications::Remove(uid_t user, const v1::PublishedName& name) {
  const uid_t owner = OwnerOf(name, user);
  std::unique_lock lock(mutex_);
  const auto found = entries_.find({owner, name.name()});
  if (found == entries_.end()) return NoSuchName(owner, name.name());
  if (user != owner && !IsAdministrator(user)) {
    if (AccessOf(user, *found) == Access::kNone) return NoSuchName(owner, name.name());
    return absl::PermissionDeniedError(
        absl::StrFormat("only user %d can remove %s", owner, Quote(name.name())));
  }
  const auto removed = entries_.extract(found);
  lock.unlock();
  removed.mapped().allocation->DropUser();
  LogInfo(
      absl::StrFormat("buffer %s of user %d removed by user %d", Quote(name.name()), owner, user));
  return absl::OkStatus();
}

}  // namespace outboard::supervisor

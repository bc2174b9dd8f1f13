// The names that clients choose. The client checks them at the call, and the supervisor again.

#ifndef OUTBOARD_PROTO_RULES_NAMES_H_
#define OUTBOARD_PROTO_RULES_NAMES_H_

#include <string_view>

#include "absl/strings/str_format.h"
#include "proto/base/host.h"
#include "proto/base/status.h"
#include "proto/base/text.h"

namespace outboard::rules {

// `what` is "a group's name", say.
inline absl::Status CheckName(const char* what, std::string_view name) {
  constexpr size_t kLongest = 128;
  if (!name.empty() && name.size() <= kLongest && OneLine(name) == name) return absl::OkStatus();
  return absl::InvalidArgumentError(absl::StrFormat(
      "%s is 1 to %d bytes of UTF-8 with no control characters, not the %d bytes %s", what,
      kLongest, name.size(), Quote(name)));
}

inline absl::Status CheckPublication(std::string_view name, size_t metadata_size, size_t grants) {
  constexpr size_t kMostMetadata = 256 * kKiB;
  constexpr size_t kMostGrants = 256;
  RETURN_IF_ERROR(CheckName("a buffer's name", name));
  if (metadata_size > kMostMetadata) {
    return absl::InvalidArgumentError(absl::StrFormat("the metadata has %d bytes; the limit is %d",
                                                      metadata_size, kMostMetadata));
  }
  if (grants <= kMostGrants) return absl::OkStatus();
  return absl::InvalidArgumentError(
      absl::StrFormat("there are %d grants; the limit is %d", grants, kMostGrants));
}

}  // namespace outboard::rules

#endif  // OUTBOARD_PROTO_RULES_NAMES_H_

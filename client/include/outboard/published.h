// Buffers that have a name, and outlive their session: see Buffer::Publish and Session::Attach.

#ifndef OUTBOARD_PUBLISHED_H_
#define OUTBOARD_PUBLISHED_H_

#include <cstdint>
#include <string>
#include <vector>

#include "outboard/outboard.h"

namespace outboard {

inline constexpr uint32_t kEverybody = OUTBOARD_EVERYBODY;  // As a grant's user.
inline constexpr uint32_t kThisUser = OUTBOARD_THIS_USER;   // As an owner.

using Grant = outboard_grant;  // {.user = 1000, .write = false}

struct PublishOptions {
  std::string metadata{};       // Any bytes, at most 256 KiB.
  std::vector<Grant> grants{};  // Who else may attach it. At most 256.
  bool replace = false;         // Takes the name over, in one step, from a buffer that has it.
};

struct AttachOptions {
  uint32_t owner = kThisUser;
  // Without this, writes, copies and fills to it are refused, and a kernel that writes to it
  // faults, unless another member of its group has it writable.
  bool writable = false;
};

struct PublishedInfo {
  std::string name;
  uint32_t owner = 0;
  uint32_t device = 0;
  outboard_address address = 0;
  uint64_t size = 0;
  uint64_t mapped_size = 0;  // That rounded up to whole pages: what it takes, and what to map.
  std::string metadata;      // Lists leave it out.
  uint32_t sessions = 0;     // Those that have it, its maker's included.
  bool writable = false;     // The caller may attach it for writing, and get its descriptor.
  std::string tenant;        // Empty unless it is a tenant's. `owner` is then UINT32_MAX.
};

struct Exported {
  int descriptor = -1;  // For cuMemImportFromShareableHandle. The caller closes it.
  PublishedInfo info;
};

namespace internal {

inline PublishedInfo FromC(const outboard_published_info& c) {
  return {c.name,
          c.owner,
          c.device,
          c.address,
          c.size,
          c.mapped_size,
          {static_cast<const char*>(c.metadata), c.metadata_size},
          c.sessions,
          c.writable,
          c.tenant};
}

}  // namespace internal
}  // namespace outboard

#endif  // OUTBOARD_PUBLISHED_H_

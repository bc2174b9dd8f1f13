// The kind and size of a module image, from its headers alone.
//
// The driver is given a bare pointer and believes what it finds there, so a truncated image makes
// it read past the end. Whatever passes here lies within its bytes.

#ifndef OUTBOARD_PROTO_IMAGE_IMAGE_H_
#define OUTBOARD_PROTO_IMAGE_IMAGE_H_

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "proto/base/host.h"
#include "proto/base/status.h"

namespace outboard::image {

inline constexpr uint64_t kMaxSize = 1 * kGiB;

enum class Kind { kCubin, kFatbin, kPtx, kHostLibrary };

struct Info {
  Kind kind;
  uint64_t size;  // Without what may follow the image.
  // What it was built for, such as "sm_90" or "sm_80, compute_90"; empty if that is not known.
  std::string architectures;
  // PTX as the driver wants it, however the file was saved.
  std::string text;
};

// Refuses a size that is 0 or past the limit. Like Inspect's, its message is to follow a name.
absl::Status CheckSize(uint64_t size);

absl::StatusOr<Info> Inspect(std::string_view bytes);

// The size of an image whose start is all that a caller has given, or 0 if its headers are damaged.
// Like the driver, it believes them.
uint64_t SizeAt(const char* start);

// The code for one architecture.
struct Part {
  enum Format { kElf, kPtx, kOther };
  enum Compression { kNone, kLz4, kZstd };

  Format format;
  uint32_t architecture;  // 90 for sm_90 or compute_90. It is 0 outside a fatbin.
  std::string_view bytes;
  Compression compression = kNone;
  uint64_t plain_size = 0;  // What a compressed part claims to hold.
};

// An image that is no fatbin is its own only part.
std::vector<Part> PartsOf(std::string_view bytes);

// The first PTX in a fatbin that is not compressed; empty if there is none.
std::string PlainPtxIn(std::string_view fatbin);

// The variables of an image, sorted. It leaves out a fatbin's compressed parts.
std::vector<std::string> VariableNames(std::string_view bytes);

// "a cubin", and so on.
const char* Describe(Kind kind);

}  // namespace outboard::image

#endif  // OUTBOARD_PROTO_IMAGE_IMAGE_H_

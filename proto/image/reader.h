// Reads an image that may be damaged.

#ifndef OUTBOARD_PROTO_IMAGE_READER_H_
#define OUTBOARD_PROTO_IMAGE_READER_H_

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <string_view>

#include "absl/strings/str_format.h"
#include "proto/base/status.h"

namespace outboard::image {

// Bounds-checked reads that remember the furthest byte that the image claims.
class Reader {
 public:
  // `kind` is for errors, such as "a cubin".
  Reader(std::string_view bytes, const char* kind) : bytes_(bytes), kind_(kind) {}

  absl::Status Claim(uint64_t offset, uint64_t size) {
    if (offset > bytes_.size() || size > bytes_.size() - offset) {
      return absl::InvalidArgumentError(absl::StrFormat(
          "it is %s, but truncated: it has %d bytes, and its headers describe %d more at byte %d",
          kind_, bytes_.size(), size, offset));
    }
    end_ = std::max(end_, offset + size);
    return absl::OkStatus();
  }

  template <typename T>
  absl::StatusOr<T> Read(uint64_t offset) {
    RETURN_IF_ERROR(Claim(offset, sizeof(T)));
    T value;
    std::memcpy(&value, bytes_.data() + offset, sizeof value);
    return value;
  }

  uint64_t end() const { return end_; }

 private:
  std::string_view bytes_;
  const char* kind_;
  uint64_t end_ = 0;
};

}  // namespace outboard::image

#endif  // OUTBOARD_PROTO_IMAGE_READER_H_

// Facts about the machine and the running program.

#ifndef OUTBOARD_PROTO_BASE_HOST_H_
#define OUTBOARD_PROTO_BASE_HOST_H_

#include <cstdint>
#include <filesystem>

namespace outboard {

inline constexpr uint64_t kKiB = 1024;
inline constexpr uint64_t kMiB = 1024 * kKiB;
inline constexpr uint64_t kGiB = 1024 * kMiB;

constexpr uint64_t RoundUp(uint64_t size, uint64_t unit) { return (size + unit - 1) / unit * unit; }

// The cores that this process may run on.
int CoreCount();

uint64_t PageSize();

// The folder with our bin/, lib/ and share/: the parent of the one that holds the calling program
// or library.
std::filesystem::path InstallRoot();

}  // namespace outboard

#endif  // OUTBOARD_PROTO_BASE_HOST_H_

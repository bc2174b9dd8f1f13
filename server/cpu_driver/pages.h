// Owners of descriptors and of address space.

#ifndef OUTBOARD_SERVER_CPU_DRIVER_PAGES_H_
#define OUTBOARD_SERVER_CPU_DRIVER_PAGES_H_

#include <sys/mman.h>
#include <unistd.h>

#include <cstddef>
#include <cstdint>
#include <utility>

namespace outboard::cpu {

// Device addresses are host addresses here.
inline std::byte* PointerTo(uintptr_t address) {
  return reinterpret_cast<std::byte*>(address);  // NOLINT(performance-no-int-to-ptr)
}

inline uintptr_t AddressOf(const void* pointer) { return reinterpret_cast<uintptr_t>(pointer); }

class Descriptor {
 public:
  explicit Descriptor(int descriptor) : descriptor_(descriptor) {}
  Descriptor(Descriptor&& other) noexcept : descriptor_(std::exchange(other.descriptor_, -1)) {}
  ~Descriptor() {
    if (valid()) close(descriptor_);
  }

  bool valid() const { return descriptor_ >= 0; }
  int get() const { return descriptor_; }

 private:
  int descriptor_;
};

// Private memory that costs nothing until it is touched.
class Pages {
 public:
  // Not valid() if there is no room. `hint` is only that.
  Pages(size_t size, int protection, uintptr_t hint = 0)
      : start_(mmap(PointerTo(hint), size, protection, kFlags, -1, 0)), size_(size) {}
  Pages(Pages&& other) noexcept
      : start_(std::exchange(other.start_, MAP_FAILED)), size_(other.size_) {}
  ~Pages() {
    if (valid()) munmap(start_, size_);
  }

  // Makes a part of some Pages fault again, whatever was mapped over it.
  static bool Blank(uintptr_t address, size_t size) {
    return mmap(PointerTo(address), size, PROT_NONE, kFlags | MAP_FIXED, -1, 0) != MAP_FAILED;
  }

  bool valid() const { return start_ != MAP_FAILED; }
  uintptr_t address() const { return AddressOf(start_); }
  std::byte* data() const { return static_cast<std::byte*>(start_); }
  size_t size() const { return size_; }

 private:
  static constexpr int kFlags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;

  void* start_;
  size_t size_;
};

}  // namespace outboard::cpu

#endif  // OUTBOARD_SERVER_CPU_DRIVER_PAGES_H_

// Reads a 64-bit ELF file that may be damaged. Whatever lies outside the file reads as empty.
//
// The loader module uses this, so it needs only libc and allocates nothing from the heap. That
// rules out libelf.

#ifndef OUTBOARD_CLIENT_CUDA_LOADER_ELF_FILE_H_
#define OUTBOARD_CLIENT_CUDA_LOADER_ELF_FILE_H_

#include <elf.h>

#include <cstdint>
#include <span>
#include <string_view>

namespace outboard::cuda::loader {

struct SymbolTable {
  std::string_view NameOf(const Elf64_Sym& symbol) const;

  std::span<const Elf64_Sym> symbols;
  std::span<const char> names;
};

// The file is mapped, so only the pages that are looked at are read. All views end with the object.
class ElfFile {
 public:
  explicit ElfFile(const char* path);
  ElfFile(const ElfFile&) = delete;
  ElfFile& operator=(const ElfFile&) = delete;
  ~ElfFile();

  // Null if the file cannot be read, or is not a 64-bit ELF file.
  const Elf64_Ehdr* header() const { return header_; }

  std::span<const Elf64_Phdr> Segments() const;
  const Elf64_Phdr* FindSegment(uint32_t type) const;

  // `type` is SHT_SYMTAB or SHT_DYNSYM.
  SymbolTable Symbols(uint32_t type) const;

  const Elf64_Dyn* FindDynamic(int64_t tag) const;
  std::string_view Soname() const;

  // The loaded segment that has all of these bytes from the file, or null.
  const Elf64_Phdr* SegmentOf(uint64_t address, uint64_t size) const;

  template <typename T>
  std::span<const T> AtOffset(uint64_t offset, uint64_t count) const {
    if (offset > bytes_.size() || count > (bytes_.size() - offset) / sizeof(T)) return {};
    if (offset % alignof(T) != 0) return {};
    return {reinterpret_cast<const T*>(bytes_.data() + offset), count};
  }

  // Addresses are those of the file, without the offset at which it is loaded.
  template <typename T>
  std::span<const T> AtAddress(uint64_t address, uint64_t count) const {
    if (count > bytes_.size()) return {};
    const Elf64_Phdr* const segment = SegmentOf(address, count * sizeof(T));
    if (segment == nullptr) return {};
    return AtOffset<T>(segment->p_offset + (address - segment->p_vaddr), count);
  }

 private:
  std::span<const Elf64_Shdr> Sections() const;

  std::span<char> bytes_;
  const Elf64_Ehdr* header_ = nullptr;
};

}  // namespace outboard::cuda::loader

#endif  // OUTBOARD_CLIENT_CUDA_LOADER_ELF_FILE_H_

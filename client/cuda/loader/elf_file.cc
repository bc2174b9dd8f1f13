#include "client/cuda/loader/elf_file.h"

#include <fcntl.h>
#include <pthread.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cstring>

namespace outboard::cuda::loader {
namespace {

// Far more than the largest programs have. A damaged size in a huge file then costs no long search.
constexpr uint64_t kMostEntries = 1 << 26;

std::span<char> MapFile(const char* path) {
  // A thread that was cancelled here would keep the dynamic loader's lock.
  int before = 0;
  pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &before);
  void* start = MAP_FAILED;
  struct stat facts = {};
  if (const int file = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK); file >= 0) {
    if (fstat(file, &facts) == 0 && S_ISREG(facts.st_mode))
      start = mmap(nullptr, facts.st_size, PROT_READ, MAP_PRIVATE, file, 0);
    close(file);
  }
  pthread_setcancelstate(before, nullptr);
  if (start == MAP_FAILED) return {};
  return {static_cast<char*>(start), static_cast<size_t>(facts.st_size)};
}

std::string_view TextAt(std::span<const char> texts, uint64_t offset) {
  if (offset >= texts.size()) return {};
  return {&texts[offset], strnlen(&texts[offset], texts.size() - offset)};
}

}  // namespace

std::string_view SymbolTable::NameOf(const Elf64_Sym& symbol) const {
  return TextAt(names, symbol.st_name);
}

ElfFile::ElfFile(const char* path) : bytes_(MapFile(path)) {
  const auto start = AtOffset<Elf64_Ehdr>(0, 1);
  if (!start.empty() && std::memcmp(start[0].e_ident, ELFMAG, SELFMAG) == 0 &&
      start[0].e_ident[EI_CLASS] == ELFCLASS64) {
    header_ = start.data();
  }
}

ElfFile::~ElfFile() {
  if (!bytes_.empty()) munmap(bytes_.data(), bytes_.size());
}

std::span<const Elf64_Phdr> ElfFile::Segments() const {
  if (header_ == nullptr) return {};
  return AtOffset<Elf64_Phdr>(header_->e_phoff, header_->e_phnum);
}

const Elf64_Phdr* ElfFile::FindSegment(uint32_t type) const {
  for (const Elf64_Phdr& segment : Segments()) {
    if (segment.p_type == type) return &segment;
  }
  return nullptr;
}

const Elf64_Phdr* ElfFile::SegmentOf(uint64_t address, uint64_t size) const {
  for (const Elf64_Phdr& segment : Segments()) {
    if (segment.p_type == PT_LOAD && address >= segment.p_vaddr && size <= segment.p_filesz &&
        address - segment.p_vaddr <= segment.p_filesz - size) {
      return &segment;
    }
  }
  return nullptr;
}

std::span<const Elf64_Shdr> ElfFile::Sections() const {
  if (header_ == nullptr || header_->e_shoff == 0) return {};
  // If the header has no room for the count, the first section has it.
  const auto first = AtOffset<Elf64_Shdr>(header_->e_shoff, 1);
  if (first.empty()) return {};
  const uint64_t count = header_->e_shnum != 0 ? header_->e_shnum : first[0].sh_size;
  return AtOffset<Elf64_Shdr>(header_->e_shoff, count <= kMostEntries ? count : 0);
}

SymbolTable ElfFile::Symbols(uint32_t type) const {
  const auto sections = Sections();
  for (const Elf64_Shdr& section : sections) {
    if (section.sh_type != type) continue;
    const uint64_t count = section.sh_size / sizeof(Elf64_Sym);
    if (count > kMostEntries || section.sh_link >= sections.size()) return {};
    const Elf64_Shdr& names = sections[section.sh_link];
    return {AtOffset<Elf64_Sym>(section.sh_offset, count),
            AtOffset<char>(names.sh_offset, names.sh_size)};
  }
  return {};
}

const Elf64_Dyn* ElfFile::FindDynamic(int64_t tag) const {
  const Elf64_Phdr* const dynamic = FindSegment(PT_DYNAMIC);
  if (dynamic == nullptr) return nullptr;
  for (const Elf64_Dyn& entry :
       AtAddress<Elf64_Dyn>(dynamic->p_vaddr, dynamic->p_filesz / sizeof(Elf64_Dyn))) {
    if (entry.d_tag == DT_NULL) break;
    if (entry.d_tag == tag) return &entry;
  }
  return nullptr;
}

std::string_view ElfFile::Soname() const {
  const Elf64_Dyn* const name = FindDynamic(DT_SONAME);
  const Elf64_Dyn* const texts = FindDynamic(DT_STRTAB);
  const Elf64_Dyn* const size = FindDynamic(DT_STRSZ);
  if (name == nullptr || texts == nullptr || size == nullptr) return {};
  return TextAt(AtAddress<char>(texts->d_un.d_ptr, size->d_un.d_val), name->d_un.d_val);
}

}  // namespace outboard::cuda::loader

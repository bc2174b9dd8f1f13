#include "proto/image/image.h"

#include <elf.h>

#include <algorithm>
#include <cstring>
#include <set>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "proto/image/ptx.h"
#include "proto/image/reader.h"

namespace outboard::image {
namespace {

absl::Status Damaged(Kind kind) {
  return absl::InvalidArgumentError(
      absl::StrCat("it is ", Describe(kind), " with damaged headers"));
}

absl::StatusOr<Info> InspectElf(std::string_view bytes) {
  ASSIGN_OR_RETURN(const auto header, Reader(bytes, Describe(Kind::kCubin)).Read<Elf64_Ehdr>(0));
  const Kind kind = header.e_machine == EM_CUDA ? Kind::kCubin : Kind::kHostLibrary;
  if (header.e_ident[EI_CLASS] != ELFCLASS64 || (kind != Kind::kCubin && header.e_type != ET_DYN)) {
    return absl::InvalidArgumentError("it is an ELF file, but neither a cubin nor a CPU module");
  }
  if (header.e_shoff == 0 || header.e_shentsize != sizeof(Elf64_Shdr) ||
      (header.e_phnum != 0 && header.e_phentsize != sizeof(Elf64_Phdr))) {
    return Damaged(kind);
  }

  Reader reader(bytes, Describe(kind));
  // Too many sections for the header's field are counted in the first one.
  ASSIGN_OR_RETURN(const auto first, reader.Read<Elf64_Shdr>(header.e_shoff));
  const uint64_t sections = header.e_shnum != 0 ? header.e_shnum : first.sh_size;
  for (uint64_t i = 0; i < sections; ++i) {
    ASSIGN_OR_RETURN(const auto section,
                     reader.Read<Elf64_Shdr>(header.e_shoff + i * sizeof first));
    // Cubins have section types of their own that, like SHT_NOBITS, take no room in the file.
    const bool has_bytes = section.sh_type != SHT_NULL && section.sh_type != SHT_NOBITS &&
                           (section.sh_type < SHT_LOPROC || (section.sh_flags & SHF_WRITE) == 0);
    if (has_bytes) RETURN_IF_ERROR(reader.Claim(section.sh_offset, section.sh_size));
  }
  for (uint64_t i = 0; i < header.e_phnum; ++i) {
    ASSIGN_OR_RETURN(const auto segment,
                     reader.Read<Elf64_Phdr>(header.e_phoff + i * sizeof(Elf64_Phdr)));
    RETURN_IF_ERROR(reader.Claim(segment.p_offset, segment.p_filesz));
  }

  Info info{kind, reader.end()};
  if (kind == Kind::kCubin) {
    // The architecture moved up a byte in version 8 of the format.
    const int shift = header.e_ident[EI_ABIVERSION] >= 8 ? 8 : 0;
    info.architectures = absl::StrCat("sm_", (header.e_flags >> shift) & 0xFF);
  }
  return info;
}

constexpr std::string_view kFatbinMagic = "\x50\xED\x55\xBA";

struct FatbinHeader {
  uint32_t magic;
  uint16_t version;
  uint16_t header_size;
  uint64_t body_size;
};

// The body is a row of these, each followed by more header and then by a cubin or PTX.
struct FatbinEntry {
  static constexpr uint16_t kPtx = 1, kElf = 2;
  static constexpr uint64_t kLz4 = 0x2000, kZstd = 0x8000;

  uint16_t kind;
  uint16_t version;
  uint32_t header_size;
  uint64_t body_size;
  uint32_t compressed_size;  // The body has padding after this many bytes.
  uint32_t unused[2];
  uint32_t architecture;
  uint64_t name;
  uint64_t flags;
  uint64_t reserved;
  uint64_t plain_size;
};

Part PartOf(const FatbinEntry& entry, std::string_view body) {
  const Part::Format format = entry.kind == FatbinEntry::kPtx   ? Part::kPtx
                              : entry.kind == FatbinEntry::kElf ? Part::kElf
                                                                : Part::kOther;
  if ((entry.flags & (FatbinEntry::kLz4 | FatbinEntry::kZstd)) == 0)
    return {format, entry.architecture, body};
  return {format, entry.architecture, body.substr(0, entry.compressed_size),
          (entry.flags & FatbinEntry::kLz4) != 0 ? Part::kLz4 : Part::kZstd, entry.plain_size};
}

// Calls `visit` with each part. Returns the fatbin's size.
template <typename Visit>
absl::StatusOr<uint64_t> WalkFatbin(std::string_view bytes, Visit visit) {
  Reader reader(bytes, Describe(Kind::kFatbin));
  ASSIGN_OR_RETURN(const auto header, reader.Read<FatbinHeader>(0));
  if (header.header_size < sizeof header) return Damaged(Kind::kFatbin);
  RETURN_IF_ERROR(reader.Claim(header.header_size, header.body_size));
  const uint64_t size = reader.end();

  for (uint64_t at = header.header_size; at < size;) {
    ASSIGN_OR_RETURN(const auto entry, reader.Read<FatbinEntry>(at));
    if (entry.header_size < sizeof entry || entry.header_size > size - at ||
        entry.body_size > size - at - entry.header_size) {
      return Damaged(Kind::kFatbin);
    }
    visit(PartOf(entry, bytes.substr(at + entry.header_size, entry.body_size)));
    at += entry.header_size + entry.body_size;
  }
  return size;
}

absl::StatusOr<Info> InspectFatbin(std::string_view bytes) {
  std::set<std::string> architectures;
  const auto note = [&](const Part& part) {
    const char* const prefix = part.format == Part::kPtx ? "compute_" : "sm_";
    if (architectures.size() < 32) architectures.insert(absl::StrCat(prefix, part.architecture));
  };
  ASSIGN_OR_RETURN(const uint64_t size, WalkFatbin(bytes, note));
  return Info{Kind::kFatbin, size, absl::StrJoin(architectures, ", ")};
}

}  // namespace

absl::Status CheckSize(uint64_t size) {
  if (size == 0) return absl::InvalidArgumentError("it is empty");
  if (size <= kMaxSize) return absl::OkStatus();
  return absl::ResourceExhaustedError(
      absl::StrFormat("it has %d bytes; the limit for a module is %d (1 GiB)", size, kMaxSize));
}

absl::StatusOr<Info> Inspect(std::string_view bytes) {
  RETURN_IF_ERROR(CheckSize(bytes.size()));
  if (bytes.starts_with(ELFMAG)) return InspectElf(bytes);
  if (bytes.starts_with(kFatbinMagic)) return InspectFatbin(bytes);
  ASSIGN_OR_RETURN(std::string text, CleanPtx(bytes));
  return Info{Kind::kPtx, bytes.size(), PtxTarget(text), std::move(text)};
}

uint64_t SizeAt(const char* start) {
  // PTX ends in a NUL, and may be shorter than a magic number.
  const std::string_view magic(start, strnlen(start, SELFMAG));
  if (magic != ELFMAG && magic != kFatbinMagic) return std::strlen(start);
  const absl::StatusOr<Info> info = Inspect({start, kMaxSize});
  return info.ok() ? info->size : 0;
}

std::vector<Part> PartsOf(std::string_view bytes) {
  if (!bytes.starts_with(kFatbinMagic))
    return {{bytes.starts_with(ELFMAG) ? Part::kElf : Part::kPtx, /*architecture=*/0, bytes}};
  std::vector<Part> parts;
  WalkFatbin(bytes, [&](const Part& part) { parts.push_back(part); }).IgnoreError();
  return parts;
}

std::string PlainPtxIn(std::string_view fatbin) {
  for (const Part& part : PartsOf(fatbin)) {
    if (part.format != Part::kPtx) continue;
    if (absl::StatusOr<std::string> ptx = CleanPtx(part.bytes); ptx.ok()) return *std::move(ptx);
  }
  return "";
}

std::vector<std::string> VariableNames(std::string_view bytes) {
  std::vector<Part> parts = PartsOf(bytes);
  std::erase_if(parts, [](const Part& part) { return part.compression != Part::kNone; });
  // PTX is slow to read, and a cubin beside it has the same variables.
  const bool has_elf = std::ranges::count(parts, Part::kElf, &Part::format) > 0;
  Symbols symbols;
  for (const Part& part : parts) {
    if (part.format == Part::kElf) AddElfSymbols(part.bytes, symbols).IgnoreError();
    if (!has_elf) AddPtxSymbols(CleanPtx(part.bytes).value_or(""), symbols);
  }
  std::vector<std::string> names;
  names.reserve(symbols.variables.size());
  for (const auto& [name, variable] : symbols.variables) names.push_back(name);
  return names;
}

const char* Describe(Kind kind) {
  switch (kind) {
    case Kind::kCubin:
      return "a cubin";
    case Kind::kFatbin:
      return "a fatbin";
    case Kind::kPtx:
      return "PTX";
    case Kind::kHostLibrary:
      return "a library for the CPU";
  }
  return "";
}

}  // namespace outboard::image

#include "client/cli/compile/survey.h"

#include <elf.h>

#include <cstring>
#include <set>

#include "absl/strings/match.h"

namespace outboard::cli {
namespace {

// Where kernels/cpu/threads.h keeps threadIdx and its like.
constexpr absl::string_view kBuiltInSection = ".tdata.outboard";

// As many as lie within `bytes`.
template <typename T>
std::vector<T> ArrayAt(absl::string_view bytes, uint64_t offset, uint64_t size) {
  bytes = absl::ClippedSubstr(bytes, offset, size);
  std::vector<T> array(bytes.size() / sizeof(T));
  if (!array.empty()) std::memcpy(array.data(), bytes.data(), array.size() * sizeof(T));
  return array;
}

class ObjectFile {
 public:
  ObjectFile(absl::string_view bytes, const Elf64_Ehdr& header)
      : bytes_(bytes),
        sections_(ArrayAt<Elf64_Shdr>(bytes, header.e_shoff, header.e_shnum * sizeof(Elf64_Shdr))),
        section_names_(header.e_shstrndx),
        references_(sections_.size()) {
    for (const Elf64_Shdr& section : sections_) {
      if (section.sh_type != SHT_SYMTAB) continue;
      symbols_ = ArrayAt<Elf64_Sym>(bytes, section.sh_offset, section.sh_size);
      symbol_names_ = section.sh_link;
    }
    for (const Elf64_Shdr& section : sections_) {
      if (section.sh_type != SHT_RELA || section.sh_info >= sections_.size()) continue;
      for (const Elf64_Rela& r : ArrayAt<Elf64_Rela>(bytes, section.sh_offset, section.sh_size)) {
        const uint64_t symbol = ELF64_R_SYM(r.r_info);
        if (symbol >= symbols_.size() || SectionOf(symbols_[symbol]) == nullptr) continue;
        references_[section.sh_info].push_back(symbols_[symbol].st_shndx);
      }
    }
  }

  const std::vector<Elf64_Sym>& symbols() const { return symbols_; }

  std::string NameOf(const Elf64_Sym& symbol) const {
    return StringAt(symbol_names_, symbol.st_name);
  }

  // Null unless the object defines the symbol.
  const Elf64_Shdr* SectionOf(const Elf64_Sym& symbol) const {
    const bool defined = symbol.st_shndx != SHN_UNDEF && symbol.st_shndx < sections_.size();
    return defined ? &sections_[symbol.st_shndx] : nullptr;
  }

  // The __shared__ variables of a function and of all that it may call.
  uint64_t SharedBytesOf(const Elf64_Sym& function) const {
    std::set<uint32_t> reached;
    for (std::vector<uint32_t> pending = {function.st_shndx}; !pending.empty();) {
      const uint32_t index = pending.back();
      pending.pop_back();
      if (!reached.insert(index).second) continue;
      pending.insert(pending.end(), references_[index].begin(), references_[index].end());
    }
    uint64_t bytes = 0;
    for (const uint32_t index : reached) {
      const Elf64_Shdr& section = sections_[index];
      if ((section.sh_flags & SHF_TLS) == 0) continue;
      const std::string name = StringAt(section_names_, section.sh_name);
      // A variable with a constructor comes with a guard.
      const bool is_guard = absl::StrContains(name, "._ZGV") || absl::EndsWith(name, "__tls_guard");
      if (name != kBuiltInSection && !is_guard) bytes += section.sh_size;
    }
    return bytes;
  }

 private:
  std::string StringAt(uint32_t table, uint32_t offset) const {
    if (table >= sections_.size()) return "";
    const absl::string_view rest = absl::ClippedSubstr(bytes_, sections_[table].sh_offset + offset);
    return std::string(rest.substr(0, rest.find('\0')));
  }

  absl::string_view bytes_;
  std::vector<Elf64_Shdr> sections_;
  std::vector<Elf64_Sym> symbols_;
  uint32_t section_names_;
  uint32_t symbol_names_ = 0;
  std::vector<std::vector<uint32_t>> references_;  // From each section, to others.
};

}  // namespace

absl::StatusOr<Survey> SurveyObject(absl::string_view object) {
  const auto headers = ArrayAt<Elf64_Ehdr>(object, 0, sizeof(Elf64_Ehdr));
  if (headers.empty() || !absl::StartsWith(object, ELFMAG) ||
      headers[0].e_ident[EI_CLASS] != ELFCLASS64) {
    return absl::FailedPreconditionError("the compiler did not make a 64-bit ELF object");
  }
  // ELF counts more sections than this in another way.
  if (headers[0].e_shnum == 0) {
    return absl::InvalidArgumentError(
        "it has more than about 20,000 functions and variables; split it into several modules");
  }
  const ObjectFile file(object, headers[0]);
  const uint64_t no_op_bytes = headers[0].e_machine == EM_X86_64 ? 1 : 4;

  Survey survey;
  for (const Elf64_Sym& symbol : file.symbols()) {
    const Elf64_Shdr* const section = file.SectionOf(symbol);
    const int type = ELF64_ST_TYPE(symbol.st_info);
    if (section == nullptr) {
      if (type == STT_TLS) survey.dynamic_shared.push_back(file.NameOf(symbol));
    } else if (type == STT_FUNC && section->sh_addralign == kKernelMark) {
      survey.kernels.push_back(
          {file.NameOf(symbol), file.SharedBytesOf(symbol), symbol.st_value / no_op_bytes});
    } else if (type == STT_OBJECT && section->sh_addralign >= kVariableMark) {
      survey.variables.push_back(
          {file.NameOf(symbol), symbol.st_size, (section->sh_flags & SHF_GROUP) != 0});
    }
  }
  return survey;
}

}  // namespace outboard::cli

#include "client/cuda/loader/static_runtime.h"

#include <algorithm>
#include <cstring>

#include "client/cuda/loader/runtime_functions.h"

namespace outboard::cuda::loader {
namespace {

constexpr auto kAsView = [](const char* name) { return std::string_view(name); };
static_assert(std::ranges::is_sorted(kRuntimeFunctions, {}, kAsView));

// NVIDIA gives this prefix to the runtime's private functions. A stub that only has the public
// names lacks it.
constexpr std::string_view kPrivatePrefix = "libcudart_static_";

// CUDA 13 removed this function.
constexpr std::string_view kOldFunction = "cudaThreadSynchronize";

bool IsFunction(const Elf64_Sym& symbol) {
  return ELF64_ST_TYPE(symbol.st_info) == STT_FUNC && symbol.st_shndx != SHN_UNDEF;
}

// A name with a dot belongs to a part that the compiler has split off a function.
bool LooksPublic(std::string_view name) {
  return (name.starts_with("cuda") || name.starts_with("__cuda")) &&
         name.find('.') == std::string_view::npos;
}

// Gives the name's place in kRuntimeFunctions, or the size of that list.
size_t IndexInFirstRelease(std::string_view name) {
  const auto* const found = std::ranges::lower_bound(kRuntimeFunctions, name, {}, kAsView);
  const bool is_listed = found != std::end(kRuntimeFunctions) && name == *found;
  return is_listed ? found - kRuntimeFunctions : std::size(kRuntimeFunctions);
}

// The runtime imports this function, which few other programs do.
bool ImportsDlmopen(const ElfFile& file) {
  const SymbolTable table = file.Symbols(SHT_DYNSYM);
  return std::ranges::any_of(table.symbols, [&](const Elf64_Sym& symbol) {
    return symbol.st_shndx == SHN_UNDEF && table.NameOf(symbol) == "dlmopen";
  });
}

// The sorted table of .eh_frame_hdr, which says where functions start. It does not depend on the
// symbol table, so each confirms the other.
class FunctionStarts {
 public:
  explicit FunctionStarts(const ElfFile& file) {
    const Elf64_Phdr* const segment = file.FindSegment(PT_GNU_EH_FRAME);
    if (segment == nullptr) return;
    base_ = segment->p_vaddr;
    const auto header = file.AtAddress<Header>(base_, 1);
    if (header.empty() || std::memcmp(header[0].format, kFormat, sizeof kFormat) != 0) return;
    rows_ = file.AtAddress<Row>(base_ + sizeof(Header), header[0].count);
  }

  // Whether a function starts at `address`, and no other starts within `size` bytes.
  bool HasRoom(uint64_t address, int64_t size) const {
    const auto offset = static_cast<int64_t>(address - base_);
    auto row = std::ranges::lower_bound(rows_, offset, {}, &Row::start);
    if (row == rows_.end() || row->start != offset) return false;
    ++row;
    return row == rows_.end() || row->start - offset >= size;
  }

 private:
  // The version, and the encodings that all linkers use: 4 bytes for each number.
  static constexpr uint8_t kFormat[] = {1, 0x1b, 0x03, 0x3b};

  struct Header {
    uint8_t format[4];
    int32_t frames;
    uint32_t count;
  };
  struct Row {
    int32_t start;  // From base_.
    int32_t frame;
  };

  uint64_t base_ = 0;
  std::span<const Row> rows_;
};

}  // namespace

const char* ObstacleOf(Verdict verdict) {
  switch (verdict) {
    case Verdict::kStripped:
      return "the file is stripped; keep its symbol table, or build it with -cudart shared";
    case Verdict::kTooOld:
      return "it is older than CUDA 13; build the file with CUDA 13";
    case Verdict::kIncomplete:
      return "the symbol table lacks some of CUDA 13's functions; keep all symbols, or build the "
             "file with CUDA 13 and -cudart shared";
    case Verdict::kInconsistent:
      return "the symbol table does not match the code; build the file with -cudart shared";
    case Verdict::kAbsent:
    case Verdict::kRedirectable:
      break;
  }
  return nullptr;
}

// The runtime has a thread-local variable that is aligned to a page.
bool MayContainRuntime(const ElfFile& file) {
  const Elf64_Phdr* const storage = file.FindSegment(PT_TLS);
  return storage != nullptr && storage->p_align >= 4096 && file.header()->e_machine == EM_X86_64;
}

Verdict StaticRuntime::Find(const ElfFile& file) {
  if (!MayContainRuntime(file) || !ImportsDlmopen(file)) return Verdict::kAbsent;
  const SymbolTable table = file.Symbols(SHT_SYMTAB);
  const Verdict verdict = FindFunctionsOfFirstRelease(table);
  if (verdict != Verdict::kRedirectable) return verdict;
  SortByAddress();
  if (!AddLaterFunctions(table)) return Verdict::kInconsistent;
  SortByAddress();
  return HasRoomForJumps(file) ? Verdict::kRedirectable : Verdict::kInconsistent;
}

Verdict StaticRuntime::FindFunctionsOfFirstRelease(const SymbolTable& table) {
  count_ = std::size(kRuntimeFunctions);
  functions_.fill({});
  size_t found = 0;
  bool has_private = false, has_old = false, has_twins = false;
  for (const Elf64_Sym& symbol : table.symbols) {
    if (!IsFunction(symbol)) continue;
    const std::string_view name = table.NameOf(symbol);
    has_private |= name.starts_with(kPrivatePrefix);
    if (!LooksPublic(name)) continue;
    has_old |= name == kOldFunction;
    const size_t index = IndexInFirstRelease(name);
    if (index == count_) continue;
    if (functions_[index].name.empty()) {
      functions_[index] = {name, symbol.st_value};
      ++found;
    }
    has_twins |= functions_[index].address != symbol.st_value;
  }
  if (found == 0) return Verdict::kStripped;
  if (found < count_) return has_old ? Verdict::kTooOld : Verdict::kIncomplete;
  if (!has_private) return Verdict::kIncomplete;
  return has_twins ? Verdict::kInconsistent : Verdict::kRedirectable;
}

// The public functions are all in one section of the runtime. So a name that lies between them is
// the runtime's, and a user's own cudaCheck is not.
bool StaticRuntime::AddLaterFunctions(const SymbolTable& table) {
  const uint64_t low = start(), high = end();
  for (const Elf64_Sym& symbol : table.symbols) {
    if (!IsFunction(symbol) || symbol.st_value < low || symbol.st_value >= high) continue;
    const std::string_view name = table.NameOf(symbol);
    if (!LooksPublic(name) || IndexInFirstRelease(name) < std::size(kRuntimeFunctions)) continue;
    if (count_ == functions_.size() || name.size() > kLongestName) return false;
    functions_[count_++] = {name, symbol.st_value};
  }
  return true;
}

bool StaticRuntime::HasRoomForJumps(const ElfFile& file) const {
  const Elf64_Phdr* const segment = file.SegmentOf(start(), end() - start());
  if (segment == nullptr || (segment->p_flags & PF_X) == 0) return false;
  if (std::ranges::adjacent_find(functions(), {}, &Function::address) != functions().end())
    return false;
  const FunctionStarts starts(file);
  return std::ranges::all_of(functions(), [&](const Function& function) {
    return !file.AtAddress<char>(function.address, kJumpSize).empty() &&
           starts.HasRoom(function.address, kJumpSize);
  });
}

void StaticRuntime::SortByAddress() {
  std::ranges::sort(std::span(functions_.data(), count_), {}, &Function::address);
}

}  // namespace outboard::cuda::loader

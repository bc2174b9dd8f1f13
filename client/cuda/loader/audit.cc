// The loader module, which `outboard exec` names in LD_AUDIT. See rtld-audit(7).
//
// The dynamic loader shows the module each name that it is asked to load, and then each path that
// it tries. The module answers with our file for the libraries of names.h. The dynamic loader holds
// its lock meanwhile, which also guards the state below.
//
// The dynamic loader also shows the module each object that it has mapped, before any of the
// object's code runs. The module then redirects the object's static runtime, if it has one.
//
// The module has no hook on symbols, because such a hook would slow down the program's calls.

#include <dlfcn.h>
#include <link.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstdlib>
#include <cstring>

#include "client/cuda/loader/files.h"
#include "client/cuda/loader/names.h"
#include "client/cuda/loader/question.h"
#include "client/cuda/loader/redirect.h"

namespace outboard::cuda::loader {
namespace {

// These programs need NVIDIA's own libraries.
constexpr std::string_view kExemptPrograms[] = {"nvidia-smi", "outboard-worker"};

// In place of a path, this makes the dynamic loader go on with its search. After a null pointer, it
// would act on an old errno.
constexpr char kNoFile[] = "";

struct Replacement {
  Path ours;
  Path original;
  bool is_from_search = false;  // ld.so.cache has then not been consulted.
};

// A Question whose answer may come from ld.so.cache. The dynamic loader searches for the soname,
// and the module watches and refuses each path.
struct Inquiry {
  Question* question = nullptr;
  const Replacement* replacement = nullptr;
  Path cached;
};

constinit Path g_folder;
constinit std::array<Replacement, std::size(kLibraries)> g_replacements;
constinit Inquiry g_inquiry;

Replacement& ReplacementOf(const Library& library) {
  Replacement& replacement = g_replacements[&library - kLibraries];
  if (replacement.ours.empty()) replacement.ours = Path(g_folder.c_str(), library.soname);
  return replacement;
}

bool Exists(const Path& path) { return IsSameFile(path.c_str(), path.c_str()); }

bool IsExempt() {
  const Path program = Path::Real("/proc/self/exe");
  std::string_view name = FileOf(program.c_str());
  // The file may have been replaced by an upgrade.
  if (program.empty()) name = FileOf(program_invocation_name);
  return std::ranges::find(kExemptPrograms, name) != std::end(kExemptPrograms);
}

bool IsLoaded(const Path& path, const link_map* map) {
  while (map->l_prev != nullptr) map = map->l_prev;
  while (map != nullptr && std::strcmp(map->l_name, path.c_str()) != 0) map = map->l_next;
  return map != nullptr;
}

void Answer(Question& question, const Path& path) {
  std::memcpy(question.answer, path.c_str(), sizeof question.answer);
}

// Gives the name that the dynamic loader should go on with.
const char* TakeQuestion(const char* name) {
  // NOLINTNEXTLINE(performance-no-int-to-ptr): the name carries an address.
  auto* const question = reinterpret_cast<Question*>(
      std::strtoull(name + std::size(kQuestionPrefix) - 1, nullptr, /*base=*/16));
  const Library* const library = question != nullptr ? Identify(question->soname).library : nullptr;
  if (library == nullptr) return name;
  const Replacement& replacement = ReplacementOf(*library);
  Answer(*question, replacement.original);
  if (!replacement.is_from_search) return name;
  g_inquiry = {question, &replacement};
  return library->soname;
}

// The cache ranks after the program's own folders, and before the default ones.
void ContinueInquiry(const char* path, unsigned stage) {
  const auto& [ours, original, is_from_search] = *g_inquiry.replacement;
  if (stage == LA_SER_CONFIG && IsOriginal(path, ours)) g_inquiry.cached = Path::Absolute(path);
  const bool is_in_default = stage == LA_SER_DEFAULT && IsSameFile(path, original.c_str());
  if (original.empty() || (is_in_default && !g_inquiry.cached.empty()))
    Answer(*g_inquiry.question, g_inquiry.cached);
}

// Where one of our libraries needs another, NVIDIA's would have found it in its own folder.
Path FindBesideOriginal(const char* name, const link_map* requester, const Path& ours) {
  for (const Replacement& each : g_replacements) {
    if (each.original.empty() || std::strcmp(each.ours.c_str(), requester->l_name) != 0) continue;
    const Path beside(FolderOf(each.original.c_str()), name);
    if (IsOriginal(beside.c_str(), ours)) return beside;
  }
  return {};
}

const char* Redirect(const char* name, link_map* requester) {
  const auto [library, spelling] = Identify(FileOf(name));
  if (library == nullptr) return name;
  Replacement& replacement = ReplacementOf(*library);
  if (!Exists(replacement.ours) || IsExempt()) return name;
  if (library->kind == Kind::kDriver) return replacement.ours.c_str();

  const bool is_path = std::strchr(name, '/') != nullptr;
  constinit static Path original;  // The dynamic loader may be given it.
  original = is_path ? Path() : FindBesideOriginal(name, requester, replacement.ours);
  if (original.empty()) original = FindOriginal(name, requester, replacement.ours);
  if (is_path && original.empty()) return name;
  if (spelling == Spelling::kUnversioned &&
      IsOtherVersion(*library, FileOf(Path::Real(original.c_str()).c_str()))) {
    return original.c_str();
  }

  const bool is_loaded = IsLoaded(replacement.ours, requester);
  if (spelling != Spelling::kPart && (!is_loaded || replacement.original.empty())) {
    replacement.original = original;
    replacement.is_from_search = !is_path;
  }
  // A loaded object learns a second name only if the search finds it under that name. Otherwise the
  // dynamic loader aborts when it checks the symbol versions that are wanted of that name.
  const bool is_alias = spelling == Spelling::kHashed || spelling == Spelling::kPart;
  return is_alias && is_loaded && !is_path ? name : replacement.ours.c_str();
}

const char* ReviewPath(const char* path, const link_map* requester) {
  const auto [library, spelling] = Identify(FileOf(path));
  if (library == nullptr) return path;
  const Path& ours = ReplacementOf(*library).ours;
  if (IsExempt()) return IsSameFile(path, ours.c_str()) ? kNoFile : path;
  return IsLoaded(ours, requester) ? ours.c_str() : path;
}

const char* OnSearch(const char* name, link_map* requester, unsigned stage) {
  if (stage == LA_SER_ORIG) {
    g_inquiry.question = nullptr;
    return std::string_view(name).starts_with(kQuestionPrefix) ? TakeQuestion(name)
                                                               : Redirect(name, requester);
  }
  if (g_inquiry.question == nullptr) return ReviewPath(name, requester);
  ContinueInquiry(name, stage);
  return kNoFile;
}

[[maybe_unused]] const char* FindRuntime() {
  const Path& ours = ReplacementOf(*Identify("libcudart.so.13").library).ours;
  return Exists(ours) && !IsExempt() ? ours.c_str() : nullptr;
}

// False if the module cannot tell where it is.
bool FindOwnFolder() {
  Dl_info self = {};
  if (dladdr(&g_folder, &self) == 0) return false;
  g_folder = Path::Real(Path(FolderOf(self.dli_fname), ".").c_str());
  return !g_folder.empty();
}

}  // namespace
}  // namespace outboard::cuda::loader

// NOLINTBEGIN(readability-identifier-naming,readability-inconsistent-declaration-parameter-name)
extern "C" [[gnu::visibility("default")]] unsigned la_version(unsigned version) {
  return outboard::cuda::loader::FindOwnFolder() ? std::min<unsigned>(version, LAV_CURRENT) : 0;
}

// An object's cookie is its link map, as the module never changes it.
extern "C" [[gnu::visibility("default")]] char* la_objsearch(const char* name, uintptr_t* cookie,
                                                             unsigned stage) {
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  auto* const requester = reinterpret_cast<link_map*>(*cookie);
  return const_cast<char*>(outboard::cuda::loader::OnSearch(name, requester, stage));
}

#ifdef __x86_64__
extern "C" [[gnu::visibility("default")]] unsigned la_objopen(link_map* object, Lmid_t,
                                                              uintptr_t*) {
  outboard::cuda::loader::RedirectStaticRuntime(*object, outboard::cuda::loader::FindRuntime);
  return 0;
}
#endif
// NOLINTEND(readability-identifier-naming,readability-inconsistent-declaration-parameter-name)

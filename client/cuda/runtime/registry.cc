#include "client/cuda/runtime/registry.h"

#include <fatbinary_section.h>
#include <pthread.h>

#include <cstdlib>
#include <list>
#include <memory>
#include <mutex>
#include <unordered_map>
#include <utility>

#include "proto/image/image.h"

namespace outboard::cuda::runtime {

struct Binary {
  const void* wrapper;
  CUlibrary library = nullptr;
  bool has_managed_variable = false;
  bool is_relinked = false;
};

namespace {

struct Symbol {
  Binary* binary;
  SymbolKind kind;
  const char* name;
  CUkernel kernel = nullptr;
};

// No call to the server is made under its mutex.
struct Registry {
  // Each file that instantiates a template may register it.
  Symbol* Find(const void* on_host, SymbolKind kind) {
    const auto found = symbols.find(on_host);
    return found != symbols.end() && found->second.kind == kind ? &found->second : nullptr;
  }

  std::mutex mutex;
  std::list<Binary> binaries;
  std::unordered_multimap<const void*, Symbol> symbols;
  std::atomic<bool> exiting = false;
};

Registry& TheRegistry();

// The driver starts afresh in a child.
void ForgetHandles() {
  Registry& registry = TheRegistry();
  for (Binary& binary : registry.binaries) {
    binary.library = nullptr;
    binary.is_relinked = false;
  }
  for (auto& [on_host, symbol] : registry.symbols) symbol.kernel = nullptr;
  registry.mutex.unlock();
}

Registry& TheRegistry() {
  static Registry& registry = *[] {
    pthread_atfork([] { TheRegistry().mutex.lock(); }, [] { TheRegistry().mutex.unlock(); },
                   ForgetHandles);
    return std::make_unique<Registry>().release();
  }();
  return registry;
}

// Under the mutex. The driver only copies the image here.
Result Load(Binary& binary) {
  static Unsupported managed("a __managed__ variable");
  if (binary.has_managed_variable) return managed.Refuse();
  if (binary.library != nullptr) return cudaSuccess;
  // nvcc's code removes a binary both at dlclose and at exit. This handler is the younger, so at
  // exit it runs first: then nothing waits for kernels, and static destructors can still launch.
  if (std::atexit([] { TheRegistry().exiting = true; }) != 0) return cudaErrorMemoryAllocation;
  return cuLibraryLoadData(&binary.library, binary.wrapper, nullptr, nullptr, 0, nullptr, nullptr,
                           0);
}

// A program that was built with -rdc has linked code only for the architectures that it named. For
// any other, its parts come with their PTX.
CUresult LinkParts(const void* wrapper, CUlibrary* library) {
  const auto& whole = *static_cast<const __fatBinC_Wrapper_t*>(wrapper);
  if (whole.version != FATBINC_LINK_VERSION) return CUDA_ERROR_NO_BINARY_FOR_GPU;
  CUlinkState link = nullptr;
  RETURN_IF_FAILED(cuLinkCreate(0, nullptr, nullptr, &link));
  const std::unique_ptr<CUlinkState_st, CUresult (*)(CUlinkState)> destroy(link, cuLinkDestroy);
  for (auto* part = static_cast<char**>(whole.filename_or_fatbins); *part != nullptr; ++part) {
    RETURN_IF_FAILED(cuLinkAddData(link, CU_JIT_INPUT_FATBINARY, *part, image::SizeAt(*part),
                                   "a part of the program", 0, nullptr, nullptr));
  }
  void* code = nullptr;
  size_t size = 0;
  RETURN_IF_FAILED(cuLinkComplete(link, &code, &size));
  return cuLibraryLoadData(library, code, nullptr, nullptr, 0, nullptr, nullptr, 0);
}

// Calls `use` with the binary's library, and without the lock.
template <typename Use>
Result InLibrary(std::unique_lock<std::mutex>& lock, Binary& binary, Use use) {
  RETURN_IF_FAILED(Load(binary));
  const Binary before = binary;
  lock.unlock();
  const CUresult result = use(before.library);
  if (result != CUDA_ERROR_NO_BINARY_FOR_GPU || before.is_relinked) return result;

  CUlibrary linked = nullptr;
  RETURN_IF_FAILED(LinkParts(before.wrapper, &linked));
  lock.lock();
  const bool is_first = !std::exchange(binary.is_relinked, true);
  if (is_first) binary.library = linked;  // Another thread may still be asking the old one.
  CUlibrary library = binary.library;
  lock.unlock();
  if (!is_first) cuLibraryUnload(linked);
  return use(library);
}

}  // namespace

Binary* AddBinary(const void* wrapper) {
  Registry& registry = TheRegistry();
  const std::lock_guard lock(registry.mutex);
  return &registry.binaries.emplace_back(Binary{wrapper});
}

void AddSymbol(Binary* binary, SymbolKind kind, const void* on_host, const char* name) {
  Registry& registry = TheRegistry();
  const std::lock_guard lock(registry.mutex);
  registry.symbols.emplace(on_host, Symbol{binary, kind, name});
}

void NoteManagedVariable(Binary* binary) {
  const std::lock_guard lock(TheRegistry().mutex);
  binary->has_managed_variable = true;
}

void RemoveBinary(Binary* binary) {
  Registry& registry = TheRegistry();
  if (registry.exiting) return;
  std::unique_lock lock(registry.mutex);
  CUlibrary library = binary->library;
  std::erase_if(registry.symbols, [&](const auto& each) { return each.second.binary == binary; });
  registry.binaries.remove_if([&](const Binary& each) { return &each == binary; });
  lock.unlock();
  if (library != nullptr) cuLibraryUnload(library);
}

Result FindKernel(const void* on_host, CUkernel* kernel) {
  Registry& registry = TheRegistry();
  std::unique_lock lock(registry.mutex);
  Symbol* symbol = registry.Find(on_host, SymbolKind::kKernel);
  *kernel = symbol != nullptr ? symbol->kernel : nullptr;
  if (symbol == nullptr || *kernel != nullptr) return cudaSuccess;

  const Symbol wanted = *symbol;
  RETURN_IF_FAILED(InLibrary(lock, *wanted.binary, [&](CUlibrary library) {
    return cuLibraryGetKernel(kernel, library, wanted.name);
  }));
  lock.lock();
  symbol = registry.Find(on_host, SymbolKind::kKernel);
  if (symbol != nullptr && symbol->binary == wanted.binary) symbol->kernel = *kernel;
  return cudaSuccess;
}

Result FindVariable(const void* on_host, CUdeviceptr* address, size_t* size) {
  Registry& registry = TheRegistry();
  std::unique_lock lock(registry.mutex);
  const Symbol* symbol = registry.Find(on_host, SymbolKind::kVariable);
  if (symbol == nullptr) return cudaErrorInvalidSymbol;
  const Result found =
      InLibrary(lock, *symbol->binary, [&, name = symbol->name](CUlibrary library) {
        return cuLibraryGetGlobal(address, size, library, name);
      });
  return found == CUDA_ERROR_NOT_FOUND ? Result(cudaErrorInvalidSymbol) : found;
}

}  // namespace outboard::cuda::runtime

#include "client/cuda/runtime/registry.h"

#include <pthread.h>

#include <cstdlib>
#include <list>
#include <memory>
#include <mutex>
#include <unordered_map>
#include <utility>

namespace outboard::cuda::runtime {

struct Binary {
  const void* wrapper;
  CUlibrary library = nullptr;
  bool has_managed_variable = false;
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
  for (Binary& binary : registry.binaries) binary.library = nullptr;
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

  RETURN_IF_FAILED(Load(*symbol->binary));
  const Symbol wanted = *symbol;
  CUlibrary library = wanted.binary->library;
  lock.unlock();
  RETURN_IF_FAILED(cuLibraryGetKernel(kernel, library, wanted.name));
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
  RETURN_IF_FAILED(Load(*symbol->binary));
  const auto [library, name] = std::pair(symbol->binary->library, symbol->name);
  lock.unlock();
  const CUresult found = cuLibraryGetGlobal(address, size, library, name);
  return found == CUDA_ERROR_NOT_FOUND ? Result(cudaErrorInvalidSymbol) : found;
}

}  // namespace outboard::cuda::runtime

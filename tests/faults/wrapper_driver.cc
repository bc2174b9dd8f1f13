// A driver library for tests. It passes calls on to another driver, and misbehaves as told by the
// file PATH.conf beside it, which each process reads as it loads the library:
//
//   over "LIBRARY"                 the driver that does the work
//   version NUMBER                 claims this version, and has no function that is newer
//   lack NAME                      has no such function
//   fail NAME FIRST LAST CODE      these calls, counted from 1, return this CUresult
//   crash NAME FIRST LAST          ... raise SIGSEGV
//   hang NAME FIRST LAST           ... never return
//
// NAME is a function of driver_functions.h, or "constructor". wrapper.h writes such files.

#include <cuda.h>
#include <cudaTypedefs.h>
#include <dlfcn.h>
#include <unistd.h>

#include <atomic>
#include <csignal>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <fstream>
#include <iomanip>
#include <map>
#include <string>

#include "server/worker/driver_functions.h"

namespace {

struct Function {
  void* real = nullptr;
  std::string action;  // Empty for a function that behaves.
  uint64_t first = 0;
  uint64_t last = 0;
  int code = 0;
  std::atomic<uint64_t> calls = 0;

  // Counts a call, and returns its error if it is to fail.
  CUresult Enter() {
    const uint64_t call = ++calls;
    if (call < first || call > last) return CUDA_SUCCESS;
    if (action == "crash") raise(SIGSEGV);
    while (action == "hang") pause();
    return static_cast<CUresult>(code);
  }
};

class Wrapper {
 public:
  Wrapper() {
    Dl_info self;
    dladdr(this, &self);
    std::ifstream settings(std::string(self.dli_fname) + ".conf");
    for (std::string word, name; settings >> word;) {
      if (word == "over") {
        settings >> std::quoted(name);
        driver_ = dlopen(name.c_str(), RTLD_NOW | RTLD_LOCAL);
      } else if (word == "version") {
        settings >> version_;
      } else {
        settings >> name;
        Function& function = functions_[name];
        function.action = word;
        if (word != "lack") settings >> function.first >> function.last;
        if (word == "fail") settings >> function.code;
      }
    }
    if (driver_ == nullptr || !settings.eof()) {
      std::fprintf(stderr, "%s.conf is wrong or missing\n", self.dli_fname);
      std::abort();
    }
    functions_["constructor"].Enter();
  }

  int version() const { return version_; }
  Function& function(const std::string& name) { return functions_[name]; }

  template <typename Pointer>
  Pointer Real(const char* symbol) const {
    return reinterpret_cast<Pointer>(dlsym(driver_, symbol));
  }

 private:
  void* driver_ = nullptr;
  int version_ = CUDA_VERSION;
  std::map<std::string, Function> functions_;
};

Wrapper wrapper;

// Stands in for one function. `Tag` keeps functions of one type apart.
template <typename Tag, typename Pointer>
struct Hook;

template <typename Tag, typename... Parameters>
struct Hook<Tag, CUresult (*)(Parameters...)> {
  static inline Function* function = nullptr;

  static CUresult Call(Parameters... arguments) {
    if (const CUresult error = function->Enter(); error != CUDA_SUCCESS) return error;
    return reinterpret_cast<CUresult (*)(Parameters...)>(function->real)(arguments...);
  }

  static void* For(Function& hooked) {
    function = &hooked;
    return reinterpret_cast<void*>(&Call);
  }
};

void* HookFor(const std::string& symbol, Function& function) {
#define OUTBOARD_HOOK(name, version, need) \
  {#name, &Hook<struct name##_tag, PFN_##name##_v##version>::For},
  static const std::map<std::string, void* (*)(Function&)> hooks = {
      OUTBOARD_DRIVER_FUNCTIONS(OUTBOARD_HOOK)};
#undef OUTBOARD_HOOK
  return hooks.at(symbol)(function);
}

}  // namespace

#pragma GCC visibility push(default)

extern "C" CUresult cuDriverGetVersion(int* version) {
  *version = wrapper.version();
  return CUDA_SUCCESS;
}

extern "C" CUresult cuGetProcAddress(const char* symbol, void** pfn, int version, cuuint64_t flags,
                                     CUdriverProcAddressQueryResult* status) {
  *pfn = nullptr;
  // As cuda.h says of a version beyond the driver's.
  if (version > wrapper.version()) return CUDA_ERROR_INVALID_VALUE;
  Function& function = wrapper.function(symbol);
  if (function.action == "lack") {
    if (status != nullptr) *status = CU_GET_PROC_ADDRESS_SYMBOL_NOT_FOUND;
    return CUDA_SUCCESS;
  }
  const CUresult result = wrapper.Real<PFN_cuGetProcAddress_v12000>("cuGetProcAddress_v2")(
      symbol, &function.real, version, flags, status);
  if (function.real != nullptr) *pfn = HookFor(symbol, function);
  return result;
}

#pragma GCC visibility pop

// The functions of Outboard's libcuda.so.1 that the chaos test calls.

#ifndef OUTBOARD_TESTS_FAULTS_CHAOS_DROP_IN_H_
#define OUTBOARD_TESTS_FAULTS_CHAOS_DROP_IN_H_

#include <cuda.h>
#include <dlfcn.h>

#include "tests/support/environment.h"
#include "tests/support/status.h"

namespace outboard::test::chaos {

// The library reads its settings from the environment, so only a client's process loads it.
struct DropIn {
  void* Find(const char* name) const {
    void* const function = library == nullptr ? nullptr : dlsym(library, name);
    if (function == nullptr) Abandon(std::string("the drop-in library lacks ") + name);
    return function;
  }

  void* const library = dlopen(TreePath("lib/outboard/libcuda.so.1").c_str(), RTLD_NOW);

// cuda.h turns many names into those of later versions, so a name is expanded before it is quoted.
#define DROP_IN_QUOTE(name) #name
// NOLINTBEGIN(bugprone-macro-parentheses): the argument names a member.
#define DROP_IN_FUNCTION(name) \
  decltype(&::name) name = reinterpret_cast<decltype(&::name)>(Find(DROP_IN_QUOTE(name)))
  // NOLINTEND(bugprone-macro-parentheses)
  DROP_IN_FUNCTION(cuInit);
  DROP_IN_FUNCTION(cuDevicePrimaryCtxRetain);
  DROP_IN_FUNCTION(cuCtxSetCurrent);
  DROP_IN_FUNCTION(cuModuleLoad);
  DROP_IN_FUNCTION(cuModuleUnload);
  DROP_IN_FUNCTION(cuModuleGetFunction);
  DROP_IN_FUNCTION(cuModuleGetGlobal);
  DROP_IN_FUNCTION(cuMemAlloc);
  DROP_IN_FUNCTION(cuMemAllocHost);
  DROP_IN_FUNCTION(cuMemFree);
  DROP_IN_FUNCTION(cuMemcpyAsync);
  DROP_IN_FUNCTION(cuMemsetD32Async);
  DROP_IN_FUNCTION(cuLaunchKernel);
  DROP_IN_FUNCTION(cuStreamCreate);
  DROP_IN_FUNCTION(cuStreamQuery);
  DROP_IN_FUNCTION(cuStreamSynchronize);
  DROP_IN_FUNCTION(cuStreamWaitEvent);
  DROP_IN_FUNCTION(cuEventCreate);
  DROP_IN_FUNCTION(cuEventRecord);
  DROP_IN_FUNCTION(cuEventSynchronize);
#undef DROP_IN_FUNCTION
#undef DROP_IN_QUOTE
};

}  // namespace outboard::test::chaos

#endif  // OUTBOARD_TESTS_FAULTS_CHAOS_DROP_IN_H_

// Points the static runtime of an object that has just been mapped at our shared runtime.

#ifndef OUTBOARD_CLIENT_CUDA_LOADER_REDIRECT_H_
#define OUTBOARD_CLIENT_CUDA_LOADER_REDIRECT_H_

#include <link.h>

namespace outboard::cuda::loader {

// Redirects all public functions of the object's static runtime, or none. No code of the object may
// have run yet, and the caller holds the dynamic loader's lock.
//
// `find_runtime` is called only if the object may have a runtime. It gives the lasting path of our
// libcudart.so.13, or null if this process is to keep NVIDIA's.
void RedirectStaticRuntime(const link_map& object, const char* (*find_runtime)());

}  // namespace outboard::cuda::loader

#endif  // OUTBOARD_CLIENT_CUDA_LOADER_REDIRECT_H_

// What the loader module calls in place of a function of a static runtime that our runtime lacks.
// This is an export of libcudart.so.13, but only for the module of the same build.

#ifndef OUTBOARD_CLIENT_CUDA_COMMON_REFUSAL_LINK_H_
#define OUTBOARD_CLIENT_CUDA_COMMON_REFUSAL_LINK_H_

// Gives cudaErrorNotSupported, and makes that the thread's last error. The first call for each
// function also names the function on stderr.
// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" [[gnu::visibility("default")]] int outboard_drop_in_refuse(const char* function,
                                                                      bool is_first);

#endif  // OUTBOARD_CLIENT_CUDA_COMMON_REFUSAL_LINK_H_

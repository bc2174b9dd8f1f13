// What the runtime must tell the driver, and ask it, for contexts that recover. These are exports
// of libcuda.so.1, but only for libraries of the same build.

#ifndef OUTBOARD_CLIENT_CUDA_COMMON_RECOVERY_LINK_H_
#define OUTBOARD_CLIENT_CUDA_COMMON_RECOVERY_LINK_H_

#include <cuda.h>

#include <cstddef>

// NOLINTBEGIN(readability-identifier-naming)
extern "C" {
#pragma GCC visibility push(default)

// Says that the program cannot see the result of the thread's latest call, as with <<<...>>>. If
// that call has reported a loss, the thread has still not heard of it.
void outboard_drop_in_note_unseen_result(CUresult result);

// Says that the program asks for the thread's last error. That may be how it hears of a loss.
// Returns false if the thread has called outboard_cuda_recover since it got the error.
bool outboard_drop_in_show_last_error(CUresult error);

// As cuLibraryGetGlobal, for a variable whose address the program will not see. A recovery then
// need not warn of stale addresses.
CUresult outboard_drop_in_find_variable(CUdeviceptr* address, size_t* size, CUlibrary library,
                                        const char* symbol);

#pragma GCC visibility pop
}
// NOLINTEND(readability-identifier-naming)

#endif  // OUTBOARD_CLIENT_CUDA_COMMON_RECOVERY_LINK_H_

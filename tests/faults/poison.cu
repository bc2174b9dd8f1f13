// A module that crashes the CPU driver as it loads, while the file that OUTBOARD_TEST_POISON names
// exists. It adds a byte to that file each time.

#ifndef __CUDACC__
#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>
#include <unistd.h>

[[gnu::constructor]] static void CrashIfTold() {
  const char* path = getenv("OUTBOARD_TEST_POISON");
  if (path != nullptr && write(open(path, O_WRONLY | O_APPEND), "x", 1) == 1) raise(SIGSEGV);
}
#endif

__device__ unsigned dose = 3;

extern "C" __global__ void double_dose() { dose *= 2; }

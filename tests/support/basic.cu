// The kernels that every test's Client has.

#ifndef __CUDACC__
#include <time.h>
#endif

extern "C" __global__ void add(const unsigned* x, unsigned* y, unsigned count) {
  const unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < count) y[i] += x[i];
}

extern "C" __global__ void increment(unsigned* counter) { atomicAdd(counter, 1u); }

extern "C" __global__ void store(unsigned* word, unsigned value) { *word = value; }

// No two orders of these give the same word.
extern "C" __global__ void mix(unsigned* word, unsigned value) { *word = *word * 31 + value; }

namespace {

#ifdef __CUDACC__
__device__ long long Nanoseconds() {
  long long now;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
  return now;
}
__device__ void Nap() { __nanosleep(20000); }
#else
long long Nanoseconds() {
  timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return now.tv_sec * 1000000000LL + now.tv_nsec;
}
void Nap() {
  const timespec nap = {0, 500000};
  nanosleep(&nap, nullptr);
}
#endif

}  // namespace

// Runs for `at_least` nanoseconds and until flags[0] is set, but never beyond `at_most`. flags[1]
// is 1 while it runs, and then 2, or 3 if it gave up.
extern "C" __global__ void hold(volatile unsigned* flags, long long at_least, long long at_most) {
  const long long start = Nanoseconds();
  flags[1] = 1;
  __threadfence_system();
  for (long long elapsed = 0; elapsed < at_most; elapsed = Nanoseconds() - start) {
    if (flags[0] != 0 && elapsed >= at_least) {
      flags[1] = 2;
      return;
    }
    Nap();
  }
  flags[1] = 3;
}

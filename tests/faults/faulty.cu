// Kernels that end their context.

#undef NDEBUG
#include <assert.h>

extern "C" __global__ void wild(unsigned long long address) {
  *reinterpret_cast<volatile unsigned*>(address) = 1;
}

extern "C" __global__ void trap() { __trap(); }

extern "C" __global__ void insist(int answer) { assert(answer == 42); }

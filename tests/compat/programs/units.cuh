// A kernel that each translation unit instantiates.

#ifndef OUTBOARD_TESTS_COMPAT_PROGRAMS_UNITS_CUH_
#define OUTBOARD_TESTS_COMPAT_PROGRAMS_UNITS_CUH_

#include "check.cuh"

template <typename T>
__global__ void Add(T* out, T value) {
  *out += value;
}

#endif  // OUTBOARD_TESTS_COMPAT_PROGRAMS_UNITS_CUH_

// What the programs of this folder share. They know nothing of Outboard.

#ifndef OUTBOARD_TESTS_COMPAT_PROGRAMS_CHECK_CUH_
#define OUTBOARD_TESTS_COMPAT_PROGRAMS_CHECK_CUH_

#include <cstdio>
#include <cstdlib>

#define CHECK(...) Check(#__VA_ARGS__, __VA_ARGS__)

inline void Check(const char* what, cudaError_t error) {
  if (error == cudaSuccess) return;
  std::printf("%s: %s\n", what, cudaGetErrorName(error));
  std::exit(1);
}

template <typename T>
T* Zeros(size_t count = 1) {
  T* pointer = nullptr;
  CHECK(cudaMalloc(&pointer, count * sizeof(T)));
  CHECK(cudaMemset(pointer, 0, count * sizeof(T)));
  return pointer;
}

template <typename T>
T Fetch(const T* pointer) {
  T value;
  CHECK(cudaGetLastError());
  CHECK(cudaMemcpy(&value, pointer, sizeof value, cudaMemcpyDeviceToHost));
  return value;
}

#endif  // OUTBOARD_TESTS_COMPAT_PROGRAMS_CHECK_CUH_

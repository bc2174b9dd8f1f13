// Fails an assertion, or with an argument writes to no memory. Then it resets the device, and tries
// again.

#include <cassert>

#include "check.cuh"

__global__ void Store(int* out, int value) {
  assert(value == 42);
  *out = value;
}

int main(int argc, char**) {
  Store<<<1, 1>>>(nullptr, argc > 1 ? 42 : 41);
  std::printf("%s\n", cudaGetErrorName(cudaDeviceSynchronize()));
  CHECK(cudaDeviceReset());
  int* number = Zeros<int>();
  Store<<<1, 1>>>(number, 42);
  std::printf("%d\n", Fetch(number));
}

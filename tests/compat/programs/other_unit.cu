// See units.cu.

#include "units.cuh"

__device__ int shared_variable = 7;
__device__ int Triple(int value) { return 3 * value; }

static __global__ void Own(int* out) { *out += 2; }

extern "C" int RunOtherUnit() {
  int* number = Zeros<int>();
  Own<<<1, 1>>>(number);
  Add<<<1, 1>>>(number, 20);
  return Fetch(number);
}

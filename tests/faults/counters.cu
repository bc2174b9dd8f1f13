// Globals of many kinds, which only kernels write.

__device__ unsigned counter;
static __device__ unsigned hidden = 100;
namespace {
__device__ unsigned char odd[11] = {1};
}
__device__ unsigned target = 1000;
__device__ unsigned* to_target = &target;  // Each worker has another address here.
__device__ unsigned* to_buffer = &target;
__device__ unsigned own[4];

extern "C" __global__ void count() {
  ++counter;
  ++hidden;
  odd[10] += odd[0];
  ++*to_target;
  ++*to_buffer;
}

extern "C" __global__ void aim_at(unsigned* buffer) { to_buffer = buffer; }

extern "C" __global__ void aim_at_own(unsigned index) { to_buffer = &own[index]; }

extern "C" __global__ void report(unsigned* out) {
  out[0] = counter;
  out[1] = hidden;
  out[2] = odd[10];
  out[3] = target;
}

extern "C" __global__ void count_own(unsigned index) { ++own[index]; }

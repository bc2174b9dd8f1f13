// Kernels with C++ names, and globals. Each kernel stores a number that tells it from the others.

template <typename T>
__global__ void scale(unsigned* out, T) {
  *out = sizeof(T);
}
template __global__ void scale<float>(unsigned*, float);
template __global__ void scale<double>(unsigned*, double);

namespace physics {
__global__ void advance(unsigned* out) { *out = 10; }
__global__ void reset(unsigned* out) { *out = 11; }
}  // namespace physics

namespace audio {
__global__ void reset(unsigned* out) { *out = 12; }
}  // namespace audio

__device__ unsigned table[4] = {1, 2, 3, 4};
__constant__ unsigned factor = 10;

extern "C" __global__ void multiply_table() { table[threadIdx.x] *= factor; }

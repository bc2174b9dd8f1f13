// Kernels for the tests of the outboard command, which compile this file themselves.

#undef NDEBUG
#include <cassert>
#include <cstdint>
#include <cstdio>

extern "C" __global__ void nothing() {}

extern "C" __global__ void copy_bytes(const uint8_t* from, uint8_t* to, uint64_t size) {
  for (uint64_t i = threadIdx.x; i < size; i += blockDim.x) to[i] = from[i];
}

// What it adds depends on the place, so the result shows the order that the kernel saw.
extern "C" __global__ void add_index(int32_t* values, uint32_t count) {
  for (uint32_t i = threadIdx.x; i < count; i += blockDim.x) values[i] += i;
}

#define STORE(bits)                                                                   \
  extern "C" __global__ void store##bits(uint##bits##_t* out, uint##bits##_t value) { \
    *out = value;                                                                     \
  }
STORE(8)
STORE(16)
STORE(32)
STORE(64)

extern "C" __global__ void is_null(const float* pointer, int32_t* out) {
  *out = pointer == nullptr ? 1 : 2;
}

extern "C" __global__ void launch_shape(uint32_t* out) {
  if (threadIdx.x + threadIdx.y + threadIdx.z + blockIdx.x + blockIdx.y + blockIdx.z != 0) return;
  const uint32_t shape[] = {gridDim.x, gridDim.y, gridDim.z, blockDim.x, blockDim.y, blockDim.z};
  for (int i = 0; i < 6; ++i) out[i] = shape[i];
}

extern "C" __global__ void write_then_trap(int32_t* values) {
  values[0] = -1;
  __trap();
}

// Prints `text`, and then ends well (0), fails an assertion (1) or faults (2).
extern "C" __global__ void say(const char* text, int32_t ending) {
  printf("%s", text);
  assert(ending != 1);
  if (ending == 2) __trap();
}

#ifdef __CUDACC__
constexpr int kLingerMilliseconds = 8000;  // A GPU may be shared, so its kernels must end soon.
#else
constexpr int kLingerMilliseconds = 120000;
#endif

// Runs for long enough to be stopped.
extern "C" __global__ void linger(int32_t* values) {
  values[0] = -1;
  for (int i = 0; i < kLingerMilliseconds; ++i) __nanosleep(1000000);
}

namespace shapes {

template <typename T>
__global__ void scale(T* values, T factor) {
  values[threadIdx.x] *= factor;
}
template __global__ void scale<float>(float*, float);
template __global__ void scale<double>(double*, double);

}  // namespace shapes

// It has the name of a command, and padding between its parameters.
__global__ void demo(uint8_t small, double large, double* out) { *out = small + large; }
